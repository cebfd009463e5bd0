"""Which revision of which PodDecoration each pod should have."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.decoration_spec import checked_decoration
from controller.collaset.api.pods import Decorations, Pod
from controller.collaset.api.spec import InvalidSpec
from controller.collaset.state.ordering import NO_POD, Rank, least_valuable
from controller.runtime.conditions import SYNCED, find_condition, stored_status
from informers import Object, Selector, View

#: The reason in a set's Synced condition when it refuses a decoration.
REFUSED_BY_SET = "DecorationRefused"
#: The reason in a decoration's Synced condition when it has a misspelt field.
UNKNOWN_FIELD = "UnknownField"


class _Status(View, frozen=True):
    observed_generation: int = 0
    current_revision: str = ""
    updated_revision: str = ""


class _Body(View, frozen=True):
    status: _Status = _Status()


@dataclass(frozen=True)
class Decoration:
    name: str
    uid: str
    current: str
    updated: str
    #: Whether `updated` is the revision of its present spec.
    observed: bool
    #: An invalid decoration changes nothing: pods keep the revision that they have.
    valid: bool = True
    selector: Selector | None = None
    rollout: Selector | None = None
    partition: int = 0
    #: What is invalid or misspelt in its present spec, which then gets no revision: `updated` is an earlier one.
    problem: str = ""

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.selector is not None and self.selector.matches(labels)


def decoration_of(obj: Object) -> Decoration:
    status = obj.view(_Body).status
    known = (obj.name, obj.uid, status.current_revision, status.updated_revision)
    if obj.deleting:
        return Decoration(*known, observed=True)
    try:
        spec = obj.derive(checked_decoration)
    except InvalidSpec as error:
        return Decoration(*known, observed=True, valid=False, problem=str(error))
    rolling = spec.update_strategy.rolling_update
    return Decoration(
        *known,
        observed=status.observed_generation >= obj.generation,
        selector=None if spec.selector is None else spec.selector.compiled(),
        rollout=None if rolling.selector is None else rolling.selector.compiled(),
        partition=rolling.partition if rolling.selector is None else 0,
        problem=_misspelt(obj),
    )


def _misspelt(obj: Object) -> str:
    synced = find_condition(stored_status(obj), SYNCED) or {}
    is_current = synced.get("observedGeneration") == obj.generation
    return str(synced.get("message", "")) if is_current and synced.get("reason") == UNKNOWN_FIELD else ""


@dataclass(frozen=True)
class RolloutSlot:
    """An instance ID's place in a decoration's rollout across all sets. It lasts while the ID has no pod."""

    set_name: str
    id: int
    labels: Mapping[str, str]
    #: The decorations recorded for the ID. During an update they are ahead of the pod's.
    decorations: Decorations
    pod: Pod | None
    set_is_updated: bool


class Decorator:
    """Picks the decoration revisions for one set's pods. Calls `rollout_slots` only for a partition."""

    def __init__(
        self,
        set_name: str,
        decorations: Sequence[Decoration],
        rollout_slots: Callable[[], Sequence[RolloutSlot]],
    ) -> None:
        self.decorations = {decoration.name: decoration for decoration in decorations}
        partitioned = [decoration for decoration in decorations if decoration.partition]
        everyone = rollout_slots() if partitioned else ()
        self._chosen = {
            decoration.name: {slot.id for slot in _chosen(decoration, everyone) if slot.set_name == set_name}
            for decoration in partitioned
        }

    def wanted(self, instance_id: int, labels: Mapping[str, str], had: Decorations) -> Decorations:
        if not self.decorations:
            return ()
        kept = dict(had)
        wanted = (
            (name, self._revision(decoration, instance_id, labels, kept.get(name, "")))
            for name, decoration in self.decorations.items()
        )
        return tuple(sorted(pair for pair in wanted if pair[1]))

    def _revision(self, decoration: Decoration, instance_id: int, labels: Mapping[str, str], had: str) -> str:
        if not decoration.valid:
            return had
        if not decoration.selects(labels):
            return ""
        if decoration.rollout is not None:
            in_scope = decoration.rollout.matches(labels)
        else:
            in_scope = not decoration.partition or instance_id in self._chosen[decoration.name]
        return (decoration.updated or had) if in_scope else had or decoration.current


def _chosen(decoration: Decoration, rollout_slots: Iterable[RolloutSlot]) -> list[RolloutSlot]:
    def rank(slot: RolloutSlot) -> tuple[Rank, int, str]:
        has = dict(slot.decorations).get(decoration.name, "")
        pod = slot.pod
        order = (
            has != decoration.updated,
            pod is None or pod.undergoing != ops.UPDATE,
            not slot.set_is_updated,
            -by_name[has],
            pod is not None and pod.available,
            *(NO_POD if pod is None else least_valuable(pod)),
        )
        return order, slot.id, slot.set_name

    selected = [slot for slot in rollout_slots if decoration.selects(slot.labels)]
    revisions = sorted({dict(slot.decorations).get(decoration.name, "") for slot in selected})
    by_name = {revision: index for index, revision in enumerate(revisions)}
    return sorted(selected, key=rank)[: max(len(selected) - decoration.partition, 0)]
