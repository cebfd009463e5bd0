"""`kubestage status`."""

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
from kubestage.cli.status.collect import Survey
from kubestage.cli.status.render import in_brief, in_full
from kubestage.cli.status.summary import Standing
from kubestage.cli.targets import parse_target, shipped_controllers

# A burst of events is one redraw; without any, a terminal is still redrawn so that the ages move.
_SOONEST_REDRAW, _LATEST_REDRAW = 0.2, 2.0
_NOT_IN_SYNC = 3  # 1 is an error, and 2 a mistyped flag


@click.command()
@click.argument("words", metavar="[KIND/NAME]", nargs=-1)
@click.option("-n", "--namespace", metavar="NS", help="Default: the context's.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("-w", "--watch", is_flag=True, help="Go on showing changes until interrupted.")
@terminal.output_option
@connection_options
def status(
    words: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    watch: bool,
    output: str,
    connection: Connection,
) -> int:
    """Show why a resource waits: its stages as a checklist.

    Without a name: one line for each resource, the troubled ones first.

    It exits with 0 if all that it shows is in sync, with 3 if not, and with 1 for an error.
    """
    if namespace and all_namespaces:
        raise click.UsageError("give -n or -A, not both.")
    configure_logs("warning")
    controllers = [each for each in shipped_controllers() if each.synced_condition]
    target = parse_target(words, controllers)
    with connection.open() as cluster:
        where = "" if all_namespaces else namespace or cluster.config.namespace
        survey = Survey(cluster.transport, controllers, target, where)
        standings = survey.take(functools.partial(list_once, cluster.transport))
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                _watch(survey, output)
            return 0
        if target.name and not standings:
            raise click.ClickException(f"there is {survey.nothing_found}")
        if output == "json":
            terminal.show_json({"resources": standings})
        else:
            terminal.show(*_rendered(survey, standings))
    return 0 if all(each.state == "in sync" for each in standings) else _NOT_IN_SYNC


def _watch(survey: Survey, output: str) -> None:
    factory, changed = InformerFactory(survey.transport), threading.Event()

    def cached(scope: Scope) -> list[Object]:
        informer = factory.informer(scope)
        if not informer.subscriptions:
            informer.subscribe(lambda event: changed.set())
            informer.start()
        informer.wait_for_sync()
        return informer.store.all()

    shown = None
    try:
        while True:
            standings = survey.take(cached)
            if output == "text" and sys.stdout.isatty():
                click.clear()
                terminal.show(*_rendered(survey, standings))
            elif standings != shown and output == "json":
                terminal.show_json({"resources": standings}, compact=True)
            elif standings != shown:
                terminal.show(*_rendered(survey, standings), "")
            shown = standings
            time.sleep(_SOONEST_REDRAW)
            changed.wait(_LATEST_REDRAW)
            changed.clear()
    finally:
        factory.stop()


def _rendered(survey: Survey, standings: list[Standing]) -> list[Any]:
    now = datetime.now(UTC)
    if not standings:
        return [terminal.text(f"There is {survey.nothing_found}.")]
    if survey.target.name:
        return [part for standing in standings for part in in_full(standing, now)]
    columns = ("Namespace", "Kind", "Name", "State", "For", "Why")
    skip = 1 if survey.namespace else 0
    return [terminal.table((in_brief(each, now)[skip:] for each in standings), columns[skip:])]
