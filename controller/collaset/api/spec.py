"""The CollaSet's spec, and what makes one invalid."""

from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from controller.collaset.api import names
from controller.collaset.api.canary import Canary, SloGate
from controller.collaset.api.fields import Count, Json, LabelSelector, Share, about, share_of
from controller.kube.quantity import QuantityError, parse_quantity
from controller.runtime.schema import INT32, NO_DEFAULT, cel
from informers import InvalidSelector, MalformedObject, Object, Selector, View

# An ID takes up to 84 bytes of its ResourceContext plus twice the set's name, and etcd stores 1.5 MiB.
MAX_REPLICAS = 10_000
LONG_NAME = 30
MAX_REPLICAS_WITH_LONG_NAME = 3_500

#: Seconds between a pod's drain and its restart or deletion, in which every node's proxy can drop it.
DRAIN_DELAY = 5
_MAX_UNAVAILABLE = "25%"

Policy = Literal["InPlaceIfPossible", "InPlaceOnly", "Recreate", "Replace"]
Retention = Literal["Delete", "Retain"]
PodNames = Annotated[tuple[str, ...], Meta(max_length=1000)]


class NamingStrategy(View, frozen=True):
    """How pods are named."""

    pod_naming_suffix_policy: Annotated[
        Literal["Random", "PersistentSequence"],
        about("Random ends each name with a new suffix; PersistentSequence with the instance ID."),
    ] = "Random"


class RetentionPolicy(View, frozen=True):
    """Which claims outlive their pods."""

    when_scaled: Annotated[
        Retention, about("For claims that scaling, replacing or an update leaves unused.")
    ] = "Retain"
    when_deleted: Annotated[Retention, about("For all claims, when the set is deleted.")] = "Retain"


class ScaleStrategy(View, frozen=True):
    """Which pods come and go, and what becomes of their claims."""

    context: Annotated[
        str, Meta(max_length=253), about("The ResourceContext that holds the IDs; the set's name if empty.")
    ] = ""
    pod_to_delete: Annotated[PodNames, about("Pods to remove first, or to make again.")] = ()
    pod_to_exclude: Annotated[PodNames, about("Pods to let go of, with their claims, still running.")] = ()
    pod_to_include: Annotated[PodNames, about("Ownerless pods to take in, with their claims.")] = ()
    operation_delay_seconds: Annotated[
        Count | None, about("Wait between drained and deleted. Default: that of updateStrategy.")
    ] = None
    persistent_volume_claim_retention_policy: RetentionPolicy = RetentionPolicy()


class ByPartition(View, frozen=True):
    """Update all pods but a number of them."""

    partition: Annotated[Count, NO_DEFAULT, about("How many pods stay on older revisions.")] = 0


class ByLabel(View, frozen=True):
    """Update only pods labelled collaset.kusionstack.io/update-included. Outranks byPartition."""


class RollingUpdate(View, frozen=True):
    """Which pods are updated, and how many at once."""

    by_partition: ByPartition = ByPartition()
    by_label: ByLabel | None = None
    max_unavailable: Annotated[
        Share | None,
        about(
            "How many pods updates and to-delete labels may leave unavailable: a number or a percentage. "
            "Default: 25%, or 1 for a set with claims, or 0 with a maxSurge."
        ),
    ] = None
    max_surge: Annotated[
        Share | None, about("How many pods an update may add beyond replicas: a number or a percentage.")
    ] = None


class UpdateStrategy(View, frozen=True):
    """How a changed template reaches the pods."""

    pod_upgrade_policy: Annotated[
        Literal["InPlaceIfPossible", "InPlaceOnly", "Recreate", "ReCreate", "Replace"],
        about("Patch the pod, delete it and make it again, or start another before it goes."),
    ] = "InPlaceIfPossible"
    operation_delay_seconds: Annotated[
        Count, NO_DEFAULT, about(f"Wait between drained and updated. Default: {DRAIN_DELAY}.")
    ] = DRAIN_DELAY
    min_ready_seconds: Annotated[
        Count,
        NO_DEFAULT,
        about("How long a new or restarted pod must serve before the next one goes. Default: 5."),
    ] = 5
    rolling_update: RollingUpdate = RollingUpdate()
    progress_deadline_seconds: Annotated[
        Annotated[int, Meta(ge=1), INT32] | None,
        about("A rollout fails after this long with no progress. Default: 600 with a canary or a rollback."),
    ] = None
    rollback_on_failure: Annotated[
        bool, about("Return the pods of a failed rollout to the last good revision. The spec stays as it is.")
    ] = False
    canary: Canary | None = None


