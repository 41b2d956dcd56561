"""Whole runs in virtual time, by the engine's tests in `apply/tests/speed.rs`."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Row, require, run

MARKER = "simulated "
CASES = {
    "six_nodes": "6 nodes",
    "five_hundred_nodes": "500 nodes",
    "six_nodes_on_ovh": "6 nodes at 20 requests a second",
    "five_hundred_nodes_on_ovh": "500 nodes at 20 requests a second",
}


def rows(simulator: Path, scratch: Path) -> Iterator[Row]:
    def simulate(test: str) -> tuple[dict[str, float], float]:
        choice = ["--exact", f"apply::tests::speed::{test}", "--include-ignored", "--nocapture"]
        done = run([simulator, *choice], scratch, {"XDG_CACHE_HOME": str(scratch / "cache")})
        require(MARKER in done.stdout, f"there is no test {test}")
        return json.loads(done.stdout.partition(MARKER)[2].splitlines()[0]), done.megabytes

    for test, case in CASES.items():
        figures, megabytes = simulate(test)
        ratio = figures["seconds"] / figures["least"]
        yield Row(
            f"A whole `apply` of {case}, simulated",
            "1.1 times the critical path, 150 MB, no 429",
            f"{figures['seconds']:.0f} s against {figures['least']:.0f} s: {ratio:.2f} times; "
            f"{megabytes:.0f} MB; {figures['requests']:,} requests, {figures['refusals']} refused; "
            f"{figures['saves']} saves of the state",
            ratio <= 1.1 and megabytes <= 150 and figures["refusals"] == 0,
        )
