"""Scaling: which IDs to allocate, which pods to create, and which to remove."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod, Version
from controller.collaset.decide.claims import claim_changes, claim_deletion, displacement
from controller.collaset.decide.claims.displacement import Displaced
from controller.collaset.decide.rollout import Rollout
from controller.collaset.state.claims import Claim
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates.revisions import ClaimTemplate


def next_ids(state: SetState) -> Iterator[int]:
    """The free IDs, lowest first. Those with retained claims lead, so that their data is used again."""
    in_use = state.ids_in_use
    retained = sorted(unused for unused in state.claims_by_id.keys() - in_use if unused is not None)
    return chain(retained, state.unused_ids())


def allocated(state: SetState) -> Edits:
    """Entries for the IDs that the set lacks, and the right version for every ID that has had no pod yet."""
    missing = 0 if state.spec.paused else state.spec.replicas - state.size
    new_ids: list[int] = []
    if missing > 0:
        leaving = [
            instance
            for instance in state.instances.values()
            if instance.removed and not instance.entry.discarded
        ]
        reusable = [instance.id for instance in leaving if not claim_deletion.with_id(state, instance)]
        new_ids = reusable[:missing]
        # Sequential names wait for an ID that is still being cleared, so as to leave no gap.
        reserved = len(leaving) if state.spec.sequential else len(new_ids)
        new_ids += islice(next_ids(state), max(missing - reserved, 0))
    never_used = [instance.id for instance in state.counted if instance.entry.fresh and instance.pod is None]
    if not new_ids and not never_used:
        return {}
    versions = _first_versions(state, sorted({*new_ids, *never_used}, reverse=True))
    return {instance_id: Entry(instance_id, version, fresh=True) for instance_id, version in versions}


def _first_versions(state: SetState, ids: list[int]) -> Iterator[tuple[int, Version]]:
    spec, history = state.spec, state.history
    quota = 0 if spec.by_label else len(ids)
    if spec.partition and not spec.by_label:
        others = (
            instance for instance in state.counted if instance.pod is not None or not instance.entry.fresh
        )
        heading = (state.replacement_of(instance) or instance for instance in others)
        quota = spec.replicas - spec.partition
        quota -= sum(instance.next_version.revision == history.updated for instance in heading)
    # While the update waits for consent, new pods get the old claim templates, so that undoing it is free.
    if displacement.awaits_pods(state) or any(
        (instance.pod and claim_changes.obstacle(state, instance, history.updated))
        or (not instance.entry.fresh and claim_changes.held_volume(state, instance, history.updated))
        for instance in state.counted
    ):
        quota = 0
    for position, instance_id in enumerate(ids):
        revision = history.updated if position < quota else history.current
        decorations = state.decorator.wanted(instance_id, state.labels_on(revision, instance_id), ())
        yield instance_id, state.buildable(Version(revision, decorations))


def needing_pods(rollout: Rollout) -> list[Instance]:
    """The instances to create a pod for now. Those that have lost a pod come before new ones."""
    state = rollout.state
    leaving = {instance.id for instance in (*to_scale_in(rollout), *rollout.surplus)}
    found = [
        instance
        for instance in state.instances.values()
        if instance.pod is None
        and not instance.removed
        and instance.id not in leaving
        and instance.replacement_id is None
        and not (state.spec.paused and instance.entry.fresh and instance.origin_id is None)
        and not why_pod_waits(state, instance)
    ]
    return sorted(found, key=lambda instance: (instance.entry.fresh, instance.id))


def why_pod_waits(state: SetState, instance: Instance) -> str:
    """Why an ID without a pod cannot get one yet, or ""."""
    for other in instance.others:
        # A claim that the template names is shared on purpose, unless the set has only one pod.
        has_claims = state.mounted(other) or (other.claims and state.spec.replicas == 1)
        if not other.terminating or state.spec.sequential or (has_claims and not other.finished):
            return f"its last pod, {other.name}, has not gone yet"
    if claim := _claim_being_deleted(state, instance):
        held = f", held by finalizer {', '.join(claim.finalizers)}" if claim.finalizers else ""
        return f"its claim {claim.name} is being deleted{held}"
    former = claim_changes.former_claims(state, instance, instance.entry.version.revision)
    for claim in former:
        if claim.id not in (None, instance.id) or claim.name in state.mounted_names:
            return f"another instance ID still has claim {claim.name}"
    if instance.claims or state.spec.volume_claim_templates:
        return state.outside.claim_conflict(instance.id, [*instance.claims, *former])
    return ""


def _claim_being_deleted(state: SetState, instance: Instance) -> Claim | None:
    """A claim that must go before its successor is made. The successor's name depends on which claims exist."""
    needed = state.content(instance.entry.version.revision).claim_templates
    staying = {claim.template(state.name) for claim in instance.claims if not claim.terminating}
    lost = (claim for claim in instance.claims if claim.template(state.name) in needed.keys() - staying)
    return next(lost, None)


