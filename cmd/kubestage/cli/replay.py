"""`kubestage replay`: runs a journal's syncs again and prints their timeline."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.text import Text

from controller.runtime import Controller, configure_logs
from controller.runtime.journal.reader import RecordedSync, read_journal
from controller.runtime.journal.replay import replay as differences_of
from controller.runtime.results import Outcome, StageRun
from controller.runtime.stopped_stages import stopped_in
from kubestage.cli import terminal
from kubestage.cli.registry import Registry, load_option
from kubestage.cli.targets import parse_target

_MAX_OBJECTS_NAMED = 4


class _TimelineEntry(msgspec.Struct, frozen=True):
    sync: int
    time: datetime
    controller: str
    kind: str
    namespace: str
    name: str
    saw: list[str]  # the objects that had changed since this resource's previous sync
    did: list[str]
    outcome: str
    differences: list[str]


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("words", metavar="[KIND/NAME]", nargs=-1)
@click.option("-n", "--namespace", metavar="NS", help="Only this namespace. Default: all.")
@click.option(
    "--all", "every", is_flag=True, help="Also show syncs that did nothing and ended as the one before."
)
@load_option
@terminal.output_option
def replay(
    file: Path, words: tuple[str, ...], namespace: str | None, every: bool, registry: Registry, output: str
) -> int:
    """Run a journal's syncs again, with no cluster, and show the timeline.

    It flags each decision that this release makes differently, and then exits with 1.
    """
    configure_logs("error")
    controllers = registry.controllers()
    target = parse_target(words, controllers, registry)
    chosen = (
        recorded
        for recorded in read_journal(file)
        if target.covers(recorded.object) and namespace in (None, recorded.object.namespace)
    )
    count = differing = 0
    kept = []
    for entry, is_notable in _timeline(chosen, {controller.name: controller for controller in controllers}):
        count += 1
        differing += bool(entry.differences)
        if output == "json":
            kept.append(entry)
        elif is_notable or every:
            terminal.show(_rendered(entry))
    if words and not count:
        raise click.ClickException(f"{file} holds no sync of {'/'.join(words)}")
    if output == "json":
        terminal.show_json({"syncs": kept, "differing": differing})
    else:
        verdict = f"{differing} decided differently now" if differing else "all decided the same"
        terminal.show(Text(f"{count} syncs replayed: {verdict}.", "bold red" if differing else "green"))
    return 1 if differing else 0


def _timeline(
    syncs: Iterator[RecordedSync], controllers: dict[str, Controller[Any]]
) -> Iterator[tuple[_TimelineEntry, bool]]:
    previous: dict[tuple[str, str], tuple[dict[str, str], str]] = {}
    for recorded in syncs:
        record, obj = recorded.record, recorded.object
        if record.controller not in controllers:
            raise click.ClickException(
                f"the journal is of a controller {record.controller!r}, which this program does not have; "
                "give its module with --load"
            )
        versions = {f"{seen.resource.kind} {seen.name}": seen.resource_version for seen in recorded.inputs}
        stops = stopped_in(Outcome([StageRun(stage.stage, stage.result) for stage in record.stages]))
        outcome = "\n".join(map(str, stops)) or "in sync"
        before, last_outcome = previous.get((record.controller, obj.uid), ({}, ""))
        previous[record.controller, obj.uid] = versions, outcome
        entry = _TimelineEntry(
            sync=recorded.number,
            time=record.time,
            controller=record.controller,
            kind=obj.resource.kind,
            namespace=obj.namespace,
            name=obj.name,
            saw=[name for name, version in versions.items() if before.get(name) != version],
            did=list(_actions(recorded)),
            outcome=outcome,
            differences=differences_of(recorded, controllers[record.controller]),
        )
        acted = any(not action.endswith("/status") for action in entry.did)
        yield entry, bool(acted or entry.differences or outcome != last_outcome)


def _actions(recorded: RecordedSync) -> Iterator[str]:
    for exchange in recorded.record.exchanges:
        if exchange.failure and exchange.kind != "read":
            yield f"{exchange.label}, which failed: {exchange.failure.message}"
        elif exchange.is_decision:
            yield exchange.label
    yield from (f"event {event.reason}: {event.message}" for event in recorded.record.events)


def _rendered(entry: _TimelineEntry) -> Text:
    head = f"#{entry.sync}  {entry.time:%Y-%m-%d %H:%M:%S.%f}"[:-3] + "Z"
    lines = [
        Text.assemble(
            (head, "dim"), "  ", terminal.text(f"{entry.kind} {entry.namespace}/{entry.name}", "bold")
        )
    ]
    if entry.saw:
        more = (
            f" and {len(entry.saw) - _MAX_OBJECTS_NAMED} more" if len(entry.saw) > _MAX_OBJECTS_NAMED else ""
        )
        lines.append(_line("saw", ", ".join(entry.saw[:_MAX_OBJECTS_NAMED]) + more, "dim"))
    lines += [_line("did", action, "") for action in entry.did]
    lines.append(_line("end", entry.outcome, "green" if entry.outcome == "in sync" else "yellow"))
    lines += [_line("!!!", f"DIFFERENT: {difference}", "bold red") for difference in entry.differences]
    return Text("\n").join(lines)


def _line(label: str, content: str, style: str) -> Text:
    return terminal.text(f"    {label}  " + content.replace("\n", "\n         "), style)
