"""Updating: the next step for each outdated pod, within the set's limits."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.decide import replacing, template_checks, update_window
from controller.collaset.decide.claims import claim_changes, claim_deletion
from controller.collaset.decide.pod import delegation, in_place, lifecycle, resizing, transition_rules
from controller.collaset.decide.rollout import Change, Rollout
from controller.collaset.decide.scaling import needing_pods, next_ids, versions_for_deletions
from controller.collaset.decide.update_order import in_order, is_held, unheld_first
from controller.collaset.state.claims import Claim, amendment
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.set_state import Instance, SetState

# With no traffic controller to wait for, a drain ends well before this unless its writes fail.
_STALLED_AFTER = lifecycle.UNREADY_WAIT + 5.0


@dataclass(frozen=True)
class UpdateRestrictions:
    """The API server's refusals that restrict an update."""

    refused_versions: Collection[Version] = ()
    #: IDs whose claims could not be grown or made, or whose pods the API server does not let us change.
    held: Collection[int] = ()
    #: A quota has no room for one more pod, so a deleted pod might not come back.
    quota_is_full: bool = False


@dataclass
class UpdateActions:
    #: Pool edits, to store before any pod is touched.
    entries: Edits = field(default_factory=dict)
    relabel: list[Change] = field(default_factory=list)
    #: Resizes that need no drain, to send or to complete.
    resize: list[Change] = field(default_factory=list)
    replace: list[Change] = field(default_factory=list)
    begin: list[Change] = field(default_factory=list)
    apply: list[Change] = field(default_factory=list)
    finish: list[Pod] = field(default_factory=list)
    cancel: list[Pod] = field(default_factory=list)
    #: Pods whose delegated update is no longer the one that is wanted.
    take_over: list[Pod] = field(default_factory=list)
    #: Pods whose replacement is cancelled, because it did not get the new image.
    call_off: list[Pod] = field(default_factory=list)
    #: A drain that makes no progress, to cancel if a dry run shows why. One is enough, as all may only be slow.
    stalled: list[Change] = field(default_factory=list)
    wake_in: float | None = None

    def wake_within(self, seconds: float) -> None:
        self.wake_in = min(seconds, self.wake_in or seconds)


def ending(pod: Pod) -> str:
    """How to end an update with nothing left to apply: "finish", "cancel", or "" while the pod restarts."""
    if not in_place.in_flight(pod) or pod.drained_at(ops.SET_ID) is None:
        return "cancel"
    return "" if in_place.awaited(pod) else "finish"


def claim_amendments(rollout: Rollout) -> Iterator[tuple[Instance, Claim, Json]]:
    """Claims to grow or relabel, so that they serve the version which their pod has or is about to get."""
    state = rollout.state
    for instance in rollout.staying if state.claims and not state.spec.paused else ():
        change = rollout.changes.get(instance.id)
        if instance.pod is None or (change and (change.blocked or change.method == "replace")):
            continue
        revision = state.history.revisions.get((change.target if change else instance.version).revision)
        if revision is None:
            continue
        mounts = state.mounted(instance.pod)
        if change:
            mount_change = claim_changes.of_pod(state, instance, instance.pod, revision.name)
            leaving = [left.claim for left in mount_change.left]
            mounts = {name: claim for name, claim in mounts.items() if claim not in leaving}
        for name, claim in mounts.items():
            template = revision.content.claim_templates.get(name)
            if template and not claim.terminating and (patch := amendment(claim, template)):
                yield instance, claim, patch


def placeholder_targets(rollout: Rollout) -> Iterator[tuple[Instance, Version]]:
    """New versions for IDs whose pod was deleted for an update, or cannot be made as it was."""
    state = rollout.state
    empty = [instance for instance in rollout.staying if instance.pod is None and not instance.entry.fresh]
    unfilled = {instance.id for instance in needing_pods(rollout)} if empty else set()
    for instance in empty:
        if instance.removed or not (
            instance.entry.recreating or instance.entry.failures or instance.id in unfilled
        ):
            continue
        target = rollout.target(instance)
        if instance.may_go_back and target.revision != state.history.updated:
            # Its target revision has been abandoned before any pod of this ID ran it.
            target = target._replace(revision=state.history.current)
        if target != instance.version and not claim_changes.obstacle(state, instance, target.revision):
            yield instance, target


