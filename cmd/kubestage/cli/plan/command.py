"""The options, output and exit code of `kubestage plan`."""

from collections.abc import Iterator
from typing import Any

import click
import msgspec
from rich.text import Text

from kubestage.cli import terminal
from kubestage.cli.connection import Connection, connection_options
from kubestage.cli.plan.files import read_documents
from kubestage.cli.plan.planner import Plan, PlannedStep, Planner
from kubestage.cli.registry import Registry, load_option

_STYLES = {
    "refuse": "bold red",
    "wait": "yellow",
    "create": "green",
    "delete": "red",
    "update": "",
    "call": "cyan",
}
_RISKS = {"data": "LOSES DATA", "availability": "CAUSES DOWNTIME"}
_HAS_CHANGES, _RISKS_DATA = 2, 3


class _UsageError(click.UsageError):
    exit_code = 1  # a script must not take a mistyped flag for "there are changes"


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise _UsageError(error.format_message(), ctx) from None


@click.command(cls=_Command)
@click.option(
    "-f", "--filename", "sources", multiple=True, required=True, help="A file, a folder, or - for stdin."
)
@click.option("-R", "--recursive", is_flag=True, help="Read folders within folders too.")
@click.option("-n", "--namespace", metavar="NS", help="For manifests that name none. Default: the context's.")
@click.option(
    "--detailed-exitcode",
    is_flag=True,
    help="Exit with 0 for no changes, 1 for an error, 2 for changes, 3 for changes that risk data.",
)
@load_option
@terminal.output_option
@connection_options
def plan(
    sources: tuple[str, ...],
    recursive: bool,
    namespace: str | None,
    detailed_exitcode: bool,
    registry: Registry,
    output: str,
    connection: Connection,
) -> int:
    """Say what applying manifests would do, and change nothing.

    It exits with 1 if any of them would be refused.
    """
    documents = read_documents(sources, recursive=recursive)
    with connection.open() as cluster:
        planner = Planner(cluster.transport, registry.controllers())
        found = planner.plan(
            documents, namespace or cluster.config.namespace, namespace_given=bool(namespace)
        )
    if output == "json":
        steps = [_as_json(planned) for planned in found.steps]
        terminal.show_json({"steps": steps, "risks": [step for step in steps if "risk" in step]})
    else:
        _show(found)
        if silent := [part.name for part in registry.controllers(registry.loaded) if part.plan is None]:
            terminal.show(
                terminal.text(f"Not shown: what {', '.join(silent)} would write, for lack of a plan hook.")
            )
    if any(planned.step.action == "refuse" for planned in found.steps):
        return 1
    if not (detailed_exitcode and found.steps):
        return 0
    return _RISKS_DATA if any(planned.step.risk == "data" for planned in found.steps) else _HAS_CHANGES


def _as_json(planned: PlannedStep) -> dict[str, Any]:
    return {**msgspec.to_builtins(planned.step), "namespace": planned.namespace}


def _show(found: Plan) -> None:
    several = len({planned.namespace for planned in found.steps}) > 1
    rows = [_row(number, planned, several) for number, planned in enumerate(found.steps, 1)]
    if rows:
        terminal.show(terminal.table(rows, ("#", "Action", "Object", "Why")), "")
    if found.ignored:
        terminal.show(terminal.text(f"Not ours, so not planned: {', '.join(found.ignored)}.", "dim"))
    terminal.show(_summary(found), *_risks(found, several))


def _row(number: int, planned: PlannedStep, with_namespace: bool) -> list[str | Text]:
    step = planned.step
    why = terminal.text(step.reason)
    if step.risk:
        why = Text.assemble((_RISKS[step.risk], "bold white on red"), " ", why)
    return [
        str(number),
        terminal.text(step.action, _STYLES.get(step.action, "yellow")),
        _object(planned, with_namespace),
        why,
    ]


def _object(planned: PlannedStep, with_namespace: bool) -> str:
    place = f"{planned.namespace}/" if with_namespace else ""
    return f"{planned.step.kind} {place}{planned.step.name}"


def _risks(found: Plan, with_namespace: bool) -> Iterator[Text]:
    """Lists the risky steps again, at the end, where the reader of a long plan or a CI log looks."""
    for risk, label in _RISKS.items():
        if risky := [planned for planned in found.steps if planned.step.risk == risk]:
            yield Text(f"{label}: {_count(len(risky), 'step')}.", "bold red")
        for planned in risky:
            yield terminal.text(
                f"  {planned.step.action} {_object(planned, with_namespace)}: {planned.step.reason}"
            )


def _summary(found: Plan) -> Text:
    steps = [planned.step for planned in found.steps]
    if not steps:
        return Text("No changes.", "green")
    if refused := {(place, step.kind, step.name) for place, step in found.steps if step.action == "refuse"}:
        return Text(f"Refused: {_count(len(refused), 'resource')}. Nothing was changed.", "bold red")
    pods = sum(
        step.kind == "Pod" and step.action not in ("create", "update", "delete", "wait") for step in steps
    )
    return Text(f"{_count(len(steps), 'step')}, {_count(pods, 'pod restart')}. Nothing was changed.")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
