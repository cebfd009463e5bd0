"""Works out which instances are surplus, which are in an update's scope, and how each pod is updated."""

import heapq
from collections.abc import Hashable, Iterator
from typing import Literal

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.api.spec import Policy
from controller.collaset.decide import spread
from controller.collaset.decide.claims import claim_changes
from controller.collaset.decide.pod import in_place, metadata_restarts, resizing, rewrites
from controller.collaset.state.decoration_choice import Choice
from controller.collaset.state.ordering import NO_POD, Rank, least_valuable
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates.decoration_upgrade import may_be_misread, stale_decoration
from controller.collaset.templates.render import Difference, Recipe, difference, field_of, rendered
from controller.runtime import per_sync

#: "relabel" patches only metadata, with no drain, and "resize" changes CPU or memory before that. "refuse" leaves
#: the pod as it is. "hold" leaves it until the user consents to the loss of a claim.
Method = Literal["relabel", "resize", "in-place", "recreate", "replace", "refuse", "hold"]


class Change(msgspec.Struct, frozen=True, gc=False):
    """How one outdated pod gets to its target version."""

    instance: Instance
    pod: Pod
    target: Version
    method: Method
    #: The field that decides the method, or why the change is refused.
    cause: str
    difference: Difference | None = None
    #: The method is provisional: no dry run has yet shown how the server treats the new metadata or size.
    uncompared: bool = False
    #: The pod has the target version already, but something has set an image back.
    again: bool = False
    #: The new CPU and memory, which the pod gets before the rest of the change.
    resize: resizing.Resize | None = None

    @property
    def blocked(self) -> bool:
        return self.method in ("refuse", "hold")

    @property
    def drains(self) -> bool:
        return self.method in ("in-place", "recreate")