def targets_to_dry_run(rollout: Rollout) -> set[Version]:
    """The versions to dry-run. Held ones are included, so that nobody consents to a version that is refused."""
    state = rollout.state
    updated = Version(state.history.updated)
    changes = [change for change in rollout.changes.values() if change.method != "refuse"]
    # An unknown field changes no pod, so nothing else would reveal it.
    if state.history.revisions[updated.revision].strict and template_checks.unknown_field(state, updated):
        return {updated, *(change.target for change in changes)}
    return {change.target for change in changes if change.method != "relabel" or change.cause}


def targets_in_play(rollout: Rollout) -> set[Version]:
    """The versions that pods are updated to, and those of the IDs that wait for a pod."""
    return (
        targets_to_dry_run(rollout) | {target for _, target in placeholder_targets(rollout)} | unborn(rollout)
    )


def unborn(rollout: Rollout) -> set[Version]:
    """The versions of the IDs whose pod was deleted for an update, and whose next pod could not be made."""
    return {instance.entry.version for instance in _without_successor(rollout)}


def _without_successor(rollout: Rollout) -> list[Instance]:
    state = rollout.state
    if not any(instance.pod is None and instance.entry.recreating for instance in rollout.staying):
        return []
    waiting = (instance for instance in needing_pods(rollout) if instance.entry.recreating)
    return [instance for instance in waiting if state.recipe(instance.entry.version)]


def fallbacks(rollout: Rollout, refused: Collection[Version]) -> dict[int, Entry]:
    """Entries that return IDs to the revision which their deleted pods had, where the new one is refused.

    That revision is certain only if no other came between the two, and safe only with the same claim templates.
    """
    state, entries = rollout.state, {}
    history = state.history.revisions
    for instance in _without_successor(rollout) if refused else ():
        version = instance.entry.version
        old, new = history[state.history.current], history[version.revision]
        earlier = max((other.number for other in history.values() if other.number < new.number), default=None)
        same_claims = old.content.claim_templates == new.content.claim_templates
        if version in refused and old.number == earlier and same_claims and instance.may_go_back:
            previous = state.buildable(version._replace(revision=old.name))
            entries[instance.id] = replace(instance.entry, version=previous, recreating=False)
    return entries


def consent_needed(rollout: Rollout) -> str:
    """The message that asks for consent if the update is held, or ""."""
    for change in (change for change in rollout.changes.values() if change.method == "hold"):
        if left := claim_changes.obstacle(rollout.state, change.instance, change.target.revision):
            return f"the update is held: {claim_changes.request_for_consent(rollout.state, left)}"
    return ""


def lack_of_room(rollout: Rollout, over_quota: Mapping[Version, str]) -> str:
    """The message for an update that needs a surge pod which a quota refuses, or ""."""
    state = rollout.state
    if state.spec.max_unavailable or not over_quota:
        return ""
    needed = any(change.drains and change.pod.serving for change in rollout.changes.values())
    if not needed or any(instance.entry.surge for instance in state.instances.values()):
        return ""
    answer = next(iter(over_quota.values()))
    return f"a quota has no room for a surge pod, and maxUnavailable is 0; raise one of the two: {answer}"


def update_actions(rollout: Rollout, restrictions: UpdateRestrictions) -> UpdateActions:
    state = rollout.state
    actions = UpdateActions(call_off=[origin.pod for origin, _ in rollout.undone_replacements if origin.pod])
    changes = {
        instance_id: change
        for instance_id, change in rollout.changes.items()
        if not state.spec.paused
        and not (change.blocked or change.uncompared)
        and change.target not in restrictions.refused_versions
        and instance_id not in restrictions.held
    }
    waiting = []
    for instance in state.instances.values():
        if instance.pod is None or instance.pod.undergoing == ops.SCALE_IN:
            continue
        change = changes.get(instance.id)
        _record(actions, rollout, instance, None)
        busy = instance.pod.undergoing == ops.UPDATE and _continue_update(
            actions, rollout, instance.pod, change
        )
        if change and change.resize and (due := resizing.given_up_at(change.pod)) and due > state.now:
            actions.wake_within(due - state.now)
        if change and not busy:
            waiting.append(change)
    if waiting:
        _start(actions, rollout, waiting, restrictions)
    if state.spec.max_surge and not (state.spec.paused or restrictions.quota_is_full):
        _surge(actions, rollout, waiting)
    for instance, target in () if state.spec.paused else placeholder_targets(rollout):
        if target not in restrictions.refused_versions:
            recreating = instance.entry.recreating or _moves(instance, target)
            actions.entries[instance.id] = replace(instance.entry, version=target, recreating=recreating)
    actions.entries = update_window.edits(rollout, changes, actions.begin, actions.entries)
    return actions


