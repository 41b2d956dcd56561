"""Runs the benchmarks one after the other, and prints their tables as Markdown."""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from bench import chart, machines, nodes, offline, simulated
from bench.measure import BenchmarkError, Row

PARTS = ("offline", "simulated", "machines", "nodes")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lab bench", description=__doc__)
    for program in ("--rke2w", "--simulator", "--tofu"):
        parser.add_argument(program, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[6, 18, 33], metavar="NODES")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the machines' times")
    return parser.parse_args()


def show(rows: Iterable[Row]) -> bool:
    """Prints the rows, and returns whether all of them meet their targets."""
    verdicts = []
    for row in rows:
        print(row, flush=True)
        verdicts.append(row.holds)
    return all(verdicts)


def main(chosen: argparse.Namespace, scratch: Path) -> bool:
    print("| Work | Target | Measured | Holds |\n|---|---|---|---|", flush=True)
    holds, details = True, list[str]()
    if "offline" in chosen.only:
        holds &= show(offline.rows(chosen.rke2w, scratch))
    if "simulated" in chosen.only:
        holds &= show(simulated.rows(chosen.simulator, scratch))
    if "machines" in chosen.only:
        costs = machines.measure(chosen.rke2w, chosen.tofu, scratch, chosen.sizes)
        holds &= show(machines.rows(costs, chosen.sizes))
        details += machines.details(costs, chosen.sizes)
        if chosen.chart:
            chart.draw(costs, chosen.sizes, chosen.chart)
    if "nodes" in chosen.only:
        holds &= show(nodes.rows(chosen.rke2w, scratch))
    print("", *details, sep="\n")
    return holds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try:
            sys.exit(0 if main(arguments(), Path(folder)) else 1)
        except BenchmarkError as error:
            sys.exit(f"lab bench: {error}")