class Rollout:
    def __init__(self, state: SetState) -> None:
        self.state = state
        #: The instances beyond `replicas`, in the order of their removal.
        self.surplus = _surplus(state)
        surplus_ids = {instance.id for instance in self.surplus}
        self.staying = [instance for instance in state.counted if instance.id not in surplus_ids]
        self._scope = self._scope_ids()
        self._undecorated = Choice(Version(state.history.updated))
        #: By UID, the pods that have an earlier image in place of their version's, with the images that they lack.
        self.undone = rewrites.undone(state, state.pods)
        #: The change for each outdated pod that an update may touch, by ID.
        self.changes = {change.instance.id: change for change in self._changes()}

    @property
    def outdated(self) -> int:
        """How many pods have a change to come."""
        return len(self.changes) + self.state.left_out.waiting.total()

    def in_scope(self, instance: Instance) -> bool:
        return self._scope is None or instance.id in self._scope

    def target(self, instance: Instance) -> Version:
        return self.choice(instance).version

    def choice(self, instance: Instance) -> Choice:
        """The version that the instance should have. Its decorations may change even outside the set's scope."""
        state, had = self.state, instance.version
        in_scope = self.in_scope(instance)
        if in_scope and not state.decorator.decorations:
            return self._undecorated
        revision = state.history.updated if in_scope else state.history.kept(had.revision)
        labels = state.labels_on(revision, instance.id, instance.pod)
        wanted = Version(revision, state.decorator.wanted(instance.id, labels, had.decorations))
        if revision == had.revision and revision not in state.history.revisions:
            return Choice(had)
        if wanted == had and state.recipe(had) is None:
            return Choice(had)
        return state.choice(wanted, None if instance.pod is None and instance.entry.fresh else had)

    def replacement_target(self, origin: Instance, instance_id: int) -> Version:
        """The version for a replacement pod. It has another ID, and decorations can select by that."""
        state, target = self.state, self.target(origin)
        if claim_changes.held_volume(state, origin, target.revision):
            target = origin.version
        labels = {
            **state.labels_on(target.revision, origin.id, origin.pod),
            names.INSTANCE_ID: str(instance_id),
        }
        decorations = state.decorator.wanted(origin.id, labels, target.decorations)
        return state.buildable(Version(target.revision, decorations))

    def spare_pods(self, limit: int) -> int:
        """How many more serving pods may be taken out of service, if `limit` may be unavailable."""
        state = self.state
        surge = (instance for instance in state.instances.values() if instance.entry.surge)
        serving = state.left_out.count + sum(map(self._serves, (*self.staying, *surge)))
        return serving - (state.spec.replicas - limit)

    @per_sync
    def queued_for_deletion(self) -> list[tuple[Instance, Pod]]:
        """The replicas that serve though they are labelled `to-delete`, highest ID first."""
        return [
            (instance, instance.pod)
            for instance in reversed(self.staying)
            if instance.pod
            and instance.pod.awaits_deletion
            and not (instance.pod.operations or instance.entry.discarded or self._serves(instance))
        ]

    @per_sync
    def undone_replacements(self) -> list[tuple[Instance, Pod]]:
        """The IDs that an update replaces with a pod which did not get the new image, each with that pod."""
        return [
            (origin, new.pod)
            for origin in (self.staying if self.undone else ())
            if origin.pod and origin.pod.replace_update is not None and not origin.entry.discarded
            if (new := self.state.replacement_of(origin)) and new.pod and new.pod.uid in self.undone
        ]

    def order(self, instance: Instance) -> tuple[Rank, int]:
        """A sort key, lowest for the instance to update first. Begun updates lead, to keep the scope stable."""
        state, pod = self.state, instance.pod
        heading = (state.replacement_of(instance) or instance) if instance.entry.discarded else instance
        if heading.version.revision == state.history.updated:
            progress = 0
        elif claim_changes.obstacle(state, instance, state.history.updated):
            # Held pods go last, by ID alone, so that a drain for a decoration cannot bring one into scope.
            return (4,), -instance.id
        elif (pod.undergoing == ops.UPDATE or pod.sizes is not None) if pod else instance.entry.recreating:
            progress = 1
        else:
            progress = 2 if pod and pod.replace_update is not None else 3
        if pod is None:
            return (progress, 1), -instance.id
        had = pod.version.decorations
        redecorated = had != state.decorator.wanted(instance.id, pod.labels, had)
        return (progress, 0, pod.available, pod.ready, not redecorated, *least_valuable(pod)), -instance.id

    def _serves(self, instance: Instance) -> bool:
        """Whether the instance counts as serving. An outdated pod counts at once, any other once it is stable."""
        return any(
            (half.pod.serving if half.id in self.changes else self.state.is_stable(half.pod))
            and not (half.entry.discarded or self.state.named_for_deletion(half.pod))
            for half in (instance, self.state.replacement_of(instance))
            if half and half.pod
        )

    def _scope_ids(self) -> set[int] | None:
        spec = self.state.spec
        if spec.by_label:
            return {
                instance.id
                for instance in self.state.counted
                if (
                    names.UPDATE_INCLUDED in instance.pod.labels
                    if instance.pod
                    else instance.entry.recreating
                )
            }
        if not spec.partition:
            return None
        left_out, updated = self.state.left_out, self.state.history.updated
        idle = sum(count for version, count in left_out.idle.items() if version.revision == updated)
        size = max(spec.replicas - spec.partition - idle - left_out.waiting.total(), 0)
        return {instance.id for instance in heapq.nsmallest(size, self.staying, key=self.order)}

    def _changes(self) -> Iterator[Change]:
        # Pods with the same version, images and target change in the same way, unless the claim templates differ.
        alike: dict[Hashable, Change] = {}
        set_back: list[tuple[Instance, Pod]] = []
        goes_on = False
        for instance in self.staying:
            pod = instance.pod
            if pod is None or (
                (target := self.target(instance)) == pod.version
                and pod.uid not in self.undone
                and not pod.sizes
            ):
                continue
            leaving = pod.to_delete or pod.to_replace or self.state.named_for_deletion(pod)
            if leaving or instance.replacement_id is not None or pod.undergoing == ops.SCALE_IN:
                continue
            if pod.sizes:
                goes_on = True
                yield change_for(self.state, instance, pod, target)
                continue
            if target == pod.version:
                set_back.append((instance, pod))
                continue
            goes_on = True
            in_cluster = (self.state.resize_obstacles.get(pod.uid), pod.on_old_kubelet)
            kind = (
                pod.version,
                target,
                pod.containers,
                may_be_misread(pod),
                in_place.in_flight(pod),
                in_cluster,
            )
            known = alike.get(kind)
            if known is None:
                known = change_for(self.state, instance, pod, target)
                if not claim_templates_differ(self.state, pod.version, target):
                    alike[kind] = known
            yield msgspec.structs.replace(known, instance=instance, pod=pod)
        # A rollout that rests at its partition, or waits for labels, has ended for the pods that it has reached.
        rests = bool(set_back) and not goes_on and not all(map(self._is_on_updated, self.staying))
        for instance, pod in set_back:
            if not rests or in_place.recorded(pod):
                yield from self._again(instance, pod)

    def _is_on_updated(self, instance: Instance) -> bool:
        return instance.version.revision == self.state.history.updated

    def _again(self, instance: Instance, pod: Pod) -> Iterator[Change]:
        """The change that repeats an undone update. After its rollout, an earlier image may be a person's choice."""
        state, images = self.state, self.undone[pod.uid]
        if not rewrites.undoes_rollout(state, pod, images):
            return
        method = _method(state.spec.policy, needs_new_pod=False, changes_containers=True)
        if method != "replace":  # the pod has its own claims by now, which a replacement would give up
            field = str(rewrites.Kept("images", min(images)))
            found = Difference({}, {}, (), (), images, "", field, ())
            yield Change(instance, pod, pod.version, method, field, found, again=True)