def _record(actions: UpdateActions, rollout: Rollout, instance: Instance, change: Change | None) -> None:
    """Records the version of the ID's next pod: that of its present pod, until its update is let through."""
    entry, version = instance.entry, change.target if change else instance.version
    keeps = not change and version != entry.version
    if keeps and (instance.origin_id is not None or rollout.state.recipe(version) is None):
        version = entry.version
    # `recreating` keeps an ID in the set's rollout while it has no pod. A decoration's change must not.
    recreating = change is not None and change.method == "recreate" and _moves(instance, version)
    if entry.version != version or entry.recreating != recreating or entry.fresh or entry.ahead:
        mounted = entry.mounted
        if len(instance.claims) > 1 and instance.pod is not None:
            mount_change = claim_changes.of_pod(rollout.state, instance, instance.pod, version.revision)
            mounted = instance.to_remember(mount_change.mounts.values())
        actions.entries[instance.id] = replace(
            entry, version=version, recreating=recreating, fresh=False, ahead=False, mounted=mounted
        )
    else:
        actions.entries.pop(instance.id, None)


def _moves(instance: Instance, target: Version) -> bool:
    return target.revision != instance.version.revision


def may_delegate(state: SetState, change: Change) -> bool:
    """Whether one patch makes the whole change, and the pool has its version already."""
    # A pod that waits at a rule's check has its old version in the pool.
    is_plain = change.method == "in-place" and update_window.is_plain(state, change) and not state.rule_sets
    wanted = Version(state.history.updated, change.pod.version.decorations)
    return is_plain and change.target == wanted == state.entries[change.instance.id].version


def _is_delegated_wrongly(state: SetState, change: Change) -> bool:
    given = delegation.of(change.pod)
    return given is not None and not (
        given.revision == change.target.revision and may_delegate(state, change)
    )


def _continue_update(actions: UpdateActions, rollout: Rollout, pod: Pod, change: Change | None) -> bool:
    """Adds the next step for a pod that is being updated. False if it may be relabelled or replaced."""
    state = rollout.state
    drained, delay = pod.drained_at(ops.SET_ID), state.spec.update_strategy.operation_delay_seconds
    delegated = delegation.time_left(pod, delay, state.now)
    if change and (drained is None or delegated) and _is_delegated_wrongly(state, change):
        actions.take_over.append(pod)
        return True
    if change is None or not change.drains:
        step = ending(pod)
        if step == "finish" and (left := delegated or in_place.in_doubt_until(pod) - state.now) > 0:
            actions.wake_within(left)
        elif step:
            (actions.finish if step == "finish" else actions.cancel).append(pod)
        return bool(step)
    if drained is not None or ops.PRE_CHECKED in pod.operations[ops.SET_ID]:
        _record(actions, rollout, change.instance, change)
    if drained is not None:
        if (left := delegated or drained + delay - state.now) > 0:
            actions.wake_within(left)
        else:
            actions.apply.append(change)
    elif (began := pod.operations[ops.SET_ID].get(ops.PREPARING)) and not pod.traffic_finalizers:
        if (left := ops.time_of(began) + _STALLED_AFTER - state.now) > 0:
            actions.wake_within(left)
        elif not actions.stalled:
            actions.stalled.append(change)
    return True


def _start(
    actions: UpdateActions, rollout: Rollout, waiting: list[Change], restrictions: UpdateRestrictions
) -> None:
    state = rollout.state
    actions.relabel = [change for change in waiting if change.method == "relabel"]
    actions.resize = _resizes(rollout, [change for change in waiting if change.method == "resize"])
    if replacements := [change for change in waiting if change.method == "replace"]:
        room = replacing.room_to_surge(state)
        if room is not None:
            room = max(room - len(replacing.awaiting_replacement(rollout)), 0)
        actions.replace = in_order(rollout, replacements)[:room] if room != 0 else []
    draining = [change for change in waiting if change.drains]
    free = _out_of_service(rollout, [change for change in draining if not change.pod.serving])
    serving = [change for change in draining if change.pod.serving]
    spare = rollout.spare_pods(state.spec.max_unavailable) if serving else 0
    actions.begin = free + (unheld_first(rollout, serving)[:spare] if spare > 0 else [])
    if state.rule_sets:
        actions.cancel += _held_to_cancel(rollout, serving, spare)
    if restrictions.quota_is_full and any(change.method == "recreate" for change in actions.begin):
        busy = any(
            instance.pod.undergoing if instance.pod else not instance.entry.fresh
            for instance in rollout.staying
        )
        actions.begin = [] if busy else actions.begin[:1]
    # With rules, a pod may wait long at its check, and should come back as it was if it is deleted there.
    for change in () if state.rule_sets else actions.begin:
        _record(actions, rollout, change.instance, change)


