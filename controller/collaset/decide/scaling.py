"""Scaling: which IDs to take, which pods to make, and which to send away."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod, Version
from controller.collaset.decide import claim_changes, claim_deletion, displacement
from controller.collaset.decide.displacement import Displaced
from controller.collaset.decide.rollout import Rollout
from controller.collaset.state.claims import Claim
from controller.collaset.state.id_pool import Edits, Entry, free_ids
from controller.collaset.state.set_state import Member, World
from controller.collaset.templates.revisions import ClaimTemplate


def next_ids(world: World) -> Iterator[int]:
    """Free IDs, lowest first; but those with retained claims before the rest, so that their data is used."""
    in_use = world.ids_in_use
    retained = sorted(each for each in world.claims_by_id if each is not None and each not in in_use)
    return chain(retained, free_ids(in_use, set(retained)))


def allocated(world: World) -> Edits:
    """Entries for the IDs that the set lacks, and the right version for every ID that has had no pod yet."""
    missing = 0 if world.spec.paused else world.spec.replicas - len(world.counted)
    new_ids: list[int] = []
    if missing > 0:
        leaving = [each for each in world.members.values() if each.departed and not each.entry.discarded]
        new_ids = [member.id for member in leaving if not claim_deletion.with_id(world, member)][:missing]
        # Sequential names wait for an ID that is still being cleared, so as to leave no gap.
        reserved = len(leaving) if world.spec.sequential else len(new_ids)
        new_ids += islice(next_ids(world), max(missing - reserved, 0))
    unborn = [member.id for member in world.counted if member.entry.fresh and member.pod is None]
    if not new_ids and not unborn:
        return {}
    versions = _first_versions(world, sorted({*new_ids, *unborn}, reverse=True))
    return {instance: Entry(instance, version, fresh=True) for instance, version in versions}


def _first_versions(world: World, instances: list[int]) -> Iterator[tuple[int, Version]]:
    spec, history = world.spec, world.history
    quota = 0 if spec.by_label else len(instances)
    if spec.partition and not spec.by_label:
        others = (member for member in world.counted if member.pod is not None or not member.entry.fresh)
        heading = (world.replacement_of(member) or member for member in others)
        quota = spec.replicas - spec.partition
        quota -= sum(member.entry.version.revision == history.updated for member in heading)
    # While the update waits for consent, new pods get the old claim templates, so that undoing it is free.
    if displacement.awaits_pods(world) or any(
        (member.pod and claim_changes.obstacle(world, member, history.updated))
        or (not member.entry.fresh and claim_changes.held_volume(world, member, history.updated))
        for member in world.counted
    ):
        quota = 0
    for position, instance in enumerate(instances):
        revision = history.updated if position < quota else history.current
        decorations = world.decorator.wanted(instance, world.labels_on(revision, instance), ())
        yield instance, world.buildable(Version(revision, decorations))


def vacancies(rollout: Rollout) -> list[Member]:
    """The IDs to make a pod for now, those that have had one first."""
    world = rollout.world
    leaving = {member.id for member in victims(rollout)} | {member.id for member in rollout.surplus}
    found = [
        member
        for member in world.members.values()
        if member.pod is None
        and not member.departed
        and member.id not in leaving
        and member.replacement_id is None
        and not (world.spec.paused and member.entry.fresh and member.origin_id is None)
        and not hindrance(world, member)
    ]
    return sorted(found, key=lambda member: (member.entry.fresh, member.id))


def hindrance(world: World, member: Member) -> str:
    """Why an ID that has no pod cannot get one yet, or nothing."""
    for other in member.others:
        # A claim that the template names is shared on purpose, unless the set has only one pod.
        has_claims = world.mounted(other) or (other.claims and world.spec.replicas == 1)
        if not other.terminating or world.spec.sequential or (has_claims and not other.finished):
            return f"its last pod, {other.name}, has not gone yet"
    if member.claims or world.spec.volume_claim_templates:
        return world.outside.hold_on(member.id, member.claims)
    return ""


def lacking_consent(world: World, member: Member) -> claim_changes.Left | Displaced | None:
    """For an ID that is taken into use again: a retained claim that its pod would start without."""
    revision = world.buildable(member.entry.version).revision
    return claim_changes.obstacle(world, member, revision) if member.entry.fresh else None


def claims_for(world: World, member: Member, version: Version) -> list[tuple[ClaimTemplate, Claim | None]]:
    """What the ID's next pod mounts; None where a claim has to be made."""
    entry, exchange = member.entry, claim_changes.of_empty(world, member, version.revision)
    # Unless an update with consent asks for another claim, a pod gets its data back, whether that fits or not.
    kept = [
        claim
        for claim, _, needs_consent in (() if entry.fresh else exchange.left)
        if (needs_consent and not claim.given_up_for) or not (entry.recreating or claim.given_up_for)
    ]
    found = []
    for name, template in world.history.revisions[version.revision].content.claim_templates.items():
        own = (each for each in kept if each.template(world.name) == name)
        last = max(own, key=lambda each: (each.name in entry.mounted, each.created), default=None)
        found.append((template, exchange.mounts[name] or last))
    return found


