"""Updating: the next step for each outdated pod, within the set's limits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.decide import (
    claim_changes,
    claim_deletion,
    in_place,
    replacing,
    template_checks,
    transition_rules,
)
from controller.collaset.decide.rollout import Change, Rollout
from controller.collaset.decide.scaling import next_ids, vacancies, versions_for_deletions
from controller.collaset.state.claims import Claim, amendment
from controller.collaset.state.id_pool import Edits, Entry, free_ids
from controller.collaset.state.set_state import Member, World


@dataclass(frozen=True)
class Restraints:
    """What the API server has said against the update."""

    refused_versions: Collection[Version] = ()
    #: IDs whose claims could not be grown or made.
    held: Collection[int] = ()
    #: A quota has no room for one more pod, so a deleted pod might not come back.
    quota_is_full: bool = False


@dataclass
class Update:
    #: To store before any pod is touched.
    entries: Edits = field(default_factory=dict)
    relabel: list[Change] = field(default_factory=list)
    replace: list[Change] = field(default_factory=list)
    begin: list[Change] = field(default_factory=list)
    apply: list[Change] = field(default_factory=list)
    finish: list[Pod] = field(default_factory=list)
    cancel: list[Pod] = field(default_factory=list)
    wake_in: float | None = None


def ending(pod: Pod) -> str:
    """For a pod whose update has nothing more to apply: "finish", "cancel", or nothing while it restarts."""
    if not in_place.in_flight(pod) or pod.drained_at(ops.SET_ID) is None:
        return "cancel"
    return "" if in_place.awaited(pod) else "finish"


def claim_amendments(rollout: Rollout) -> Iterator[tuple[Member, Claim, Json]]:
    """Claims to grow or relabel, so that they serve the version which their pod has or is about to get."""
    world = rollout.world
    for member in rollout.staying if world.claims and not world.spec.paused else ():
        change = rollout.changes.get(member.id)
        if member.pod is None or (change and (change.blocked or change.method == "replace")):
            continue
        revision = world.history.revisions.get((change.target if change else member.version).revision)
        if revision is None:
            continue
        mounts = world.mounted(member.pod)
        if change:
            leaving = [
                each.claim for each in claim_changes.of_pod(world, member, member.pod, revision.name).left
            ]
            mounts = {name: claim for name, claim in mounts.items() if claim not in leaving}
        for name, claim in mounts.items():
            template = revision.content.claim_templates.get(name)
            if template and not claim.terminating and (patch := amendment(claim, template)):
                yield member, claim, patch


def placeholder_targets(rollout: Rollout) -> Iterator[tuple[Member, Version]]:
    """New versions for IDs whose pod was deleted for an update, or cannot be made as it was."""
    world = rollout.world
    empty = [member for member in rollout.staying if member.pod is None and not member.entry.fresh]
    unfilled = {member.id for member in vacancies(rollout)} if empty else set()
    for member in empty:
        if member.departed or not (member.entry.recreating or member.id in unfilled):
            continue
        target = rollout.target(member)
        if member.entry.recreating and target.revision != world.history.updated:
            # The revision that it was heading for has been given up, and it never ran that one.
            target = target._replace(revision=world.history.current)
        if target != member.version and not claim_changes.obstacle(world, member, target.revision):
            yield member, target


def targets_to_try(rollout: Rollout) -> set[Version]:
    """Held ones too: nobody should be asked to consent to a version that would then be refused."""
    world = rollout.world
    updated = Version(world.history.updated)
    # Such a field changes no pod, so nothing else would bring it to light.
    if world.history.revisions[updated.revision].strict and template_checks.unknown_field(world, updated):
        return {updated, *(change.target for change in rollout.changes.values() if change.method != "refuse")}
    return {
        change.target
        for change in rollout.changes.values()
        if change.method != "refuse" and (change.method != "relabel" or change.cause)
    }


def consent_needed(rollout: Rollout) -> str:
    """What to tell the user if the update is held, or nothing."""
    for change in (change for change in rollout.changes.values() if change.method == "hold"):
        if left := claim_changes.obstacle(rollout.world, change.member, change.target.revision):
            return f"the update is held: {claim_changes.request_for_consent(rollout.world, left)}"
    return ""


def lack_of_room(rollout: Rollout, restraints: Restraints) -> str:
    """What to tell the user if the update can go on only with a surge pod that a quota refuses, or nothing."""
    world = rollout.world
    if world.spec.max_unavailable or not restraints.quota_is_full:
        return ""
    needed = any(change.drains and change.pod.serving for change in rollout.changes.values())
    if not needed or any(member.entry.surge for member in world.members.values()):
        return ""
    return "a quota has no room for a surge pod, and maxUnavailable is 0: raise one of the two"


def plan_update(rollout: Rollout, restraints: Restraints) -> Update:
    world = rollout.world
    plan = Update()
    changes = {
        instance: change
        for instance, change in rollout.changes.items()
        if not world.spec.paused
        and not (change.blocked or change.uncompared)
        and change.target not in restraints.refused_versions
        and instance not in restraints.held
    }
    waiting = []
    for member in world.members.values():
        if member.pod is None or member.pod.undergoing == ops.SCALE_IN:
            continue
        change = changes.get(member.id)
        _record(plan, rollout, member, None)
        busy = member.pod.undergoing == ops.UPDATE and _carry_on(plan, rollout, member.pod, change)
        if change and not busy:
            waiting.append(change)
    if waiting:
        _start(plan, rollout, waiting, restraints)
    if world.spec.max_surge and not (world.spec.paused or restraints.quota_is_full):
        _surge(plan, rollout, waiting)
    for member, target in () if world.spec.paused else placeholder_targets(rollout):
        if target not in restraints.refused_versions:
            recreating = member.entry.recreating or _moves(member, target)
            plan.entries[member.id] = replace(member.entry, version=target, recreating=recreating)
    return plan


def _record(plan: Update, rollout: Rollout, member: Member, change: Change | None) -> None:
    """An ID's next pod is like its present one, until that one has been let through for an update."""
    entry, version = member.entry, change.target if change else member.version
    keeps = not change and version != entry.version
    if keeps and (member.origin_id is not None or rollout.world.recipe(version) is None):
        version = entry.version
    # The mark keeps an ID in the set's rollout while its pod is away, which a decoration must not do.
    recreating = change is not None and change.method == "recreate" and _moves(member, version)
    if entry.version != version or entry.recreating != recreating or entry.fresh:
        mounted = entry.mounted
        if len(member.claims) > 1 and member.pod is not None:
            exchange = claim_changes.of_pod(rollout.world, member, member.pod, version.revision)
            mounted = member.to_remember(exchange.mounts.values())
        plan.entries[member.id] = replace(
            entry, version=version, recreating=recreating, fresh=False, mounted=mounted
        )
    else:
        plan.entries.pop(member.id, None)


