"""What the caches say about one cluster's pods, StatefulSets and claims, cut down to what decisions need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import field

from controller.kube.pod_status import ContainerStatus, PodStatus
from controller.kube.pods import PodAddress
from controller.kube.quantity import parse_quantity
from controller.ndb.api.names import (
    INPUTS,
    NODE_TYPE_LABEL,
    POOL_SIZE,
    START_ORDER,
    TLS,
    Names,
    NodeType,
)
from controller.ndb.plan import inputs
from controller.ndb.plan.stored import Inputs, Tls
from controller.ndb.state import exits
from informers import Object, View
from informers.stored_json import decode_stored

_KILLED = 137
_PROVISIONING = timedelta(minutes=1)


class _Item(View, frozen=True):
    key: str


class _ConfigMapSource(View, frozen=True):
    items: tuple[_Item, ...] = ()


class _Volume(View, frozen=True):
    config_map: _ConfigMapSource | None = None


class _Variable(View, frozen=True):
    name: str
    value: str = ""


class _Resources(View, frozen=True):
    limits: dict[str, int | float | str] = field(default_factory=dict)


class _Container(View, frozen=True):
    env: tuple[_Variable, ...] = ()
    resources: _Resources = _Resources()


class _PodSpec(View, frozen=True):
    node_name: str = ""
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()

    @property
    def mounted_keys(self) -> frozenset[str]:
        sources = (volume.config_map for volume in self.volumes if volume.config_map)
        return frozenset(item.key for source in sources for item in source.items)

    @property
    def memory_limit(self) -> str:
        return str(self.containers[0].resources.limits.get("memory", "")) if self.containers else ""

    @property
    def pool_size(self) -> int:
        values = (
            variable.value
            for init in self.init_containers
            for variable in init.env
            if variable.name == POOL_SIZE
        )
        return next((int(value) for value in values if value.isdecimal() and len(value) <= 10), 1)


class _PodView(View, frozen=True):
    spec: _PodSpec = _PodSpec()
    status: PodStatus = PodStatus()


@dataclass(frozen=True, kw_only=True, slots=True)
class Pod:
    name: str
    uid: str
    resource_version: str
    node_type: NodeType
    ordinal: int
    address: PodAddress
    host: str
    ready: bool
    deleting: bool
    ready_since: datetime | None
    unready_since: datetime | None
    #: Its main container runs and has passed its startup probe, and the kubelet finds it not ready.
    fails_readiness: bool
    #: Its main container is ready, and another is not.
    only_sidecars_fail: bool
    #: Whether its main container has ever run, and so may have written files.
    has_run: bool
    running: bool
    #: Whether the kubelet has restarted its main container.
    has_restarted: bool
    failures: tuple[str, ...]
    revision: str
    #: None for a pod that the Go operator made.
    inputs: Inputs | None
    #: The start order of a data pod. See `decide.initial_restart`.
    order: str
    mounted_keys: frozenset[str]
    #: How many node ids the pod takes.
    pool_size: int
    tls: Tls

    def down_for(self, now: datetime) -> timedelta:
        return now - (self.unready_since or now)

    def errors(self, now: datetime) -> list[str]:
        """The pod's failures. A new pod that only waits for its volume to be provisioned has none."""
        is_new = self.down_for(now) < _PROVISIONING
        return [
            failure
            for failure in self.failures
            if not (is_new and "persistentvolumeclaim" in failure.lower())
        ]