def claim_templates_differ(state: SetState, *versions: Version) -> bool:
    first, second = (state.history.revisions.get(version.revision) for version in versions)
    if first is None or second is None:
        return True
    return first.content.spec.get("volumeClaimTemplates") != second.content.spec.get("volumeClaimTemplates")


def change_for(state: SetState, instance: Instance, pod: Pod, target: Version) -> Change:
    """Chooses how to update a pod. It compares the two versions, never the live pod, which others may edit."""
    old, new = state.recipe(pod.version), state.recipe(target)
    if left := claim_changes.obstacle(state, instance, target.revision):
        return Change(instance, pod, target, "hold", left.field)
    found, resize, uncompared = None, None, False
    if old is None or new is None:
        lost = pod.version.revision not in state.history.revisions
        immutable = "its revision, which is unknown" if lost else "a decoration's revision, which is gone"
    else:
        try:
            found = difference(old, new)
            resize = resizing.planned(pod, found, rendered(new)["spec"])
            immutable = (
                found.immutable
                or stale_decoration(pod, old, new)
                or _changed_claim(state, instance, pod, old, new)
                or metadata_restarts.needing_new_pod(rendered(new)["spec"], found)
                or _unnoticed_image(pod, found, rendered(new)["spec"])
                or (_unresizable(state, pod, resize) if resize else "")
            )
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            return Change(instance, pod, target, "refuse", f"its revision cannot be read ({error!r})")
        if found.metadata and not immutable:
            uncompared = (pod.version, target) not in state.admission_effects
            effect = state.admission_effects.get((pod.version, target))
            unknown = f"{found.metadata[0]}, whose effect on admission no dry run could show,"
            immutable = unknown if effect is None else effect
            if effect is None and not uncompared and state.spec.policy == "Replace" and state.mounted(pod):
                # A replacement starts on empty claims: too high a price for a change that may need no restart.
                cause = f"{unknown} changes; add a checksum/ annotation to have the pod replaced for it"
                return Change(instance, pod, target, "refuse", cause)
    cause = immutable or (found.first if found else "") or (resize.field if resize else "")
    new_images = found is not None and bool(found.images) and not _runs_already(pod, found)
    method = _method(
        state.spec.policy, needs_new_pod=bool(immutable), changes_containers=new_images or bool(resize)
    )
    if resize and method == "in-place":
        uncompared |= pod.uid not in state.resize_obstacles and not resizing.is_sent(pod, resize)
        method = method if new_images or resize.restarts or in_place.in_flight(pod) else "resize"
        return Change(instance, pod, target, method, cause, found, uncompared, resize=resize)
    if method == "refuse":
        cause = f"InPlaceOnly cannot change {cause.rstrip(',')}"
    return Change(instance, pod, target, method, cause, found, uncompared)


def _unnoticed_image(pod: Pod, found: Difference, spec: Json) -> str:
    """The image of a native sidecar, if the kubelet may be too old to restart the sidecar for it; or ""."""
    sidecars = [each["name"] for each in spec.get("initContainers", ()) if each["name"] in found.images]
    if sidecars and pod.on_old_kubelet:
        return f"{field_of(spec, sidecars[0])}.image, on a kubelet older than 1.33,"
    return ""