def unselected_labels(state: SetState, labels: Mapping[str, str]) -> list[str]:
    """The keys for which the set's selector misses these labels."""
    return [term.key for term in state.checked.selector.requirements if not term.matches(labels)]


def lacking_consent(state: SetState, instance: Instance) -> claim_changes.LeftClaim | Displaced | None:
    """A retained claim that the pod of a reused ID would start without, unless the user has consented."""
    revision = state.buildable(instance.entry.version).revision
    return claim_changes.obstacle(state, instance, revision) if instance.entry.fresh else None


def claims_for(
    state: SetState, instance: Instance, version: Version
) -> list[tuple[ClaimTemplate, Claim | None]]:
    """Each claim template with the claim that the ID's next pod mounts, or None if one must be created."""
    entry, mount_change = instance.entry, claim_changes.of_empty(state, instance, version.revision)
    # A pod gets its old claim back even if that does not fit, unless the user has consented to another.
    kept = [
        claim
        for claim, _, needs_consent in (() if entry.fresh else mount_change.left)
        if (needs_consent and not claim.given_up_for) or not (entry.recreating or claim.given_up_for)
    ]
    found = []
    for name, template in state.history.revisions[version.revision].content.claim_templates.items():
        own = (claim for claim in kept if claim.template(state.name) == name)
        last = max(own, key=lambda claim: (claim.name in entry.mounted, claim.created), default=None)
        found.append((template, mount_change.mounts[name] or last))
    return found


def passed_over(state: SetState, instance: Instance) -> list[str]:
    """Warnings for an ID that starts on empty claims, although ownerless ones of this set have that ID."""
    if instance.claims or not state.spec.volume_claim_templates:
        return []
    return [
        f"instance ID {instance.id} gets an empty claim, not the ownerless {name}; "
        f"a set takes that in only without the label {names.ORPHANED}"
        for name in state.outside.passed_over(instance.id)
    ]


def versions_for_deletions(rollout: Rollout) -> list[Version]:
    """The versions of the surge pods that `to-delete` labels wait for, if `maxUnavailable` is 0."""
    state = rollout.state
    queue = () if state.spec.max_deleted else rollout.queued_for_deletion
    return [state.buildable(pod.version) for _, pod in queue]


def due_for_draining(rollout: Rollout, *, without: Collection[str]) -> list[Pod]:
    """The pods labelled `to-delete` whose drain may begin now, within the same limit as updates.

    The pods named in `without` give their turn to others.
    """
    state, queue = rollout.state, rollout.queued_for_deletion
    queued = {*without, *(pod.name for _, pod in queue)}
    # Replaced, duplicate and surplus pods do not count towards `replicas`, so they need not wait.
    uncounted = [pod for pod in state.pods if pod.awaits_deletion and pod.name not in queued]
    if not queue:
        return uncounted
    # Updates count the queued pods as gone already, so the two never spend the same budget.
    spare = rollout.spare_pods(state.spec.max_deleted) + len(queue)
    return uncounted + [pod for _, pod in queue if pod.name not in without][: max(spare, 0)]