class Spec(View, frozen=True, kw_only=True):
    """The pods that the set should have."""

    replicas: Annotated[
        int,
        Meta(ge=0, le=MAX_REPLICAS),
        INT32,
        NO_DEFAULT,
        about("How many pods. If left out, as many as there are; 1 for a new set."),
    ] = 0
    selector: Annotated[
        LabelSelector,
        cel(
            "self == oldSelf",
            "the selector cannot be changed; to recreate the set: kubectl apply --force --timeout=10m",
        ),
    ]
    template: Annotated[Json, about("The pod template. Its labels must match the selector.")]
    volume_claim_templates: Annotated[
        tuple[Json, ...], about("Each gives every instance ID a claim, and its pod a volume of that name.")
    ] = ()
    paused: Annotated[bool, about("Start no scaling and no updates.")] = False
    history_limit: Annotated[Count, about("How many unused revisions to keep.")] = 20
    naming_strategy: NamingStrategy = NamingStrategy()
    scale_strategy: ScaleStrategy = ScaleStrategy()
    update_strategy: UpdateStrategy = UpdateStrategy()

    @property
    def scales_in_by_id(self) -> bool:
        """Peers and users know such pods by their IDs, and expect the lowest to stay, as in a StatefulSet."""
        return self.sequential or bool(self.volume_claim_templates)

    @property
    def sequential(self) -> bool:
        return self.naming_strategy.pod_naming_suffix_policy == "PersistentSequence"

    @property
    def policy(self) -> Policy:
        policy = self.update_strategy.pod_upgrade_policy
        return "Recreate" if policy == "ReCreate" else policy

    @property
    def by_label(self) -> bool:
        return self.update_strategy.rolling_update.by_label is not None

    @property
    def partition(self) -> int:
        return self.update_strategy.rolling_update.by_partition.partition

    @property
    def judges_rollouts(self) -> bool:
        strategy = self.update_strategy
        return bool(strategy.canary or strategy.progress_deadline_seconds or strategy.rollback_on_failure)

    @property
    def slo_gate(self) -> SloGate | None:
        canary = self.update_strategy.canary
        return canary.slo if canary else None

    @property
    def deletion_delay(self) -> int:
        own = self.scale_strategy.operation_delay_seconds
        return self.update_strategy.operation_delay_seconds if own is None else own

    @property
    def max_surge(self) -> int | None:
        share = self.update_strategy.rolling_update.max_surge
        return None if share is None else share_of(share, self.replicas, round_up=True)

    @property
    def max_unavailable(self) -> int:
        """How many pods an update may make unavailable. Without a surge it is at least 1."""
        share = self.update_strategy.rolling_update.max_unavailable
        if share is None:
            share = 0 if self.max_surge else 1 if self.volume_claim_templates else _MAX_UNAVAILABLE
        return max(share_of(share, self.replicas, round_up=False), 0 if self.max_surge else 1)

    @property
    def max_deleted(self) -> int:
        """How many pods `to-delete` labels may make unavailable. It is 0 only if maxUnavailable says so."""
        explicit = _is_zero(self.update_strategy.rolling_update.max_unavailable)
        return self.max_unavailable if explicit else max(self.max_unavailable, 1)


class InvalidSpec(ValueError):
    """An invalid spec. The message names the field and what is wrong with it."""


@dataclass(frozen=True)
class Checked:
    spec: Spec
    selector: Selector

    @property
    def template_labels(self) -> dict[str, str]:
        labels: dict[str, str] = self.spec.template["metadata"]["labels"]
        return labels

    @property
    def selected_labels(self) -> dict[str, str]:
        """The template's labels that the selector tests. Claims and revisions carry them too."""
        tested = {requirement.key for requirement in self.selector.requirements}
        return {key: value for key, value in self.template_labels.items() if key in tested}


class _Body(View, frozen=True):
    spec: Spec


class _LenientStrategy(View, frozen=True):
    context: str = ""
    persistent_volume_claim_retention_policy: dict[str, Any] | None = None


class _LenientSpec(View, frozen=True):
    replicas: Any = None
    scale_strategy: _LenientStrategy = _LenientStrategy()


class _LenientBody(View, frozen=True):
    spec: _LenientSpec = _LenientSpec()


def _lenient(obj: Object) -> _LenientSpec:
    return obj.view(_LenientBody).spec


def pool_name(obj: Object) -> str:
    """The name of the set's ResourceContext. Works on an invalid spec, so that such a set can be deleted."""
    return obj.derive_from_spec(_lenient).scale_strategy.context or obj.name


def stored_retention(obj: Object) -> dict[str, Any]:
    """The set's retention policy as stored. Works on an invalid spec."""
    return obj.derive_from_spec(_lenient).scale_strategy.persistent_volume_claim_retention_policy or {}


def deleting_fields(obj: Object) -> list[str]:
    """The fields of the set's retention policy that say `Delete`."""
    return [field for field in ("whenScaled", "whenDeleted") if stored_retention(obj).get(field) == "Delete"]


def has_replicas(obj: Object) -> bool:
    return obj.derive_from_spec(_lenient).replicas is not None


class _Metadata(View, frozen=True):
    name: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    finalizers: tuple[str, ...] | None = None


