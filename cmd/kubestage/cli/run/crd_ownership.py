"""Keeps a controller away from resources that upstream's operator may be managing."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from controller.kube.cluster import Cluster
from controller.kube.discovery import is_served
from controller.kube.http.calls import group_path
from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS
from controller.runtime import Controller
from controller.runtime.manifests.crd import is_ours
from controller.runtime.stopped_stages import STOPPED_STAGES
from informers import Forbidden, NotFound, Resource, ServerError
from kubestage.cli.registry import NAMES

# The CRDs of release 0.1.0 lack `status.stoppedStages`, and are known by the descriptions that they had.
_DESCRIPTIONS_OF_0_1_0 = {
    "A MySQL NDB Cluster: management nodes, data nodes and SQL servers.",
    "Pods with stable IDs and claims, drained before they are touched and updated in place.",
    "A service level objective, kept in Datadog as declared here.",
}


class _Kind(msgspec.Struct):
    kind: str


class _Schema(msgspec.Struct):
    description: str = ""
    properties: dict[str, "_Schema"] = {}
    kinds: list[_Kind] = msgspec.field(default_factory=list, name="x-kubernetes-group-version-kind")


class _Components(msgspec.Struct):
    schemas: dict[str, _Schema] = {}


class _OpenApi(msgspec.Struct):
    components: _Components


class CrdCheck:
    """Decides whether a controller may start. A package's controllers all go by the CRD of its first."""

    def __init__(
        self, cluster: Cluster, groups: Mapping[str, Sequence[Controller[Any]]], named: Collection[str]
    ) -> None:
        self._cluster = cluster
        self._group_of = {
            controller.name: name for name, controllers in groups.items() for controller in controllers
        }
        self._resources = {name: controllers[0].resource for name, controllers in groups.items()}
        self._named = named

    def start_blocker(self, controller: Controller[Any]) -> str | None:
        """Why the controller must not start yet, or None if it may."""
        name = self._group_of[controller.name]
        resource = self._resources[name]
        if not is_served(self._cluster.transport, resource):
            crds = "kubestage crds" if name in NAMES else "kubestage crds --load ..."
            return f"the CRD {resource} is not installed (`{crds} | kubectl apply --server-side -f -`)"
        if name in self._named or self._is_ours(resource):
            return None
        return (
            f"the CRD {resource} is not kubestage's, so another operator may be using it; "
            f"once that one has stopped, name {name} in --controllers"
        )

    def _is_ours(self, resource: Resource) -> bool:
        try:
            crd = self._cluster.client.get(CUSTOM_RESOURCE_DEFINITIONS, "", str(resource))
        except Forbidden:
            return self._has_our_schema(resource)
        return crd is not None and is_ours(crd.annotations)

    def _has_our_schema(self, resource: Resource) -> bool:
        """Checks the published OpenAPI schema, which anybody may read. Namespaced rights cannot read a CRD."""
        try:
            return publishes_ours(
                self._cluster.transport.get_path(f"/openapi/v3{group_path(resource)}"), resource
            )
        except (NotFound, msgspec.DecodeError):
            raise ServerError(f"the schema of {resource} is not published yet") from None


def publishes_ours(document: bytes, resource: Resource) -> bool:
    """Whether the OpenAPI document of an API group has kubestage's schema for the resource."""
    schemas = msgspec.json.decode(document, type=_OpenApi).components.schemas.values()
    return any(
        STOPPED_STAGES in schema.properties.get("status", _Schema()).properties
        or schema.description in _DESCRIPTIONS_OF_0_1_0
        for schema in schemas
        if _Kind(resource.kind) in schema.kinds
    )
