"""Draws the time against the number of nodes, for each job and tool."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.machines import FLOOR, JOBS, RKE2W, TOFU, Costs

# The lines differ in style as well as in colour.
STYLES = {TOFU: ("#d55e00", "s-"), RKE2W: ("#0072b2", "o-"), FLOOR: ("#666666", "^--")}


def draw(costs: Costs, sizes: list[int], path: Path) -> None:
    figure = Figure(figsize=(9, 3), layout="constrained")
    for panel, job in zip(figure.subplots(ncols=len(JOBS)), JOBS, strict=True):
        for name, (colour, style) in STYLES.items():
            seconds = [costs[name, job, nodes].seconds for nodes in sizes]
            panel.plot(sizes, seconds, style, color=colour, label=name)
        panel.set(title=job.capitalize(), xlabel="nodes", xticks=sizes, ylim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("seconds")
    figure.axes[0].legend(frameon=False)
    # With these settings, the same measurements always give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "rke2w", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