def read_pod(pod: Object) -> Pod:
    view = pod.decode(_PodView)
    readiness = view.status.condition("Ready")
    ready = readiness is not None and readiness.status == "True" and not pod.deleting
    changed = readiness.last_transition_time if readiness else None
    # A pod that is being deleted has until the end of its grace period to go, and is not down before.
    down_since = pod.deletion_timestamp or changed or pod.created
    node_type = NodeType(pod.labels[NODE_TYPE_LABEL])
    main = [
        container
        for container in view.status.container_statuses
        if container.name == f"{node_type}-container"
    ]
    annotation = pod.annotations.get(INPUTS)
    return Pod(
        name=pod.name,
        uid=pod.uid,
        resource_version=pod.resource_version,
        node_type=node_type,
        ordinal=int(pod.name.rpartition("-")[2]),
        address=PodAddress(pod.namespace, pod.name, view.status.pod_ip),
        host=view.spec.node_name,
        ready=ready,
        deleting=pod.deleting,
        ready_since=changed if ready else None,
        unready_since=None if ready else down_since,
        fails_readiness=not ready and not pod.deleting and any(map(_fails_readiness, main)),
        only_sidecars_fail=not pod.deleting
        and any(container.ready for container in main)
        and not all(container.ready for container in view.status.container_statuses),
        has_run=ready or any(map(_has_run, view.status.container_statuses)),
        running=any(container.state.running for container in main),
        has_restarted=any(container.restart_count for container in main),
        failures=() if ready or pod.deleting else tuple(_errors(view, node_type)),
        revision=pod.labels.get("controller-revision-hash", ""),
        inputs=None if annotation is None else inputs.decode(annotation),
        order=pod.annotations.get(START_ORDER, ""),
        mounted_keys=view.spec.mounted_keys,
        pool_size=view.spec.pool_size,
        tls=decode_stored(pod.annotations.get(TLS, ""), Tls, Tls()),
    )


def _has_run(status: ContainerStatus) -> bool:
    return bool(
        status.restart_count
        or status.state.running
        or status.state.terminated
        or status.last_state.terminated
    )


def _fails_readiness(status: ContainerStatus) -> bool:
    return status.state.running is not None and bool(status.started) and not status.ready


def _errors(pod: _PodView, node_type: NodeType) -> Iterator[str]:
    scheduling = pod.status.condition("PodScheduled")
    if scheduling and scheduling.reason == "Unschedulable":
        yield f"Unschedulable: {exits.cause(scheduling.message)}"
    sidecars = {each.name for each in pod.status.container_statuses} - {f"{node_type}-container"}
    for container in pod.status.all_containers:
        waiting = container.stuck
        ended = container.state.terminated or container.last_state.terminated
        if waiting and waiting.reason != "CrashLoopBackOff":
            yield f"{container.name}: {waiting.reason}: {exits.cause(waiting.message)}".rstrip(": ")
        elif ended and ended.reason == "OOMKilled" and container.name in sidecars:
            yield f"{container.name}: OOMKilled"
        elif ended and ended.reason == "OOMKilled":
            yield f"{container.name}: {exits.out_of_memory(pod.spec.memory_limit, node_type.field)}"
        elif ended and ended.exit_code not in (0, _KILLED):
            cause = exits.cause(ended.message) or ended.reason
            yield f"{container.name} exited with code {ended.exit_code}: {cause}".rstrip(": ")
        elif waiting:
            yield f"{container.name}: CrashLoopBackOff"


class _Metadata(View, frozen=True):
    annotations: dict[str, str] = field(default_factory=dict)


