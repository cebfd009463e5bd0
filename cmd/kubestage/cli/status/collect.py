"""Collects what `kubestage status` shows, leaving out what the user may not read."""

import functools
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, get_args

import click
from msgspec.structs import replace

from controller.kube.discovery import is_served
from controller.kube.election.leaders import Leader, LeaderLister
from controller.kube.http.transport import Transport
from controller.kube.resources import PODS, SECRETS
from controller.runtime import Controller
from controller.runtime.loop.offline import Fetch, offline_reconciler
from controller.runtime.loop.reconciler import Reconciler
from informers import Forbidden, MalformedObject, Object, Scope
from kubestage.cli.presence import missing_leader_warning, placement
from kubestage.cli.status.replicas import Replica, replicas_of
from kubestage.cli.status.summary import ResourceSummary, State, downgraded, summarize, with_tables
from kubestage.cli.targets import Target


class StatusCollector:
    def __init__(
        self, transport: Transport, controllers: Sequence[Controller[Any]], target: Target, namespace: str
    ) -> None:
        self.transport = transport
        self.target = target
        self.namespace = namespace
        self.replicas: list[Replica] = []  # of sharded operators, as of the last `collect`
        self._is_served = functools.cache(functools.partial(is_served, transport))
        self._forbidden: dict[Scope, Forbidden] = {}
        self._leaders: LeaderLister | None = LeaderLister(transport)
        wanted = [controller for controller in controllers if target.resource in (None, controller.resource)]
        self._controllers = [controller for controller in wanted if self._is_served(controller.resource)]
        if not self._controllers:
            raise click.ClickException(
                f"this cluster has no CRD for {target.resource.kind if target.resource else 'any of our kinds'}.\n"
                "Install them with: kubestage crds | kubectl apply --server-side -f -"
            )

    @property
    def nothing_found(self) -> str:
        kinds = " or ".join(controller.resource.kind for controller in self._controllers)
        where = f"the namespace {self.namespace}" if self.namespace else "any namespace"
        return " ".join(filter(None, ("no", kinds, self.target.name, "in", where)))

    def collect(self, fetch: Fetch) -> list[ResourceSummary]:
        """Summarizes the resources, the most troubled first. Raises `Forbidden` if no kind may be listed."""
        known = len(self._forbidden)
        summaries = []
        kinds = [controller.resource for controller in self._controllers]
        scopes = [Scope(kind, self.namespace if kind.namespaced else "") for kind in kinds]
        leaders, now = self._list_leaders(), datetime.now(UTC)
        self.replicas = replicas_of(leaders or (), now)
        for controller, scope in zip(self._controllers, scopes, strict=True):
            reconciler_for = functools.cache(functools.partial(self._reconciler, controller, fetch))
            for obj in filter(self.target.covers, self._visible(fetch, scope)):
                summary = summarize(controller, obj)
                if self.target.name:
                    summary = self._described(summary, controller, obj, reconciler_for(obj.namespace))
                elif summary.state == "in sync" and _has_pods(controller):
                    described = self._described(summary, controller, obj, reconciler_for(self.namespace))
                    summary = replace(described, tables=())
                if leaders is not None:
                    summary = replace(
                        summary, operator=missing_leader_warning(leaders, controller.name, obj.namespace, now)
                    )
                    if placed := placement(leaders, controller.name, obj.namespace, now):
                        summary = replace(summary, replica=placed.replica, shard=placed.shard)
                summaries.append(summary)
        if all(scope in self._forbidden for scope in scopes):
            raise self._forbidden[scopes[0]]
        for scope in list(self._forbidden)[known:]:
            click.echo(f"Warning: you may not list {scope.resource}, so they are left out.", err=True)
        order = get_args(State)
        return sorted(
            summaries,
            key=lambda summary: (order.index(summary.state), summary.kind, summary.namespace, summary.name),
        )

    def _visible(self, fetch: Fetch, scope: Scope) -> list[Object]:
        # Secrets are skipped: the `view` role cannot list them, and nothing in them is shown.
        if scope.metadata_only or scope.resource == SECRETS or scope in self._forbidden:
            return []
        try:
            return list(fetch(scope)) if self._is_served(scope.resource) else []
        except Forbidden as error:
            self._forbidden[scope] = error
            return []

    def _list_leaders(self) -> list[Leader] | None:
        """The operators' Leases. None if the user may not list them, so that no warning is given."""
        try:
            return self._leaders.list() if self._leaders else None
        except Forbidden:
            self._leaders = None
            return None

    def _reconciler(self, controller: Controller[Any], fetch: Fetch, namespace: str) -> Reconciler:
        visible = functools.partial(self._visible, fetch)
        return offline_reconciler(
            controller, visible, self.transport, namespaces=[namespace] if namespace else []
        )

    def _described(
        self, summary: ResourceSummary, controller: Controller[Any], obj: Object, reconciler: Reconciler
    ) -> ResourceSummary:
        if controller.describe is None:
            return summary
        if _has_pods(controller) and any(
            scope.resource == PODS and scope.namespace in ("", obj.namespace) for scope in self._forbidden
        ):
            return downgraded(summary, "unverified", "PodsNotVisible", "you may not list its pods")
        try:
            tables = controller.describe(controller.context(reconciler.dependencies_for(obj)))
        except MalformedObject as error:
            return downgraded(summary, "unverified", "Unreadable", str(error))
        if _has_pods(controller) and not tables:
            return downgraded(
                summary, "unverified", "PodsNotKnown", "nothing that you may read says which pods it needs"
            )
        return with_tables(summary, tables)


def _has_pods(controller: Controller[Any]) -> bool:
    return any(watch.resource == PODS for watch in controller.watches)
