"""A resource's standing, for a person."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rich.text import Text

from kubestage.cli import terminal
from kubestage.cli.status.summary import Standing

_STYLES = {
    "in sync": "green",
    "waiting": "yellow",
    "deleting": "yellow",
    "unseen": "magenta",
    "unverified": "magenta",
}
_MARKS = {
    "passed": ("✓", "green"),
    "finished": ("✓", "green"),
    "waits": ("…", "bold yellow"),
    "failed": ("✗", "bold red"),
    "refused": ("✗", "bold red"),
    "not reached": ("·", "dim"),
}


def _state(standing: Standing) -> Text:
    return Text(standing.state, _STYLES.get(standing.state, "bold red"))


def in_brief(standing: Standing, now: datetime) -> list[str | Text]:
    why = ": ".join(filter(None, (standing.stage, standing.message.partition("\n")[0] or standing.reason)))
    return [
        standing.namespace,
        standing.kind,
        standing.name,
        _state(standing),
        terminal.age(standing.since, now),
        "; ".join(filter(None, (why, standing.operator))),
    ]


def in_full(standing: Standing, now: datetime) -> Iterator[Any]:
    title = terminal.text(f"{standing.kind} {standing.namespace}/{standing.name}", "bold")
    since = (
        standing.since
        and f" for {terminal.age(standing.since, now)}, since {standing.since:%Y-%m-%d %H:%M:%SZ}"
    )
    yield Text.assemble(title, ": ", _state(standing), since or "")
    if not standing.stage and standing.message:
        yield terminal.text(f"{standing.reason}: {standing.message}")
    if standing.trouble and standing.state != "unhealthy":
        yield terminal.text(f"{standing.trouble.reason}: {standing.trouble.message}")
    if standing.shortfall and standing.state != "degraded":
        yield terminal.text(f"Now: {standing.shortfall}")
    if standing.operator:
        yield terminal.text(f"Warning: {standing.operator}", "bold red")
    rows: list[list[str | Text]] = []
    for item in standing.stages:
        symbol, style = _MARKS[item.mark]
        why = ": ".join(filter(None, (item.reason, item.message)))
        rows.append([terminal.text(f"{symbol} {item.stage}", style), why])
    if rows:
        yield from ("", terminal.table(rows, indent=2))
    for table in standing.tables:
        yield from (
            "",
            terminal.text(table.title, "bold"),
            terminal.table(table.rows, table.columns, indent=2),
        )