def to_scale_in(rollout: Rollout) -> list[Instance]:
    """The instances to scale in now. Surplus ones that are being excluded or replaced leave that way instead."""
    state = rollout.state
    found = []
    for instance in rollout.surplus:
        new = state.replacement_of(instance)
        halves = [instance, new] if new else [instance]
        waits = instance.entry.discarded or any(
            state.asked_to_exclude(half.pod) or state.named_for_deletion(half.pod) for half in halves
        )
        if not waits or (state.named_for_deletion(instance.pod) and not instance.entry.discarded):
            found += halves
    return found + _unneeded_surge(rollout)


def _unneeded_surge(rollout: Rollout) -> list[Instance]:
    state = rollout.state
    surge = [
        instance for instance in state.instances.values() if instance.entry.surge and not instance.removed
    ]
    if not surge or state.spec.paused:
        return []
    idle = [instance for instance in surge if instance.pod is None or not instance.pod.serving]
    targets = {change.target for change in rollout.changes.values() if change.drains}
    targets.update(versions_for_deletions(rollout))
    if targets:
        leaving = [instance for instance in idle if instance.pod and instance.pod.undergoing == ops.SCALE_IN]
        return [instance for instance in idle if instance.version not in targets or instance in leaving]
    spare = rollout.spare_pods(state.spec.max_unavailable)
    serving = [instance for instance in surge if instance not in idle]
    return idle + serving[: max(spare, 0)]


@dataclass
class ScaleInActions:
    #: Pool edits, to store before any pod is deleted.
    entries: Edits = field(default_factory=dict)
    begin: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    #: Pods whose scale-in has begun but is no longer wanted.
    cancel: list[Pod] = field(default_factory=list)
    #: Pods named in `podToDelete` while `replicas` stays the same. They are deleted and created again.
    restart: list[Pod] = field(default_factory=list)
    #: Pods that have the record of a failed deletion, and are no longer to be deleted.
    forget: list[Pod] = field(default_factory=list)
    wake_in: float | None = None


def scale_in_actions(rollout: Rollout) -> ScaleInActions:
    state = rollout.state
    actions = ScaleInActions()
    going = {instance.id for instance in to_scale_in(rollout)}
    for instance in state.instances.values():
        pod = instance.pod
        if instance.id in going:
            _next_scale_in_step(state, instance, actions)
        elif pod is not None:
            if instance.entry.scaling_in:
                actions.entries[instance.id] = replace(instance.entry, scaling_in=False)
            if pod.undergoing == ops.SCALE_IN:
                actions.cancel.append(pod)
            elif _restarts(state, instance, pod):
                actions.restart.append(pod)
            elif names.FAILED_DELETION in pod.annotations and not pod.to_delete:
                actions.forget.append(pod)
    return actions


def _next_scale_in_step(state: SetState, instance: Instance, actions: ScaleInActions) -> None:
    pod = instance.pod
    if pod is not None:
        drained = pod.drained_at(ops.SET_ID)
        if pod.undergoing != ops.SCALE_IN:
            actions.begin.append(pod)
            return
        if drained is None:
            return
        if (left := drained + state.spec.deletion_delay - state.now) > 0:
            actions.wake_in = min(left, actions.wake_in or left)
            return
        actions.delete.append(pod)
    actions.entries[instance.id] = replace(instance.entry, scaling_in=True)


def _restarts(state: SetState, instance: Instance, pod: Pod) -> bool:
    if not state.named_for_deletion(pod) or pod.to_delete or state.spec.paused:
        return False
    # The new half of a pair waits for the replacement to end, unless its origin is named too.
    return instance.origin_id is None or state.named_for_deletion(state.instances[instance.origin_id].pod)
