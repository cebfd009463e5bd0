"""Renders a `ResourceSummary` as text."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rich.text import Text

from kubestage.cli import terminal
from kubestage.cli.status.summary import ResourceSummary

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


def _state(summary: ResourceSummary) -> Text:
    return Text(summary.state, _STYLES.get(summary.state, "bold red"))


def _brief(subject: str, message: str) -> str:
    return ": ".join(filter(None, (subject, message.partition("\n")[0])))


def summary_row(summary: ResourceSummary, now: datetime) -> list[str | Text]:
    why = [_brief(summary.stage, summary.message or summary.reason)]
    if summary.state == "unhealthy":
        why = [_brief(summary.reason, summary.message)]
        # Lasting trouble must not hide that a new spec was refused.
        failures = (item for item in summary.stages if item.mark in ("refused", "failed"))
        why += [_brief(f"{item.stage} {item.mark}", item.message or item.reason) for item in failures]
    return [
        summary.namespace,
        summary.kind,
        summary.name,
        _state(summary),
        terminal.age(summary.since, now),
        "; ".join(filter(None, (*why, summary.operator))),
    ]


def details(summary: ResourceSummary, now: datetime) -> Iterator[Any]:
    title = terminal.text(f"{summary.kind} {summary.namespace}/{summary.name}", "bold")
    since = (
        summary.since and f" for {terminal.age(summary.since, now)}, since {summary.since:%Y-%m-%d %H:%M:%SZ}"
    )
    yield Text.assemble(title, ": ", _state(summary), since or "")
    if not summary.stage and summary.message:
        yield terminal.text(f"{summary.reason}: {summary.message}")
    if summary.trouble and summary.state != "unhealthy":
        yield terminal.text(f"{summary.trouble.reason}: {summary.trouble.message}")
    if summary.shortfall and summary.state != "degraded":
        yield terminal.text(f"Now: {summary.shortfall}")
    if summary.operator:
        yield terminal.text(f"Warning: {summary.operator}", "bold red")
    if summary.replica:
        shard = "" if summary.shard is None else f", which holds its shard, {summary.shard}"
        yield terminal.text(f"Synced by {summary.replica}{shard}")
    rows: list[list[str | Text]] = []
    for item in summary.stages:
        symbol, style = _MARKS[item.mark]
        why = ": ".join(filter(None, (item.reason, item.message)))
        rows.append([terminal.text(f"{symbol} {item.stage}", style), why])
    if rows:
        yield from ("", terminal.table(rows, indent=2))
    for table in summary.tables:
        yield from (
            "",
            terminal.text(table.title, "bold"),
            terminal.table(table.rows, table.columns, indent=2),
        )