class _Named(View, frozen=True):
    name: str


class _Container(_Named, frozen=True):
    image: str | None = None
    env: tuple[_Named, ...] | None = None
    volume_mounts: tuple[_Named, ...] | None = None


class _PodSpec(View, frozen=True):
    containers: Annotated[tuple[_Container, ...], Meta(min_length=1)]
    init_containers: tuple[_Container, ...] | None = None
    volumes: tuple[_Named, ...] | None = None
    tolerations: tuple[Json, ...] | None = None
    readiness_gates: tuple[Json, ...] | None = None
    affinity: dict[str, Json | None] | None = None


class _PodTemplate(View, frozen=True):
    """The parts of a pod template that we read or merge into. The API server validates the rest."""

    metadata: _Metadata
    spec: _PodSpec


class _Resources(View, frozen=True):
    requests: dict[str, str | int | float]


class _ClaimSpec(View, frozen=True):
    resources: _Resources


class _ClaimTemplate(View, frozen=True):
    metadata: _Metadata
    spec: _ClaimSpec


def checked(obj: Object) -> Checked:
    """The set's validated spec. Raises InvalidSpec.

    Our CRD refuses most of these mistakes too, but the installed CRD may be Kuperator's.
    """
    try:
        spec = obj.view(_Body).spec
        selector = spec.selector.compiled()
    except MalformedObject as error:
        raise InvalidSpec(str(error)) from None
    except InvalidSelector as error:
        raise InvalidSpec(f"spec.selector: {error}") from None
    _check_template(spec, selector)
    _check_claim_templates(spec)
    _check_scaling(spec, obj.name)
    _check_limits(spec)
    return Checked(spec, selector)


def checked_or_none(obj: Object) -> Checked | None:
    try:
        return obj.derive_from_spec(checked)
    except InvalidSpec:
        return None


def _shaped(value: Json, shape: type[Any], path: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidSpec(f"{path}: {error}") from None


def _check_template(spec: Spec, selector: Selector) -> None:
    if not selector.requirements:
        raise InvalidSpec("spec.selector is empty, so it would select every pod")
    labels = _shaped(spec.template, _PodTemplate, "spec.template").metadata.labels or {}
    if not labels or not selector.matches(labels):
        raise InvalidSpec(f"spec.selector ({selector}) does not match spec.template.metadata.labels")
    for label in names.REMOVAL_LABELS:
        if label in labels:
            raise InvalidSpec(f"spec.template.metadata.labels has {label}, which would remove every new pod")


def _check_claim_templates(spec: Spec) -> None:
    seen = set()
    for index, template in enumerate(spec.volume_claim_templates):
        path = f"spec.volumeClaimTemplates[{index}]"
        claim = _shaped(template, _ClaimTemplate, path)
        if not claim.metadata.name or claim.metadata.name in seen:
            raise InvalidSpec(f"{path} needs a metadata.name of its own")
        seen.add(claim.metadata.name)
        try:
            parse_quantity(claim.spec.resources.requests.get("storage", ""))
        except QuantityError as error:
            raise InvalidSpec(f"{path}.spec.resources.requests.storage: {error}") from None


def _check_scaling(spec: Spec, name: str) -> None:
    if len(name) > LONG_NAME and spec.replicas > MAX_REPLICAS_WITH_LONG_NAME:
        raise InvalidSpec(
            f"spec.replicas may be at most {MAX_REPLICAS_WITH_LONG_NAME} "
            f"when the name has more than {LONG_NAME} characters"
        )
    strategy = spec.scale_strategy
    lists = {
        "podToDelete": strategy.pod_to_delete,
        "podToExclude": strategy.pod_to_exclude,
        "podToInclude": strategy.pod_to_include,
    }
    for first, second in combinations(lists, 2):
        if both := set(lists[first]) & set(lists[second]):
            raise InvalidSpec(f"spec.scaleStrategy names {min(both)!r} in both {first} and {second}")
    if spec.sequential and (strategy.pod_to_exclude or strategy.pod_to_include):
        raise InvalidSpec("podToExclude and podToInclude cannot be used with PersistentSequence names")


def _check_limits(spec: Spec) -> None:
    rolling = spec.update_strategy.rolling_update
    if spec.by_label and spec.update_strategy.canary:
        raise InvalidSpec("canary and byLabel cannot be used together, since each chooses the pods to update")
    no_surge, no_loss = (_is_zero(share) for share in (rolling.max_surge, rolling.max_unavailable))
    if spec.policy == "Replace":
        if no_surge:
            raise InvalidSpec("maxSurge cannot be 0 under Replace, which starts the new pod first")
    elif no_loss and (no_surge or rolling.max_surge is None):
        raise InvalidSpec("maxUnavailable can be 0 only with a maxSurge above 0")


def _is_zero(share: int | str | None) -> bool:
    return share is not None and share_of(share, 100, round_up=True) == 0
