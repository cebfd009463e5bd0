"""Who is leaving, who is in an update's scope, and what the update means for each pod."""

import heapq
from collections.abc import Iterator
from typing import Literal

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod, Version
from controller.collaset.api.spec import Policy
from controller.collaset.decide import claim_changes, metadata_restarts
from controller.collaset.state.decoration_choice import Choice
from controller.collaset.state.ordering import NO_POD, Rank, least_valuable
from controller.collaset.state.set_state import Member, World
from controller.collaset.templates.decoration_upgrade import may_be_misread, stale_decoration
from controller.collaset.templates.render import Difference, Recipe, difference, rendered
from controller.runtime import per_sync

#: "relabel" patches only metadata, with no drain. "refuse" leaves the pod as it is, and so does "hold", until
#: the user consents to its leaving a claim.
Method = Literal["relabel", "in-place", "recreate", "replace", "refuse", "hold"]


class Change(msgspec.Struct, frozen=True, gc=False):
    member: Member
    pod: Pod
    target: Version
    method: Method
    #: The field that decides the method, or why the change is refused.
    cause: str
    difference: Difference | None = None
    #: The method may be wrong, since no dry run has yet shown what admission makes of the new metadata.
    uncompared: bool = False

    @property
    def blocked(self) -> bool:
        return self.method in ("refuse", "hold")

    @property
    def drains(self) -> bool:
        return self.method in ("in-place", "recreate")


class Rollout:
    def __init__(self, world: World) -> None:
        self.world = world
        #: The members that are beyond `replicas`, first to go first.
        self.surplus = _surplus(world)
        surplus_ids = {member.id for member in self.surplus}
        self.staying = [member for member in world.counted if member.id not in surplus_ids]
        self._scope = self._scope_ids()
        self._undecorated = Choice(Version(world.history.updated))
        #: For each outdated pod that an update may touch, by ID.
        self.changes = {change.member.id: change for change in self._changes()}

    def in_scope(self, member: Member) -> bool:
        return self._scope is None or member.id in self._scope

    def target(self, member: Member) -> Version:
        return self.choice(member).version

    def choice(self, member: Member) -> Choice:
        """Decorations roll out on their own, so a pod outside the scope may be outdated too."""
        world, had = self.world, member.version
        in_scope = self.in_scope(member)
        if in_scope and not world.decorator.decorations:
            return self._undecorated
        revision = world.history.updated if in_scope else had.revision
        labels = world.labels_on(revision, member.id, member.pod)
        decorations = world.decorator.wanted(member.id, labels, had.decorations)
        if revision == had.revision and revision not in world.history.revisions:
            return Choice(had)
        if Version(revision, decorations) == had and world.recipe(had) is None:
            return Choice(had)
        return world.choice(
            Version(revision, decorations), None if member.pod is None and member.entry.fresh else had
        )

    def replacement_target(self, origin: Member, instance: int) -> Version:
        """The new pod has another ID, and decorations can select by that."""
        world, target = self.world, self.target(origin)
        if claim_changes.held_volume(world, origin, target.revision):
            target = origin.version
        labels = {**world.labels_on(target.revision, origin.id, origin.pod), names.INSTANCE_ID: str(instance)}
        decorations = world.decorator.wanted(origin.id, labels, target.decorations)
        return world.buildable(Version(target.revision, decorations))

    def spare_pods(self, limit: int) -> int:
        """How many more serving pods may be taken out of service, if `limit` may be unavailable."""
        world = self.world
        surge = (member for member in world.members.values() if member.entry.surge)
        return sum(map(self._serves, (*self.staying, *surge))) - (world.spec.replicas - limit)

    @per_sync
    def queued_for_deletion(self) -> list[tuple[Member, Pod]]:
        """The replicas that serve though they are labelled `to-delete`, highest ID first."""
        return [
            (member, member.pod)
            for member in reversed(self.staying)
            if member.pod
            and member.pod.awaits_deletion
            and not (member.pod.operations or member.entry.discarded or self._serves(member))
        ]

    def order(self, member: Member) -> tuple[Rank, int]:
        """Lowest for the member to update first. What has begun comes first, which keeps the scope stable."""
        world, pod = self.world, member.pod
        heading = (world.replacement_of(member) or member) if member.entry.discarded else member
        if heading.version.revision == world.history.updated:
            progress = 0
        elif claim_changes.obstacle(world, member, world.history.updated):
            # By ID alone: a drain for a decoration must not bring it into scope, where it would be held.
            return (4,), -member.id
        elif (pod.undergoing == ops.UPDATE) if pod else member.entry.recreating:
            progress = 1
        else:
            progress = 2 if pod and pod.replace_update is not None else 3
        if pod is None:
            return (progress, 1), -member.id
        redecorated = pod.version.decorations != world.decorator.wanted(
            member.id, pod.labels, pod.version.decorations
        )
        return (progress, 0, pod.available, pod.ready, not redecorated, *least_valuable(pod)), -member.id

    def _serves(self, member: Member) -> bool:
        """A pod that is yet to be updated counts at once; any other only when it has served for a while."""
        return any(
            (each.pod.serving if each.id in self.changes else self.world.is_proven(each.pod))
            and not (each.entry.discarded or self.world.named_for_deletion(each.pod))
            for each in (member, self.world.replacement_of(member))
            if each and each.pod
        )

    def _scope_ids(self) -> set[int] | None:
        spec = self.world.spec
        if spec.by_label:
            return {
                member.id
                for member in self.world.counted
                if (names.UPDATE_INCLUDED in member.pod.labels if member.pod else member.entry.recreating)
            }
        if not spec.partition:
            return None
        size = max(spec.replicas - spec.partition, 0)
        return {member.id for member in heapq.nsmallest(size, self.staying, key=self.order)}

    def _changes(self) -> Iterator[Change]:
        # Pods of one version change alike, unless their claims have a say.
        alike: dict[tuple[Version, Version, bool], Change] = {}
        for member in self.staying:
            pod = member.pod
            if pod is None or (target := self.target(member)) == pod.version:
                continue
            leaving = pod.to_delete or pod.to_replace or self.world.named_for_deletion(pod)
            if leaving or member.replacement_id is not None or pod.undergoing == ops.SCALE_IN:
                continue
            kind = (pod.version, target, may_be_misread(pod))
            known = alike.get(kind)
            if known is None:
                known = change_for(self.world, member, pod, target)
                if not _claim_templates_differ(self.world, pod.version, target):
                    alike[kind] = known
            yield Change(member, pod, target, known.method, known.cause, known.difference, known.uncompared)


