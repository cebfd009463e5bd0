"""Output for a person at a terminal, or for a pipe."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

# A pipe has no width, and a folded line would defeat grep.
_PIPE_WIDTH = 100_000

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="For a person, or for a program.",
)


def text(content: str, style: str = "") -> Text:
    """Wraps untrusted text so that markup and escape sequences in it have no effect.

    A line break may be ours or a user's, so each further line is quoted, and cannot pass for other output.
    """
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in content)
    return Text(shown.replace("\n", "\n> "), style)


def table(rows: Iterable[Sequence[str | Text]], columns: Sequence[str] = (), *, indent: int = 0) -> Padding:

    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    grid = Table(box=None, show_header=bool(columns), header_style="bold", pad_edge=False)
    for heading in columns or [""] * max(map(len, cells), default=0):
        grid.add_column(text(heading.upper()), overflow="fold")
    for row in cells:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, indent), expand=False)


def show(*parts: Any) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    for line in captured.get().splitlines():
        click.echo(line.rstrip(), sys.stdout, color=console.is_terminal)


def show_json(value: object, *, compact: bool = False) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=None if compact else 2))


def age(since: datetime | None, now: datetime) -> str:
    if since is None:
        return ""
    seconds = max(0, int((now - since).total_seconds()))
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
