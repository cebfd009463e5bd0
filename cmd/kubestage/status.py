"""`kubestage status`."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, get_args

import click
from msgspec.structs import replace

from controller.kube.discovery import is_served
from controller.kube.transport import Transport
from controller.runtime import Controller, configure_logs
from controller.runtime.still import Fetch, list_once, still_engine
from informers import Forbidden, InformerFactory, MalformedObject, Object, Scope
from kubestage import terminal
from kubestage.connection import Connection, connection_options
from kubestage.standing import Standing, State, standing_of
from kubestage.standing_text import in_brief, in_full
from kubestage.targets import Target, parse_target, shipped_controllers

# A burst of events is one redraw; without any, a terminal is still redrawn so that the ages move.
_SOONEST_REDRAW, _LATEST_REDRAW = 0.2, 2.0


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
) -> None:
    """Show why a resource waits: its stages as a checklist.

    Without a name: one line for each resource, the troubled ones first.
    """
    if namespace and all_namespaces:
        raise click.UsageError("give -n or -A, not both.")
    configure_logs("warning")
    controllers = [each for each in shipped_controllers() if each.synced_condition]
    target = parse_target(words, controllers)
    with connection.open() as cluster:
        where = "" if all_namespaces else namespace or cluster.config.namespace
        survey = _Survey(cluster.transport, _installed(cluster.transport, controllers, target), target, where)
        standings = survey.take(functools.partial(list_once, cluster.transport))
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                _watch(survey, output)
        elif target.name and not standings:
            raise click.ClickException(survey.nothing_found)
        elif output == "json":
            terminal.show_json({"resources": standings})
        else:
            terminal.show(*survey.rendered(standings))


def _installed(
    transport: Transport, controllers: Sequence[Controller[Any]], target: Target
) -> list[Controller[Any]]:
    found = [each for each in controllers if target.resource in (None, each.resource)]
    if served := [each for each in found if is_served(transport, each.resource)]:
        return served
    kinds = target.resource.kind if target.resource else "any of our kinds"
    raise click.ClickException(
        f"this cluster has no CRD for {kinds}.\nInstall them with: kubestage crds | kubectl apply --server-side -f -"
    )


class _Survey:
    def __init__(
        self, transport: Transport, controllers: list[Controller[Any]], target: Target, namespace: str
    ) -> None:
        self.transport = transport
        self._controllers = controllers
        self._target = target
        self._namespace = namespace
        self._forbidden: set[Scope] = set()
        self._is_served = functools.cache(functools.partial(is_served, transport))

    @property
    def nothing_found(self) -> str:
        resource = self._target.resource
        what = f"{resource.kind} {self._target.name}".strip() if resource else "resources of kubestage"
        return (
            f"no {what} found in {f'the namespace {self._namespace}' if self._namespace else 'any namespace'}"
        )

    def take(self, fetch: Fetch) -> list[Standing]:
        standings = []
        for controller in self._controllers:
            for obj in filter(self._target.covers, fetch(Scope(controller.resource, self._namespace))):
                standing = standing_of(controller, obj)
                standings.append(
                    self._described(standing, controller, obj, fetch) if self._target.name else standing
                )
        order = get_args(State)
        return sorted(
            standings, key=lambda each: (order.index(each.state), each.kind, each.namespace, each.name)
        )

    def rendered(self, standings: list[Standing]) -> list[Any]:
        now = datetime.now(UTC)
        if not standings:
            return [terminal.text(self.nothing_found[0].upper() + self.nothing_found[1:] + ".")]
        if self._target.name:
            return [part for standing in standings for part in in_full(standing, now)]
        columns = ("Namespace", "Kind", "Name", "State", "For", "Why")
        skip = 1 if self._namespace else 0
        return [terminal.table((in_brief(each, now)[skip:] for each in standings), columns[skip:])]

    def _described(
        self, standing: Standing, controller: Controller[Any], obj: Object, fetch: Fetch
    ) -> Standing:
        def visible(scope: Scope) -> list[Object]:
            # Whoever may only view a namespace cannot list its Secrets, and nothing in them is shown.
            if scope.metadata_only or scope.resource.kind == "Secret" or scope in self._forbidden:
                return []
            try:
                return list(fetch(scope)) if self._is_served(scope.resource) else []
            except Forbidden:
                self._forbidden.add(scope)
                click.echo(f"Warning: you may not list {scope.resource}, so they are left out.", err=True)
                return []

        if controller.describe is None:
            return standing
        engine = still_engine(controller, visible, self.transport, namespaces=[obj.namespace])
        try:
            return replace(standing, tables=tuple(controller.describe(controller.context(engine.wire(obj)))))
        except MalformedObject:
            return standing  # the checklist says what is wrong with it


def _watch(survey: _Survey, output: str) -> None:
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
                terminal.show(*survey.rendered(standings))
            elif standings != shown and output == "json":
                terminal.show_json({"resources": standings}, compact=True)
            elif standings != shown:
                terminal.show(*survey.rendered(standings), "")
            shown = standings
            time.sleep(_SOONEST_REDRAW)
            changed.wait(_LATEST_REDRAW)
            changed.clear()
    finally:
        factory.stop()
