"""Updating: the next step for each outdated pod, within the set's limits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from controller.collaset import in_place, replacing
from controller.collaset import operations as ops
from controller.collaset.claims import Claim, amendment
from controller.collaset.fields import Json
from controller.collaset.pods import Pod, Version
from controller.collaset.pool import Edits, Entry, free_ids
from controller.collaset.rollout import Change, Rollout
from controller.collaset.scaling import next_ids, vacancies
from controller.collaset.world import Member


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
        if member.pod is None or (change and change.method in ("replace", "refuse")):
            continue
        revision = world.history.revisions.get((change.target if change else member.version).revision)
        for name, claim in world.mounted(member.pod).items() if revision else ():
            template = revision.content.claim_templates.get(name) if revision else None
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
        if target != member.version:
            yield member, target


def plan_update(rollout: Rollout, restraints: Restraints) -> Update:
    world = rollout.world
    plan = Update()
    changes = {
        instance: change
        for instance, change in rollout.changes.items()
        if not world.spec.paused
        and change.method != "refuse"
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
        plan.entries[member.id] = replace(entry, version=version, recreating=recreating, fresh=False)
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
    spare = rollout.spare_pods() if serving else 0
    plan.begin = free + (in_order(rollout, serving)[:spare] if spare is None or spare > 0 else [])
    if restraints.quota_is_full and any(change.method == "recreate" for change in plan.begin):
        busy = any(each.pod.undergoing if each.pod else not each.entry.fresh for each in rollout.staying)
        plan.begin = [] if busy else plan.begin[:1]
    # With rules, a pod may wait long at its check, and should come back as it was if it is deleted there.
    for change in () if world.rule_sets else plan.begin:
        _record(plan, rollout, change.member, change)
    if world.spec.max_surge and spare is not None and not restraints.quota_is_full:
        wanted = min(
            len(serving) - max(spare, 0) - _surge_to_come(rollout), replacing.room_to_surge(world) or 0
        )
        # A temporary pod is scaled in, so it may use an ID's retained claims only if they outlive that.
        retains = world.spec.retains_when_scaled
        instances = next_ids(world) if retains else free_ids(world.ids_in_use, world.claims_by_id)
        for change, instance in zip(serving[: max(wanted, 0)], instances, strict=False):
            plan.entries[instance] = Entry(instance, change.target, fresh=True, surge=True)


def _out_of_service(rollout: Rollout, changes: list[Change]) -> list[Change]:
    """Which pods that do not serve anyway may start. They cost no availability.

    But one on the settled revision may only be starting up, so it waits while the limit's worth of updated
    pods have yet to serve. Otherwise a stalled rollout would take each pod that is ever restarted.
    """
    world = rollout.world
    limit, history = world.spec.max_unavailable, world.history
    if limit is None or not changes:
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
        or (not member.pod.serving and member.id not in rollout.changes and rollout.in_scope(member))
        for member in rollout.staying
    )
    return broken + starting[: max(max(limit, 1) - unproven, 0)]


def _surge_to_come(rollout: Rollout) -> int:
    return sum(
        member.entry.surge and not member.departed and not (member.pod and member.pod.serving)
        for member in rollout.world.members.values()
    )
