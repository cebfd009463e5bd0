"""A parsed view of a pod, computed once for each resourceVersion."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.sizes import Sizes
from controller.kube.pod_status import PodStatus
from informers import Object, View
from informers.stored_json import decode_stored

#: Sorted pairs of decoration name and revision name.
Decorations = tuple[tuple[str, str], ...]

_MAX_ID = 2**31 - 1
_CLOCK_SKEW = 5.0


class Version(NamedTuple):
    """The set revision and decoration revisions that a pod is built from."""

    revision: str
    decorations: Decorations = ()


class Container(View, frozen=True, gc=False):
    name: str
    image: str = ""


class _InitContainer(Container, frozen=True, gc=False):
    restart_policy: str = ""


class _ClaimSource(View, frozen=True, gc=False):
    claim_name: str = ""


class _Volume(View, frozen=True, gc=False):
    name: str
    persistent_volume_claim: _ClaimSource | None = None


class _Gate(View, frozen=True, gc=False):
    condition_type: str = ""


class _Spec(View, frozen=True, gc=False):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[_InitContainer, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    readiness_gates: tuple[_Gate, ...] = ()


class _Body(View, frozen=True, gc=False):
    spec: _Spec = _Spec()
    status: PodStatus = PodStatus()


class _DecorationRevision(msgspec.Struct):
    name: str
    revision: str


class Pod:
    """An immutable view of a pod. It does not refer to its Object, which caches it: that would be a cycle."""

    # Slots keep the walk of a large set cache-friendly.
    __slots__ = (
        "annotations", "available", "awaits_deletion", "claims", "containers", "created", "deleted",
        "finalizers", "finished", "gate", "gated", "id", "labels", "live", "name", "node", "operations",
        "pair_labelled", "ready", "ready_changed", "replace_update", "restarts", "scheduled", "serving",
        "sizes", "status", "step_times", "terminating", "to_delete", "to_replace", "trouble", "uid",
        "undergoing", "version",
    )  # fmt: skip

    def __init__(self, obj: Object) -> None:
        body = obj.view(_Body)
        labels = obj.labels
        self.name = obj.name
        self.uid = obj.uid
        self.labels = labels
        self.annotations = obj.annotations
        self.finalizers = obj.finalizers
        self.created = _seconds(obj.created)
        self.terminating = obj.deleting
        self.deleted = _deletion_began(obj) if self.terminating else 0.0

        self.id = parse_number(labels.get(names.INSTANCE_ID))
        self.version = version_of(
            labels.get(names.REVISION, ""), self.annotations.get(names.DECORATION_REVISIONS)
        )
        self.to_delete = names.TO_DELETE in labels or names.OLD_TO_DELETE in labels
        self.to_replace = names.TO_REPLACE in labels or names.OLD_TO_REPLACE in labels
        self.replace_update = labels.get(names.REPLACE_UPDATE, labels.get(names.OLD_REPLACE_UPDATE))
        self.pair_labelled = names.PAIR_NEW_ID in labels or names.PAIR_ORIGIN_NAME in labels

        self.node = body.spec.node_name
        sidecars = (each for each in body.spec.init_containers if each.restart_policy == "Always")
        #: With the native sidecars, whose images change in the same way.
        self.containers: tuple[Container, ...] = (*body.spec.containers, *sidecars)
        #: None unless a resize has begun.
        self.sizes = obj.derive(Sizes) if names.RESIZING in self.annotations else None
        #: Claim names, by volume name.
        self.claims = {
            volume.name: volume.persistent_volume_claim.claim_name
            for volume in body.spec.volumes
            if volume.persistent_volume_claim
        }
        self.gated = any(gate.condition_type == names.READINESS_GATE for gate in body.spec.readiness_gates)

        self.status = body.status
        self.finished = self.status.phase in ("Succeeded", "Failed")
        self.live = not self.terminating and not self.finished
        self.scheduled = self.status.holds("PodScheduled") is True
        self.ready = self.status.holds("Ready") is True
        self.gate = self.status.holds(names.READINESS_GATE)
        ready = self.status.condition("Ready")
        self.ready_changed = _seconds(ready.last_transition_time) if ready else 0.0
        self.restarts = max((status.restart_count for status in self.status.container_statuses), default=0)
        self.trouble = "" if self.ready else self._trouble()

        self.operations = ops.operations_in(labels)
        stamps = {value for steps in self.operations.values() for value in steps.values()}
        #: When the steps of its operations were taken, latest first.
        self.step_times = tuple(sorted(map(ops.time_of, stamps), reverse=True))
        own = self.operations.get(ops.SET_ID, {})
        #: What its set is doing to it: "update", "scale-in" or nothing.
        self.undergoing = own.get(ops.TYPE, "") if ops.OPERATING in own and ops.UNDO_TYPE not in own else ""
        self.available = self.live and self.ready and names.SERVICE_AVAILABLE in labels
        #: Available, and with nothing under way that will take it out of service.
        self.serving = self.available and not self.operations and not self.to_delete
        #: Labelled `to-delete`, but still in service until its set lets the drain begin.
        self.awaits_deletion = self.to_delete and self.available and ops.DELETE_ID not in self.operations

    def serving_since(self, now: float) -> float:
        """When the pod last became available or restarted. Times well ahead of `now` are ignored as clock skew."""
        running = (status.state.running for status in self.status.all_containers)
        times = [ops.time_of(self.labels.get(names.SERVICE_AVAILABLE)), self.ready_changed]
        times += [_seconds(container.started_at) for container in running if container]
        return max((time for time in times if time <= now + _CLOCK_SKEW), default=0.0)

    def drained_at(self, operation: str) -> float | None:
        """When the pod's drain for this operation ended, or None if it is not drained."""
        steps = self.operations.get(operation, {})
        if ops.OPERATING in steps and ops.OPERATE in steps and ops.UNDO_TYPE not in steps:
            return ops.time_of(steps[ops.OPERATE])
        return None

    @property
    def on_old_kubelet(self) -> bool:
        """Whether the kubelet is older than 1.33. Later ones report the resources of every running container."""
        return any(
            each.resources is None and each.state.running is not None
            for each in self.status.container_statuses
        )

    @property
    def traffic_finalizers(self) -> list[str]:
        return [name for name in self.finalizers if name.startswith(names.TRAFFIC_FINALIZER_PREFIX)]

    def _trouble(self) -> str:
        """Why the pod is not ready, if waiting is unlikely to fix it; otherwise ""."""
        scheduling = self.status.condition("PodScheduled")
        if scheduling is not None and scheduling.status == "False":
            return f"it cannot be scheduled: {scheduling.message or scheduling.reason}"
        for container in self.status.all_containers:
            if waiting := container.stuck:
                return f"container {container.name} is in {waiting.reason}: {waiting.message}".rstrip(": ")
        return ""

    def __repr__(self) -> str:
        return f"<pod {self.name}>"


def parse_number(text: str | None) -> int | None:
    """An instance ID or a count from a label or annotation. None unless it is a non-negative int32."""
    if text and text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= _MAX_ID:
        return int(text)
    return None


@lru_cache(maxsize=256)
def version_of(revision: str, decorations: str | None) -> Version:
    """Parses a Version. The cache makes equal versions one object, which is cheap to compare."""
    return Version(revision, parse_decorations(decorations))


def parse_decorations(text: str | None) -> Decorations:
    if text == "[]":
        return ()
    listed = decode_stored(text, list[_DecorationRevision], ())
    return tuple(sorted({item.name: item.revision for item in listed}.items()))


def format_decorations(decorations: Decorations) -> str:
    return msgspec.json.encode([_DecorationRevision(*pair) for pair in decorations]).decode()


def _deletion_began(obj: Object) -> float:
    """When the deletion was requested. The deletion timestamp itself is the end of the grace period."""
    grace: int = obj.to_dict()["metadata"].get("deletionGracePeriodSeconds", 0)
    return _seconds(obj.deletion_timestamp) - grace


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0
