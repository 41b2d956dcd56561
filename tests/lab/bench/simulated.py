"""Complete runs in virtual time, by `engine/runtime/src/tests/request_counts.rs`."""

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
    cache = {"XDG_CACHE_HOME": str(scratch / "cache")}
    for test, case in CASES.items():
        choice = ["--exact", f"tests::request_counts::{test}", "--include-ignored", "--nocapture"]
        # The test also fails when it misses a target, but only after it has printed its figures.
        done = run([simulator, *choice], scratch, cache, check=False)
        require(MARKER in done.stdout, f"{test} built no cluster:\n{done.stdout}\n{done.stderr}")
        figures = json.loads(done.stdout.partition(MARKER)[2].splitlines()[0])
        ratio = figures["seconds"] / figures["least"]
        yield Row(
            f"A whole `apply` of {case}, simulated",
            "1.1 times the critical path, 150 MB, no 429",
            f"{figures['seconds']:.0f} s against {figures['least']:.0f} s: {ratio:.2f} times; "
            f"{done.megabytes:.0f} MB and {done.cpu_seconds:.1f} s of CPU; "
            f"{figures['requests']:,} requests, {figures['refusals']} refused; "
            f"the last machine is asked for at {figures['asked']:.1f} s "
            f"against {figures['least_asked']:.1f} s; {figures['saves']} saves",
            ratio <= 1.1 and done.megabytes <= 150 and figures["refusals"] == 0,
        )
