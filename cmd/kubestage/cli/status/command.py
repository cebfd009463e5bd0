"""The options, output and `--watch` loop of `kubestage status`."""

import contextlib
import functools
import sys
import threading
import time
from datetime import UTC, datetime
from typing import Any

import click

from controller.runtime import configure_logs
from controller.runtime.loop.offline import list_once
from informers import InformerFactory, Object, Scope
from kubestage.cli import terminal
from kubestage.cli.connection import Connection, connection_options
from kubestage.cli.registry import Registry, load_option
from kubestage.cli.status import replicas
from kubestage.cli.status.collect import StatusCollector
from kubestage.cli.status.render import details, summary_row
from kubestage.cli.status.summary import ResourceSummary
from kubestage.cli.targets import parse_target

# The minimum makes one redraw of a burst of events. The maximum keeps the ages moving.
_MIN_REDRAW_SECONDS, _MAX_REDRAW_SECONDS = 0.2, 2.0
_NOT_IN_SYNC, _IN_TROUBLE = 3, 4  # 1 is an error, and 2 a mistyped flag


@click.command()
@click.argument("words", metavar="[KIND/NAME]", nargs=-1)
@click.option("-n", "--namespace", metavar="NS", help="Default: the context's.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("-w", "--watch", is_flag=True, help="Go on showing changes until interrupted.")
@load_option
@terminal.output_option
@connection_options
def status(
    words: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    watch: bool,
    registry: Registry,
    output: str,
    connection: Connection,
) -> int:
    """Show why a resource waits: its stages as a checklist.

    Without a name: one line for each resource, the troubled ones first.

    It exits with 4 if a resource is in trouble, with 3 if one is only not in sync yet, as in a rollout, with 0 if
    all are in sync, and with 1 for an error.
    """
    if namespace and all_namespaces:
        raise click.UsageError("give -n or -A, not both.")
    configure_logs("warning")
    controllers = [controller for controller in registry.controllers() if controller.synced_condition]
    target = parse_target(words, controllers, registry)
    with connection.open() as cluster:
        where = "" if all_namespaces else namespace or cluster.config.namespace
        collector = StatusCollector(cluster.transport, controllers, target, where)
        summaries = collector.collect(functools.partial(list_once, cluster.transport))
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                _watch(collector, output)
            return 0
        if target.name and not summaries:
            raise click.ClickException(f"there is {collector.nothing_found}")
        if output == "json":
            terminal.show_json(_document(collector, summaries))
        else:
            terminal.show(*_rendered(collector, summaries))
    if any(summary.is_troubled for summary in summaries):
        return _IN_TROUBLE
    return 0 if all(summary.state == "in sync" for summary in summaries) else _NOT_IN_SYNC


def _watch(collector: StatusCollector, output: str) -> None:
    factory, changed = InformerFactory(collector.transport), threading.Event()

    def cached(scope: Scope) -> list[Object]:
        informer = factory.informer(scope)
        if not informer.has_synced:
            informer.add_handler(lambda event: changed.set())
            informer.start()
        informer.wait_for_sync()
        return informer.store.all()

    shown = None
    try:
        while True:
            summaries = collector.collect(cached)
            document = _document(collector, summaries)
            if output == "text" and sys.stdout.isatty():
                click.clear()
                terminal.show(*_rendered(collector, summaries))
            elif document != shown and output == "json":
                terminal.show_json(document, compact=True)
            elif document != shown:
                terminal.show(*_rendered(collector, summaries), "")
            shown = document
            time.sleep(_MIN_REDRAW_SECONDS)
            changed.wait(_MAX_REDRAW_SECONDS)
            changed.clear()
    finally:
        factory.stop()


def _document(collector: StatusCollector, summaries: list[ResourceSummary]) -> dict[str, Any]:
    return {"resources": summaries} | ({"replicas": collector.replicas} if collector.replicas else {})


def _rendered(collector: StatusCollector, summaries: list[ResourceSummary]) -> list[Any]:
    parts = _resources(collector, summaries)
    if collector.replicas and not collector.target.name:
        parts += ["", terminal.table((replica.row() for replica in collector.replicas), replicas.COLUMNS)]
    return parts


def _resources(collector: StatusCollector, summaries: list[ResourceSummary]) -> list[Any]:
    now = datetime.now(UTC)
    if not summaries:
        return [terminal.text(f"There is {collector.nothing_found}.")]
    if collector.target.name:
        return [part for summary in summaries for part in details(summary, now)]
    columns = ("Namespace", "Kind", "Name", "State", "For", "Why")
    skip = 1 if collector.namespace else 0
    return [terminal.table((summary_row(summary, now)[skip:] for summary in summaries), columns[skip:])]
