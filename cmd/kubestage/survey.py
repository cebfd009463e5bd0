"""Gathering what `kubestage status` shows, as far as the user's rights reach."""

import functools
from collections.abc import Sequence
from typing import Any, get_args

import click
from msgspec.structs import replace

from controller.kube.discovery import is_served
from controller.kube.resources import SECRETS
from controller.kube.transport import Transport
from controller.runtime import Controller
from controller.runtime.still import Fetch, still_engine
from informers import Forbidden, MalformedObject, Object, Scope
from kubestage.standing import Standing, State, standing_of
from kubestage.targets import Target


class Survey:
    def __init__(
        self, transport: Transport, controllers: Sequence[Controller[Any]], target: Target, namespace: str
    ) -> None:
        self.transport = transport
        self.target = target
        self.namespace = namespace
        self._is_served = functools.cache(functools.partial(is_served, transport))
        self._forbidden: dict[Scope, Forbidden] = {}
        wanted = [each for each in controllers if target.resource in (None, each.resource)]
        self._controllers = [each for each in wanted if self._is_served(each.resource)]
        if not self._controllers:
            raise click.ClickException(
                f"this cluster has no CRD for {target.resource.kind if target.resource else 'any of our kinds'}.\n"
                "Install them with: kubestage crds | kubectl apply --server-side -f -"
            )

    @property
    def nothing_found(self) -> str:
        kinds = " or ".join(each.resource.kind for each in self._controllers)
        where = f"the namespace {self.namespace}" if self.namespace else "any namespace"
        return " ".join(filter(None, ("no", kinds, self.target.name, "in", where)))

    def take(self, fetch: Fetch) -> list[Standing]:
        """The troubled first. Raises `Forbidden` if none of the kinds may be listed."""
        known = len(self._forbidden)
        standings = []
        scopes = [Scope(each.resource, self.namespace) for each in self._controllers]
        for controller, scope in zip(self._controllers, scopes, strict=True):
            for obj in filter(self.target.covers, self._visible(fetch, scope)):
                standing = standing_of(controller, obj)
                standings.append(
                    self._described(standing, controller, obj, fetch) if self.target.name else standing
                )
        if all(scope in self._forbidden for scope in scopes):
            raise self._forbidden[scopes[0]]
        for scope in list(self._forbidden)[known:]:
            click.echo(f"Warning: you may not list {scope.resource}, so they are left out.", err=True)
        order = get_args(State)
        return sorted(
            standings, key=lambda each: (order.index(each.state), each.kind, each.namespace, each.name)
        )

    def _visible(self, fetch: Fetch, scope: Scope) -> list[Object]:
        # Whoever may only view a namespace cannot list its Secrets, and nothing in them is shown.
        if scope.metadata_only or scope.resource == SECRETS or scope in self._forbidden:
            return []
        try:
            return list(fetch(scope)) if self._is_served(scope.resource) else []
        except Forbidden as error:
            self._forbidden[scope] = error
            return []

    def _described(
        self, standing: Standing, controller: Controller[Any], obj: Object, fetch: Fetch
    ) -> Standing:
        if controller.describe is None:
            return standing
        visible = functools.partial(self._visible, fetch)
        engine = still_engine(controller, visible, self.transport, namespaces=[obj.namespace])
        try:
            return replace(standing, tables=tuple(controller.describe(controller.context(engine.wire(obj)))))
        except MalformedObject:
            return standing  # the checklist says what is wrong with it