class _Template(View, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _PodSpec = _PodSpec()


class _ClaimTemplate(View, frozen=True):
    spec: dict[str, Any] = field(default_factory=dict)


class _SetSpec(View, frozen=True):
    replicas: int = 1
    template: _Template = _Template()
    volume_claim_templates: tuple[_ClaimTemplate, ...] = ()


class _SetStatus(View, frozen=True):
    observed_generation: int = 0
    update_revision: str = ""


class _SetView(View, frozen=True):
    spec: _SetSpec = _SetSpec()
    status: _SetStatus = _SetStatus()


@dataclass(frozen=True, kw_only=True, slots=True)
class StatefulSet:
    object: Object
    replicas: int
    #: Whether Kubernetes has seen this spec, so that a pod deleted now comes back from this template.
    observed: bool
    revision: str
    #: The inputs of the pods that it makes now.
    inputs: Inputs
    claim: dict[str, Any] | None
    mounted_keys: frozenset[str]


def read_stateful_set(stateful_set: Object) -> StatefulSet:
    return stateful_set.derive(_set_fields)(object=stateful_set)


def _set_fields(stateful_set: Object) -> Callable[..., StatefulSet]:
    """All fields but `object`. The object caches the result, so a reference to it would be a cycle."""
    view = stateful_set.decode(_SetView)
    claims = view.spec.volume_claim_templates
    return partial(
        StatefulSet,
        replicas=view.spec.replicas,
        observed=view.status.observed_generation >= stateful_set.generation,
        revision=view.status.update_revision,
        inputs=inputs.decode(view.spec.template.metadata.annotations.get(INPUTS, "")),
        claim=claims[0].spec if claims else None,
        mounted_keys=view.spec.template.spec.mounted_keys,
    )


class _ClaimStatus(View, frozen=True):
    phase: str = ""
    capacity: dict[str, int | str] = field(default_factory=dict)


class _ClaimView(View, frozen=True):
    spec: dict[str, Any] = field(default_factory=dict)
    status: _ClaimStatus = _ClaimStatus()


@dataclass(frozen=True, kw_only=True, slots=True)
class Claim:
    object: Object
    ordinal: int
    spec: dict[str, Any]
    #: Whether the claim has a volume, and so may hold data.
    bound: bool
    capacity: Decimal


def read_claim(claim: Object) -> Claim:
    view = claim.decode(_ClaimView)
    return Claim(
        object=claim,
        ordinal=int(claim.name.rpartition("-")[2]),
        spec=view.spec,
        bound=bool(view.spec.get("volumeName")) or view.status.phase in ("Bound", "Lost"),
        capacity=parse_quantity(view.status.capacity.get("storage", 0)),
    )


@dataclass(frozen=True)
class Nodes:
    """The StatefulSet, pods and claims of one node type. Pods are sorted by ordinal."""

    stateful_set: StatefulSet | None = None
    pods: tuple[Pod, ...] = ()
    claims: tuple[Claim, ...] = ()

    @property
    def ready(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.ready]

    def pod(self, ordinal: int) -> Pod | None:
        return next((pod for pod in self.pods if pod.ordinal == ordinal), None)

    def unready(self, count: int) -> list[int]:
        """The ordinals below `count` that have no ready pod."""
        return sorted(set(range(count)) - {pod.ordinal for pod in self.ready})


Observed = dict[NodeType, Nodes]


def observe(
    names: Names,
    node_type: NodeType,
    stateful_set: Object | None,
    pods: Iterable[Object],
    claims: Iterable[Object],
) -> Nodes:
    workload = names.workload(node_type)

    def is_ours(pod: Object) -> bool:
        # A pod has no owner while its StatefulSet is being made again. One with another owner is left over
        # from an earlier cluster of this name, or only carries our labels.
        owner = pod.controller
        owned = owner is None or (stateful_set is not None and owner.uid == stateful_set.uid)
        return owned and _is_numbered(pod.name, workload) and pod.labels.get(NODE_TYPE_LABEL) == node_type

    claimed = (claim for claim in claims if _is_numbered(claim.name, f"{node_type.data_volume}-{workload}"))
    workload_state = read_stateful_set(stateful_set) if stateful_set else None
    found = (_excused(pod.derive(read_pod), workload_state) for pod in pods if is_ours(pod))
    return Nodes(
        workload_state,
        tuple(sorted(found, key=lambda pod: pod.ordinal)),
        tuple(read_claim(claim) for claim in sorted(claimed, key=lambda claim: claim.name)),
    )


def _excused(pod: Pod, stateful_set: StatefulSet | None) -> Pod:
    """An outdated pod whose node serves counts as ready although a sidecar fails, since the change may be the fix.

    It then restarts in its turn. A SQL pod does not count: it has left its Service, and is replaced first.
    """
    is_outdated = stateful_set and stateful_set.inputs and pod.inputs != stateful_set.inputs
    if pod.only_sidecars_fail and is_outdated and pod.node_type is not NodeType.SQL:
        return replace(pod, ready=True, unready_since=None, failures=())
    return pod


def _is_numbered(name: str, prefix: str) -> bool:
    head, _, number = name.rpartition("-")
    return head == prefix and number.isdecimal()
