"""On booted lab nodes, measures the time that SSH adds to a plan and counts SSH commands."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Row, Run, median
from bench.project import Project
from bench.user import User

NODES = 12
LOOKS = ("inspect the node", "list the cluster's nodes", "read the kubeconfig")


def rows(rke2w: Path, scratch: Path) -> Iterator[Row]:
    project, user = Project(), User(rke2w, scratch / "nodes", NODES)
    try:
        built = user.rke2w("apply --yes --verbose")
        project.check_built(NODES)
        again = user.rke2w("apply --yes --verbose")
        plan = "plan --detailed-exitcode"
        pairs = [(user.rke2w(f"{plan} --machines-only"), user.rke2w(plan)) for _ in range(5)]
    finally:
        user.rke2w("destroy --yes --delete-snapshots")
    project.check_emptied()

    without, with_ssh = (median(runs) for runs in zip(*pairs, strict=True))
    yield Row(
        f"A plan with nothing to do, {NODES} nodes checked over SSH",
        "2 s more",
        f"{with_ssh:.2f} s: {with_ssh - without:.2f} s more",
        with_ssh - without <= 2,
    )
    first, second = changes(built), changes(again)
    yield Row(
        f"The SSH push, {NODES} nodes",
        "a fixed, small number of commands; none when nothing changed",
        f"{min(first.values())} to {max(first.values())} commands that change a node; "
        f"{second.total()} in a second `apply`",
        len(first) == NODES and max(first.values()) <= 6 and not second,
    )


def changes(applied: Run) -> Counter[str]:
    """Counts the SSH commands that change something, by the node's address."""
    commands = re.findall(r"SSH (\S+): (.+)", applied.stderr)
    return Counter(address for address, action in commands if action not in LOOKS)
