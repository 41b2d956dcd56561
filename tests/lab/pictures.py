"""Draws the README's pictures: what rke2w leaves on a terminal as it builds an example."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from html import escape
from pathlib import Path

import pexpect
import pyte

from bridge.network import CLIENT

CHECKOUT = Path(__file__).resolve().parents[2]
COLUMNS, ROWS = 80, 300
WIDTH, HEIGHT, MARGIN = 8.4, 18, 16
PATIENCE = 1800
QUESTION = "Apply this plan?"
COLOURS = {
    "default": "#d8dee9",
    "red": "#ff7b72",
    "green": "#7ee787",
    "brown": "#e3b341",
    "blue": "#79c0ff",
    "magenta": "#d2a8ff",
    "cyan": "#56d4dd",
}

Line = list[pyte.screens.Char]


def typed(command: str, folder: Path, answer: str | None = None) -> list[Line]:
    """Runs a command in a terminal, and returns the screen once the command has ended."""
    screen = pyte.Screen(COLUMNS, ROWS)
    stream = pyte.Stream(screen)
    stream.feed(f"\x1b[1m$ {command}\x1b[0m\r\n")
    terminal = pexpect.spawn(
        command,
        cwd=str(folder),
        dimensions=(ROWS, COLUMNS),
        encoding="utf-8",
        timeout=PATIENCE,
    )
    if answer:
        terminal.expect_exact(QUESTION)
        stream.feed(f"{terminal.before}{QUESTION}")
        terminal.sendline(answer)
    # The pictures show the temporary folder as the home folder.
    stream.feed(terminal.read().replace(str(folder), "~"))
    terminal.close()
    if terminal.exitstatus != 0:
        sys.exit("\n".join(screen.display).rstrip())
    return [[screen.buffer[y][x] for x in range(COLUMNS)] for y in range(screen.cursor.y)]


def text(line: Line) -> str:
    return "".join(char.data for char in line)


def spans(line: Line) -> Iterator[str]:
    line = line[: len(text(line).rstrip())]
    for (colour, is_bold), run in itertools.groupby(line, lambda char: (char.fg, char.bold)):
        weight = ' font-weight="bold"' if is_bold else ""
        fill = COLOURS.get(colour, COLOURS["default"])
        yield f'<tspan fill="{fill}"{weight}>{escape(text(list(run)))}</tspan>'


def draw(lines: list[Line], name: str) -> None:
    width, height = round(COLUMNS * WIDTH) + 2 * MARGIN, len(lines) * HEIGHT + 2 * MARGIN
    rows = "".join(
        f'<text x="{MARGIN}" y="{MARGIN + HEIGHT * number - 4}" xml:space="preserve">'
        f"{''.join(spans(line))}</text>\n"
        for number, line in enumerate(lines, start=1)
    )
    (CHECKOUT / "docs/pictures" / name).write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="Menlo, DejaVu Sans Mono, Consolas, monospace" font-size="13.9">\n'
        f'<rect width="100%" height="100%" rx="6" fill="#161b22"/>\n{rows}</svg>\n'
    )


def main(folder: Path) -> None:
    os.environ |= {"TERM": "xterm", "LANG": "C.UTF-8", "XDG_CONFIG_HOME": str(folder / ".config")}
    file = Path(shutil.copy(CHECKOUT / "examples/infomaniak/cluster.yaml", folder))
    file.write_text(file.read_text().replace("YOUR_ADDRESS", CLIENT))

    draw(typed("rke2w plan --offline", folder), "plan.svg")
    try:
        applied = typed("rke2w apply", folder, answer="yes")
        nodes = typed("kubectl --kubeconfig demo.rke2.yaml get nodes", folder)
    finally:
        subprocess.run(["rke2w", "destroy", "--yes", "--delete-snapshots"], cwd=folder, check=True)
    # The plan has a picture of its own.
    shown = itertools.dropwhile(lambda line: QUESTION not in text(line), applied)
    draw([applied[0], *shown, [], *nodes], "apply.svg")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
