"""Times `plan --offline` and `render`."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Row, Run, median, peak, require
from bench.user import User

EXAMPLE = Path(__file__).parents[3] / "examples/infomaniak/cluster.yaml"
SIZES = (100, 500, 1000, 5000)


def rows(rke2w: Path, scratch: Path) -> Iterator[Row]:
    yield from example(User(rke2w, scratch / "example", 4))
    users = {nodes: User(rke2w, scratch / f"offline-{nodes}", nodes) for nodes in SIZES}
    yield large("plan --offline", 0.5, {nodes: plans(it, nodes) for nodes, it in users.items()})
    yield large("render", 2, {nodes: renders(it, nodes) for nodes, it in users.items()})


def example(user: User) -> Iterator[Row]:
    shutil.copy(EXAMPLE, user.folder)
    # This cache cannot be written, as not even root can make a folder inside a file.
    nowhere = user.folder / "cluster.yaml" / "cache"
    first = [user.rke2w("plan --offline", user.folder / f"cache-{n}") for n in range(5)]
    warm = [user.rke2w("plan --offline", user.folder / "cache-0") for _ in range(21)]
    uncached = [user.rke2w("plan --offline", nowhere) for _ in range(5)]
    printed = {each.stdout for each in first + warm + uncached}
    require(len(printed) == 1 and "CHF" in printed.pop(), "the example's plans differ")

    work = "`plan --offline` of the example"
    yield Row(f"{work}, warm", "50 ms", f"{median(warm) * 1000:.0f} ms", median(warm) <= 0.05)
    for case, runs in (("first run", first), ("no writable cache", uncached)):
        yield Row(f"{work}, {case}", "1 s", f"{median(runs):.2f} s", median(runs) <= 1)


def plans(user: User, nodes: int) -> list[Run]:
    planned = json.loads(user.rke2w("plan --offline --json").stdout)["nodes"]
    require(len(planned) == nodes, f"the plan has {len(planned)} nodes, not {nodes}")
    return [user.rke2w("plan --offline") for _ in range(5)]


def renders(user: User, nodes: int) -> list[Run]:
    # Each run renders into a new folder, as deleting files would slow down the next run.
    runs = [user.rke2w(f"render --out out-{n}") for n in range(3)]
    written = len(list(user.folder.glob("out-0/*/user-data.yaml")))
    require(written == nodes, f"{written} nodes were rendered, not {nodes}")
    return runs


def large(command: str, most: float, runs: dict[int, list[Run]]) -> Row:
    seconds, megabytes = median(runs[1000]), peak(runs[1000])
    growth = [median(runs[10 * nodes]) / median(runs[nodes]) for nodes in (100, 500)]
    return Row(
        f"`{command}`, 1,000 nodes",
        f"{most} s, 100 MB; ten times the nodes in 12 times the time",
        f"{seconds:.2f} s, {megabytes:.0f} MB; {growth[0]:.1f} times from 100 nodes, "
        f"{growth[1]:.1f} from 500",
        seconds <= most and megabytes <= 100 and max(growth) <= 12,
    )