def _claim_templates_differ(world: World, *versions: Version) -> bool:
    first, second = (world.history.revisions.get(version.revision) for version in versions)
    if first is None or second is None:
        return True
    return first.content.spec.get("volumeClaimTemplates") != second.content.spec.get("volumeClaimTemplates")


def change_for(world: World, member: Member, pod: Pod, target: Version) -> Change:
    """Compares what the two versions would build, never the live pod, which others may have edited."""
    old, new = world.recipe(pod.version), world.recipe(target)
    if left := claim_changes.obstacle(world, member, target.revision):
        return Change(member, pod, target, "hold", left.field)
    found, uncompared = None, False
    if old is None or new is None:
        lost = pod.version.revision not in world.history.revisions
        immutable = "its revision, which is unknown" if lost else "a decoration's revision, which is gone"
    else:
        try:
            found = difference(old, new)
            immutable = (
                found.immutable
                or stale_decoration(pod, old, new)
                or _changed_claim(world, member, pod, old, new)
                or metadata_restarts.needing_new_pod(rendered(new)["spec"], found)
            )
        except (LookupError, TypeError, AttributeError, msgspec.ValidationError) as error:
            return Change(member, pod, target, "refuse", f"its revision cannot be read ({error!r})")
        if found.metadata and not immutable:
            uncompared = (pod.version, target) not in world.admission_effects
            effect = world.admission_effects.get((pod.version, target))
            unknown = f"{found.metadata[0]}, whose effect on admission no dry run could show,"
            immutable = unknown if effect is None else effect
            if effect is None and not uncompared and world.spec.policy == "Replace" and world.mounted(pod):
                # A replacement starts on empty claims, which is too much for a change that may need no restart.
                cause = f"{unknown} changes; add a checksum/ annotation to have the pod replaced for it"
                return Change(member, pod, target, "refuse", cause)
    cause = immutable or (found.first if found else "")
    method = _method(
        world.spec.policy, needs_new_pod=bool(immutable), new_images=bool(found and found.images)
    )
    if method == "refuse":
        cause = f"InPlaceOnly cannot change {cause.rstrip(',')}"
    return Change(member, pod, target, method, cause, found, uncompared)


def _method(policy: Policy, *, needs_new_pod: bool, new_images: bool) -> Method:
    if not (needs_new_pod or new_images):
        return "relabel"
    if policy == "Replace":
        return "replace"
    if policy == "InPlaceOnly" and needs_new_pod:
        return "refuse"
    return "recreate" if needs_new_pod or policy == "Recreate" else "in-place"


def _changed_claim(world: World, member: Member, pod: Pod, old: Recipe, new: Recipe) -> str:
    before, after = old.revision.content.claim_templates, new.revision.content.claim_templates
    for name in sorted(before.keys() ^ after.keys()):
        return f"volumeClaimTemplates[{name}]"
    if before == after:
        return ""
    for left in claim_changes.of_pod(world, member, pod, new.revision.name).left:
        return left.field
    missing = (name for name in after if after[name] != before[name] and name not in world.mounted(pod))
    return next((f"volumeClaimTemplates[{name}].spec" for name in missing), "")


def _surplus(world: World) -> list[Member]:
    excess = len(world.counted) - world.spec.replicas
    if excess <= 0 or world.spec.paused:
        return []
    # Peers and users know such pods by their IDs, and expect the lowest to stay, as in a StatefulSet.
    by_id = world.spec.sequential or bool(world.spec.volume_claim_templates)

    def rank(member: Member) -> tuple[Rank, int]:
        pod, new = member.pod, world.replacement_of(member)
        halves = (pod, new.pod if new else None)
        order = (
            not any(map(world.named_for_deletion, halves)),
            not any(map(world.asked_to_exclude, halves)),
            pod is None or pod.undergoing != ops.SCALE_IN,
        )
        if by_id:
            # An ID whose pod was excluded, and took its claims along, has nothing left to keep.
            emptied = pod is None and all(claim.given_up_for for claim in member.claims)
            return (*order, world.spec.sequential or not emptied), -member.id
        value = NO_POD if pod is None else least_valuable(pod)
        return (*order, not member.entry.fresh or pod is not None, *value), -member.id

    return heapq.nsmallest(excess, world.counted, key=rank)
