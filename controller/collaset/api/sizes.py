"""The CPU and memory of a pod's containers, and the annotation on a pod whose resize has begun."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.kube.quantity import QuantityError, canonical_quantity
from informers import Object, View
from informers.stored_json import decode_stored

RESIZABLE = ("cpu", "memory")


class Amount(NamedTuple):
    """Names one request or limit."""

    container: str
    #: "requests" or "limits".
    part: str
    resource: str


#: Quantities, as the API server spells them.
Amounts = Mapping[Amount, str]


class Intent(msgspec.Struct, frozen=True):
    """Stored before a resize, so that a rollback finds the amounts that no longer match the pod's revision."""

    amounts: tuple[Amount, ...] = ()
    #: When the latest resize was sent, in Unix seconds.
    since: float = 0.0

    def annotation(self) -> dict[str, str]:
        return {names.RESIZING: msgspec.json.encode(self).decode()}


class _Resources(View, frozen=True):
    requests: dict[str, str | float] | None = None
    limits: dict[str, str | float] | None = None


class _Container(View, frozen=True):
    name: str
    resources: _Resources | None = None


class _Spec(View, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class _Status(View, frozen=True):
    container_statuses: tuple[_Container, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()


class _Body(View, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class Sizes:
    """A pod's amounts. Few pods are being resized, so this is parsed apart from `Pod`."""

    def __init__(self, obj: Object) -> None:
        body = obj.view(_Body)
        statuses = (*body.status.container_statuses, *body.status.init_container_statuses)
        self.generation = obj.generation
        self.intent = decode_stored(obj.annotations.get(names.RESIZING), Intent, None) or Intent()
        self.asked = _amounts((*body.spec.containers, *body.spec.init_containers))
        #: What the kubelet has given the containers.
        self.given = _amounts(statuses)
        self.reported = {status.name for status in statuses if status.resources is not None}


def amounts_in(containers: Iterable[Json]) -> dict[Amount, str]:
    """The amounts that a pod with these containers gets. Raises `ValueError` if they cannot be read."""
    return _amounts(msgspec.convert(list(containers), list[_Container]))


def _amounts(containers: Iterable[_Container]) -> dict[Amount, str]:
    found = {}
    for container in containers:
        resources = container.resources or _Resources()
        limits = resources.limits or {}
        # The API server sets a missing request to the limit.
        for part, given in (("limits", limits), ("requests", limits | (resources.requests or {}))):
            for resource in filter(given.__contains__, RESIZABLE):
                found[Amount(container.name, part, resource)] = _spelt(given[resource])
    return found


def _spelt(quantity: str | float) -> str:
    try:
        return canonical_quantity(quantity)
    except QuantityError:
        return str(quantity)  # the API server's refusal will name the field