def _resizes(rollout: Rollout, waiting: list[Change]) -> list[Change]:
    """The resizes to send or complete now. Too little memory kills a pod, so they keep to `maxUnavailable` too."""
    if not waiting:
        return []
    due = [
        change
        for change in waiting
        if change.pod.sizes and change.resize
        if resizing.is_done(change.pod, change.resize) or not resizing.is_sent(change.pod, change.resize)
    ]
    new = [change for change in waiting if not change.pod.sizes]
    begun = sum(change.pod.serving and bool(change.pod.sizes) for change in rollout.changes.values())
    spare = rollout.spare_pods(max(rollout.state.spec.max_unavailable, 1)) - begun
    serving = in_order(rollout, [change for change in new if change.pod.serving])[: max(spare, 0)]
    return due + _out_of_service(rollout, [change for change in new if not change.pod.serving]) + serving


def _held_to_cancel(rollout: Rollout, serving: list[Change], spare: int) -> list[Pod]:
    """The held pods whose update is cancelled, so that pods which the rule lets through can take their turn."""
    state = rollout.state
    short = sum(not is_held(state, change.pod) for change in serving) - max(spare, 0)
    waiting = (change.pod for change in rollout.changes.values() if change.pod.undergoing == ops.UPDATE)
    held = [
        pod
        for pod in waiting
        if pod.available and transition_rules.stage_of(pod) == "PreCheck" and is_held(state, pod)
    ]
    return held[: max(short, 0)]


def _surge(actions: UpdateActions, rollout: Rollout, waiting: list[Change]) -> None:
    """Adds surge pods for the serving pods that `maxUnavailable` would not let go otherwise."""
    state = rollout.state
    versions = [change.target for change in waiting if change.drains and change.pod.serving]
    versions += versions_for_deletions(rollout)
    if not versions:
        return
    spare = max(rollout.spare_pods(state.spec.max_unavailable), 0)
    wanted = min(len(versions) - spare - _pending_surge(rollout), replacing.room_to_surge(state) or 0)
    for version, instance_id in zip(versions[: max(wanted, 0)], surge_ids(state), strict=False):
        actions.entries[instance_id] = Entry(instance_id, version, fresh=True, surge=True)


def surge_ids(state: SetState) -> Iterator[int]:
    """The IDs for surge pods. IDs with retained claims qualify only if a scale-in would keep those claims."""
    return next_ids(state) if claim_deletion.outlive_ids(state) else state.unused_ids()


def _out_of_service(rollout: Rollout, changes: list[Change]) -> list[Change]:
    """Which of these non-serving pods may begin their update. Updating them costs no availability.

    A healthy one on the current revision may only be starting, so it waits while `maxUnavailable` updated
    pods have yet to serve. Otherwise a stalled rollout would take each pod that is ever restarted.
    If the whole set is down before the update begins, all may start: they may need each other to get ready.
    """
    state = rollout.state
    limit, history = state.spec.max_unavailable, state.history
    if not changes:
        return changes
    broken: list[Change] = []
    starting: list[Change] = []
    for change in in_order(rollout, changes):
        settled = change.pod.version.revision == history.current
        # An available pod is here only because of another operator's labels, and still gets traffic.
        sound = change.pod.available or (settled and not change.pod.trouble)
        (starting if sound else broken).append(change)
    unstable = _pending_surge(rollout) + sum(
        instance.entry.recreating
        if instance.pod is None
        else bool(instance.pod.undergoing)
        or (
            not state.is_stable(instance.pod)
            and instance.id not in rollout.changes
            and rollout.in_scope(instance)
        )
        for instance in rollout.staying
    )
    if (
        not (unstable or state.left_out.count)
        and not any(pod.available for pod in state.pods)
        and all(pod.version.revision == history.current for pod in state.pods)
    ):
        return changes
    return broken + starting[: max(max(limit, 1) - unstable, 0)]


def _pending_surge(rollout: Rollout) -> int:
    return sum(
        instance.entry.surge
        and not instance.removed
        and not (instance.pod and rollout.state.is_stable(instance.pod))
        for instance in rollout.state.instances.values()
    )
