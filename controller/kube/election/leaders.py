"""Reads from the cluster's Leases who runs which controllers in which namespaces.

Each leader writes its scope into an annotation of its Lease. Release 0.1.0 does not, so its scope is read
from the arguments of its Deployment, which has the Lease's name.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from controller.kube.client import Api, Request
from controller.kube.election.shard_table import ShardTable, table_in
from controller.kube.resources import DEPLOYMENTS, LEASES
from informers import Forbidden, NotFound, Object, ServerError, View
from informers.stored_json import decode_stored
from informers.wire import decode_page

DUTIES_ANNOTATION = "kubestage.io/duties"

# Every node has a Lease there, and no operator does.
_WITHOUT_NODE_LEASES = {"fieldSelector": "metadata.namespace!=kube-node-lease"}


class Precedence(IntEnum):
    """Of two leaders whose scopes overlap, the one with the lower precedence gives way."""

    LOCAL = 0  # outside a pod, on a Lease that it chose itself
    NAMED = 1  # outside a pod, on a Lease that the user named
    INSTALLED = 2  # it does not look at other Leases, so it never gives way


class LeaderScope(msgspec.Struct, frozen=True):
    """The controllers and namespaces that a leader runs, stored as JSON in `DUTIES_ANNOTATION`."""

    #: Each controller's namespaces, where empty means all. None if the scope is unknown.
    controllers: Mapping[str, Sequence[str]] | None = None
    precedence: Precedence = Precedence.INSTALLED
    #: Who wrote this. A holder from 0.1.0 leaves its predecessor's annotation in place.
    holder: str = ""

    def covers(self, controller: str, namespaces: Sequence[str]) -> bool:
        """Whether the leader runs this controller in any of these namespaces. Empty means all."""
        if self.controllers is None:
            return True
        own = self.controllers.get(controller)
        return own is not None and (not own or not namespaces or not set(own).isdisjoint(namespaces))

    def shared_with(self, controllers: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
        """Which of these controllers the leader also runs, in at least one of the same namespaces."""
        return tuple(name for name, namespaces in controllers.items() if self.covers(name, namespaces))


class LeaderRecord(View, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(View, frozen=True):
    spec: LeaderRecord = LeaderRecord()


class Leader(NamedTuple):
    """One of our Leases. Its holder may have released it, or died."""

    key: str
    record: LeaderRecord
    scope: LeaderScope
    #: Set if a group of replicas holds the Lease.
    table: ShardTable | None = None
    annotations: Mapping[str, str] = MappingProxyType({})

    def seconds_since_renewal(self, now: datetime) -> float:
        """Seconds since the last renewal. It compares two machines' clocks, so it is only roughly true."""
        renewed = self.record.renew_time
        return (now - datetime.fromisoformat(renewed)).total_seconds() if renewed else float("inf")


class LeaderLister:
    """Lists kubestage's Leases, and caches the scopes that it reads from Deployments. Not thread-safe."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._deployed: dict[tuple[str, str], LeaderScope] = {}

    def list(self, timeout: float | None = None) -> list[Leader]:
        """Raises `Forbidden` without the right to list Leases in all namespaces."""
        reply = self._api.send(Request("list", LEASES, query=_WITHOUT_NODE_LEASES), timeout)
        try:
            records = [(lease, lease.view(Lease).spec) for lease in decode_page(LEASES, reply).items]
        except ValueError as error:
            raise ServerError(f"the reply is no list of Leases: {error}") from None
        return [
            Leader(
                lease.key,
                record,
                self._scope(lease, record.holder_identity, timeout),
                table_in(lease, record.holder_identity),
                lease.annotations,
            )
            for lease, record in records
            # The chart of 0.1.0 always has "kubestage" in its Lease's name.
            if DUTIES_ANNOTATION in lease.annotations or "kubestage" in lease.name
        ]

    def _scope(self, lease: Object, holder: str, timeout: float | None) -> LeaderScope:
        scope = decode_stored(lease.annotations.get(DUTIES_ANNOTATION), LeaderScope, None)
        if scope and holder in ("", scope.holder):
            return scope
        if (lease.key, holder) not in self._deployed:
            self._deployed[lease.key, holder] = self._deployed_scope(lease, timeout)
        return self._deployed[lease.key, holder]

    def _deployed_scope(self, lease: Object, timeout: float | None) -> LeaderScope:
        try:
            reply = self._api.send(Request("get", DEPLOYMENTS, lease.namespace, lease.name), timeout)
        except (NotFound, Forbidden):
            return LeaderScope()
        return _scope_in(Object.from_json(DEPLOYMENTS, reply))


def _scope_in(deployment: Object) -> LeaderScope:
    """Reads a scope from the flags `--controllers` and `--watch-namespace` of a Deployment.

    If another setting may override them, the scope is unknown, and is taken to cover everything.
    """
    container = deployment.to_dict()["spec"]["template"]["spec"]["containers"][0]
    flags = dict(argument.lstrip("-").partition("=")[::2] for argument in container.get("args", ()))
    variables = {variable["name"] for variable in container.get("env", ())}
    overridden = (
        flags.keys() & {"cluster-scoped", "datadogSLOEnabled"}
        or variables & {"WATCH_NAMESPACE", "DD_SLO_WATCH_NAMESPACE"}
        or container.get("envFrom")
    )
    if overridden or not flags.get("controllers"):
        return LeaderScope()
    namespaces = _listed(flags.get("watch-namespace", ""))
    return LeaderScope(dict.fromkeys(_listed(flags["controllers"]), namespaces))


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()