def _unresizable(state: SetState, pod: Pod, resize: resizing.Resize) -> str:
    """The field for which a resize needs a new pod after all, with the reason; or ""."""
    if resize.immutable:
        return resize.immutable
    if not resizing.is_sent(pod, resize):
        obstacle = state.resize_obstacles.get(pod.uid)
        return f"{resize.field}, whose resize is refused ({obstacle})," if obstacle else ""
    # The kubelet goes on trying, and must not restart a container of a pod that is back in service.
    if state.spec.policy == "InPlaceOnly" and resize.restarts and not resizing.is_infeasible(pod):
        return ""
    due = resizing.given_up_at(pod)
    failed = due is not None and due <= state.now
    return f"{resize.field}, whose resize has failed ({resizing.objection(pod)})," if failed else ""


def _runs_already(pod: Pod, found: Difference) -> bool:
    """Whether the pod has the new images, as when an update that was undone is rolled back."""
    live = {container.name: container.image for container in pod.containers}
    return not in_place.in_flight(pod) and found.images.items() <= live.items() and not found.metadata


def _method(policy: Policy, *, needs_new_pod: bool, changes_containers: bool) -> Method:
    if not (needs_new_pod or changes_containers):
        return "relabel"
    if policy == "Replace":
        return "replace"
    if policy == "InPlaceOnly" and needs_new_pod:
        return "refuse"
    return "recreate" if needs_new_pod or policy == "Recreate" else "in-place"


def _changed_claim(state: SetState, instance: Instance, pod: Pod, old: Recipe, new: Recipe) -> str:
    before, after = old.revision.content.claim_templates, new.revision.content.claim_templates
    for name in sorted(before.keys() ^ after.keys()):
        return f"volumeClaimTemplates[{name}]"
    if before == after:
        return ""
    for left in claim_changes.of_pod(state, instance, pod, new.revision.name).left:
        return left.field
    missing = (name for name in after if after[name] != before[name] and name not in state.mounted(pod))
    return next((f"volumeClaimTemplates[{name}].spec" for name in missing), "")


def _canaries(state: SetState) -> set[int]:
    """The IDs of the updated pods that a canary's step needs. They are the newest, so would be removed first."""
    spec = state.spec
    if not (spec.update_strategy.canary and spec.partition):
        return set()
    updated = [
        (least_valuable(each.pod), each.id)
        for each in state.counted
        if each.pod and each.pod.ready and each.pod.version.revision == state.history.updated
    ]
    return {instance_id for _, instance_id in heapq.nlargest(spec.replicas - spec.partition, updated)}


def _surplus(state: SetState) -> list[Instance]:
    excess = state.size - state.spec.replicas
    if excess <= 0 or state.spec.paused:
        return []
    by_id, canaries = state.spec.scales_in_by_id, _canaries(state)

    def rank(instance: Instance) -> tuple[Rank, int]:
        pod, new = instance.pod, state.replacement_of(instance)
        halves = (pod, new.pod if new else None)
        order = (
            not any(map(state.named_for_deletion, halves)),
            not any(map(state.asked_to_exclude, halves)),
            pod is None or not (pod.undergoing == ops.SCALE_IN or instance.entry.scaling_in),
        )
        if by_id:
            # An ID whose pod was excluded, and took its claims along, has nothing left to keep.
            emptied = pod is None and all(claim.given_up_for for claim in instance.claims)
            return (*order, state.spec.sequential or not emptied), -instance.id
        value = NO_POD if pod is None else least_valuable(pod)
        has_run = not instance.entry.fresh or pod is not None
        return (*order, has_run, instance.id in canaries, *value), -instance.id

    if by_id or not spread.topology_keys(state):
        return heapq.nsmallest(excess, state.counted, key=rank)
    # The spread chooses only among the pods that are ready, and that nothing else has picked.
    ranked = sorted(state.counted, key=rank)
    ready = {each.id: each for each in ranked if each.pod and each.pod.ready and all(rank(each)[0][:3])}
    first = [instance for instance in ranked if instance.id not in ready]
    return [*first, *spread.most_crowded_first(state, [*ready.values()])][:excess]