def passed_over(world: World, member: Member) -> list[str]:
    """Warnings for an ID that starts on empty claims, although ownerless ones of this set have that ID."""
    if member.claims or not world.spec.volume_claim_templates:
        return []
    return [
        f"instance ID {member.id} gets an empty claim, not the ownerless {name}; "
        f"a set takes that in only without the label {names.ORPHANED}"
        for name in world.outside.passed_over(member.id)
    ]


def versions_for_deletions(rollout: Rollout) -> list[Version]:
    """Under a `maxUnavailable` of 0, those of the surge pods that `to-delete` labels wait for."""
    world = rollout.world
    queue = () if world.spec.max_deleted else rollout.queued_for_deletion
    return [world.buildable(pod.version) for _, pod in queue]


def victims(rollout: Rollout) -> list[Member]:
    """The members to scale in now. Some of the surplus only fill a slot while they leave in another way."""
    world = rollout.world
    found = []
    for member in rollout.surplus:
        new = world.replacement_of(member)
        halves = [member, new] if new else [member]
        waits = member.entry.discarded or any(
            world.asked_to_exclude(each.pod) or world.named_for_deletion(each.pod) for each in halves
        )
        if not waits or (world.named_for_deletion(member.pod) and not member.entry.discarded):
            found += halves
    return found + _spent_surge(rollout)


def _spent_surge(rollout: Rollout) -> list[Member]:
    world = rollout.world
    surge = [member for member in world.members.values() if member.entry.surge and not member.departed]
    if not surge or world.spec.paused:
        return []
    idle = [member for member in surge if member.pod is None or not member.pod.serving]
    targets = {change.target for change in rollout.changes.values() if change.drains}
    targets.update(versions_for_deletions(rollout))
    if targets:
        leaving = [member for member in idle if member.pod and member.pod.undergoing == ops.SCALE_IN]
        return [member for member in idle if member.version not in targets or member in leaving]
    spare = rollout.spare_pods(world.spec.max_unavailable)
    serving = [member for member in surge if member not in idle]
    return idle + serving[: max(spare, 0)]


@dataclass
class ScaleIn:
    #: To store before any pod is deleted.
    entries: Edits = field(default_factory=dict)
    begin: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    #: No longer victims.
    reprieve: list[Pod] = field(default_factory=list)
    #: Named in `podToDelete` while `replicas` stays, so deleted and made again.
    restart: list[Pod] = field(default_factory=list)
    wake_in: float | None = None


def plan_scale_in(rollout: Rollout) -> ScaleIn:
    world = rollout.world
    plan = ScaleIn()
    going = {member.id for member in victims(rollout)}
    for member in world.members.values():
        pod = member.pod
        if member.id in going:
            _send_away(world, member, plan)
        elif pod is not None:
            if member.entry.scaling_in:
                plan.entries[member.id] = replace(member.entry, scaling_in=False)
            if pod.undergoing == ops.SCALE_IN:
                plan.reprieve.append(pod)
            elif _restarts(world, member, pod):
                plan.restart.append(pod)
    return plan


def _send_away(world: World, member: Member, plan: ScaleIn) -> None:
    pod = member.pod
    if pod is not None:
        drained = pod.drained_at(ops.SET_ID)
        if pod.undergoing != ops.SCALE_IN:
            plan.begin.append(pod)
            return
        if drained is None:
            return
        if (left := drained + world.spec.deletion_delay - world.now) > 0:
            plan.wake_in = min(left, plan.wake_in or left)
            return
        plan.delete.append(pod)
    plan.entries[member.id] = replace(member.entry, scaling_in=True)


def _restarts(world: World, member: Member, pod: Pod) -> bool:
    if not world.named_for_deletion(pod) or pod.to_delete or world.spec.paused:
        return False
    # The new half of a pair waits for the replacement to end, unless its origin is named too.
    return member.origin_id is None or world.named_for_deletion(world.members[member.origin_id].pod)