def _moves(member: Member, target: Version) -> bool:
    return target.revision != member.version.revision


def _carry_on(plan: Update, rollout: Rollout, pod: Pod, change: Change | None) -> bool:
    """The next step for a pod that is being updated. False if it is free to be relabelled or replaced."""
    if change is None or not change.drains:
        step = ending(pod)
        if step:
            (plan.finish if step == "finish" else plan.cancel).append(pod)
        return bool(step)
    drained = pod.drained_at(ops.SET_ID)
    if drained is not None or ops.PRE_CHECKED in pod.operations[ops.SET_ID]:
        _record(plan, rollout, change.member, change)
    if drained is not None:
        world = rollout.world
        if (left := drained + world.spec.update_strategy.operation_delay_seconds - world.now) > 0:
            plan.wake_in = min(left, plan.wake_in or left)
        else:
            plan.apply.append(change)
    return True


def in_order(rollout: Rollout, changes: Collection[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: rollout.order(change.member))


def _start(plan: Update, rollout: Rollout, waiting: list[Change], restraints: Restraints) -> None:
    world = rollout.world
    plan.relabel = [change for change in waiting if change.method == "relabel"]
    if replacements := [change for change in waiting if change.method == "replace"]:
        room = replacing.room_to_surge(world)
        if room is not None:
            room = max(room - len(replacing.awaiting_replacement(rollout)), 0)
        plan.replace = in_order(rollout, replacements)[:room] if room != 0 else []
    draining = [change for change in waiting if change.drains]
    free = _out_of_service(rollout, [change for change in draining if not change.pod.serving])
    serving = [change for change in draining if change.pod.serving]
    spare = rollout.spare_pods(world.spec.max_unavailable) if serving else 0
    plan.begin = free + (_unheld_first(rollout, serving)[:spare] if spare > 0 else [])
    if world.rule_sets:
        plan.cancel += _giving_way(rollout, serving, spare)
    if restraints.quota_is_full and any(change.method == "recreate" for change in plan.begin):
        busy = any(each.pod.undergoing if each.pod else not each.entry.fresh for each in rollout.staying)
        plan.begin = [] if busy else plan.begin[:1]
    # With rules, a pod may wait long at its check, and should come back as it was if it is deleted there.
    for change in () if world.rule_sets else plan.begin:
        _record(plan, rollout, change.member, change)


def _is_held(world: World, pod: Pod) -> bool:
    """By a rule that waits for something other than a budget, such as a person's label."""
    return any(not hold.for_budget for hold in transition_rules.holds(pod, "PreCheck", world.rule_sets))


def _unheld_first(rollout: Rollout, changes: list[Change]) -> list[Change]:
    return sorted(in_order(rollout, changes), key=lambda change: _is_held(rollout.world, change.pod))


def _giving_way(rollout: Rollout, serving: list[Change], spare: int) -> list[Pod]:
    """Pods that a rule holds give their place in the limit to pods that it would let through."""
    world = rollout.world
    short = sum(not _is_held(world, change.pod) for change in serving) - max(spare, 0)
    waiting = (change.pod for change in rollout.changes.values() if change.pod.undergoing == ops.UPDATE)
    held = [
        pod
        for pod in waiting
        if pod.available and transition_rules.stage_of(pod) == "PreCheck" and _is_held(world, pod)
    ]
    return held[: max(short, 0)]


def _surge(plan: Update, rollout: Rollout, waiting: list[Change]) -> None:
    """Adds temporary pods, for the serving pods that the limit does not let go otherwise."""
    world = rollout.world
    versions = [change.target for change in waiting if change.drains and change.pod.serving]
    versions += versions_for_deletions(rollout)
    if not versions:
        return
    spare = max(rollout.spare_pods(world.spec.max_unavailable), 0)
    wanted = min(len(versions) - spare - _surge_to_come(rollout), replacing.room_to_surge(world) or 0)
    for version, instance in zip(versions[: max(wanted, 0)], surge_ids(world), strict=False):
        plan.entries[instance] = Entry(instance, version, fresh=True, surge=True)


def surge_ids(world: World) -> Iterator[int]:
    """A temporary pod is scaled in, so it may use an ID's retained claims only if they outlive that."""
    return (
        next_ids(world)
        if claim_deletion.outlive_ids(world)
        else free_ids(world.ids_in_use, world.claims_by_id)
    )


def _out_of_service(rollout: Rollout, changes: list[Change]) -> list[Change]:
    """Which pods that do not serve anyway may start. They cost no availability.

    But one on the settled revision may only be starting up, so it waits while the limit's worth of updated
    pods have yet to serve. Otherwise a stalled rollout would take each pod that is ever restarted.
    If the whole set is down before the update begins, all may start: they may need each other to get ready.
    """
    world = rollout.world
    limit, history = world.spec.max_unavailable, world.history
    if not changes:
        return changes
    broken: list[Change] = []
    starting: list[Change] = []
    for change in in_order(rollout, changes):
        settled = change.pod.version.revision == history.current
        # An available one is here only for another operator's labels, and still gets traffic.
        sound = change.pod.available or (settled and not change.pod.trouble)
        (starting if sound else broken).append(change)
    unproven = _surge_to_come(rollout) + sum(
        member.entry.recreating
        if member.pod is None
        else bool(member.pod.undergoing)
        or (not world.is_proven(member.pod) and member.id not in rollout.changes and rollout.in_scope(member))
        for member in rollout.staying
    )
    if (
        not unproven
        and not any(pod.available for pod in world.pods)
        and all(pod.version.revision == history.current for pod in world.pods)
    ):
        return changes
    return broken + starting[: max(max(limit, 1) - unproven, 0)]


def _surge_to_come(rollout: Rollout) -> int:
    return sum(
        member.entry.surge
        and not member.departed
        and not (member.pod and rollout.world.is_proven(member.pod))
        for member in rollout.world.members.values()
    )
