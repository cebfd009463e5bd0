"""The demo's output: plain lines, coloured at a terminal, so that it reads the same in a log."""

import time

from rich.console import Console
from rich.text import Text


class Narrator:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold underline")

    def say(self, text: str) -> None:
        self._console.print(text)

    def fact(self, label: str, text: str) -> None:
        self._console.print(Text.assemble((f"{label + ':':<11}", "bold"), text))

    def action(self, command: str) -> None:
        """Prints the command that a user would type for the demo's next step."""
        self._console.print(f"\n$ {command}", style="bold")

    def stage(self, text: str, *, failed: bool) -> None:
        self._timed("stage", text, "red" if failed else "cyan")

    def pod(self, text: str, *, up: bool) -> None:
        self._timed("pod", text, "green" if up else "yellow")

    def success(self, text: str) -> None:
        self._timed("ok", text, "bold green")

    def _timed(self, label: str, text: str, style: str) -> None:
        self._console.print(Text.assemble((f"{self.elapsed:6.1f}s  ", "dim"), (f"{label:<7}", style), text))
