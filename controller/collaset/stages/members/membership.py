"""Which pods and claims are the set's: excluding, including and adopting."""

from controller.collaset import admitted
from controller.collaset.admitted import patch_metadata, patch_together
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide import update_window
from controller.collaset.decide.pod import in_place
from controller.collaset.stages.members.claims import own
from controller.collaset.state.set_state import Instance
from controller.collaset.templates import render
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import StageResult
from informers import Conflict, Object

_OUR_OWNERS = (names.COLLA_SETS, names.POD_DECORATIONS, names.RESOURCE_CONTEXTS)
#: No watch wakes a set for another owner's pod or claim, or for a pod without the control label.
OUTSIDE_RECHECK = 10.0


def sync_pods(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    _restore_control_labels(ctx)
    if leaving := leaving_pods(ctx):
        ctx.save_pool(update_window.for_lost_pods(ctx.state, leaving))
        staying = (pod for pod in ctx.pods if pod.live and pod not in leaving)
        still_used = {name for pod in staying for name in pod.claims.values()}
        writes.each(leaving, lambda pod: _exclude(ctx, pod, still_used))
    joining = joining_pods(ctx)
    orphans = adoptable_claims(ctx)
    if (joining or orphans) and not ctx.still_exists():
        raise Conflict("the set has been deleted")
    for obj in writes.each(joining, lambda obj: _include(ctx, obj)):
        ctx.event("IncludePod", f"included pod {obj.name}")
    if adopted := writes.each(orphans, lambda obj: own(ctx, obj, optional=ctx.checked.selected_labels)):
        ctx.event("ClaimsAdopted", f"took in {len(adopted)} retained claims, among them {adopted[0].name}")
    return writes.result("ExcludeIncludeFailed")


def missed_instances(ctx: SetContext) -> list[Instance]:
    """The IDs whose pod may exist unseen. A new ID's may too, if admission has been changing new pods."""
    changed = (ctx.condition("Stuck") or {}).get("reason") == admitted.REASON
    return [
        instance
        for instance in ctx.state.instances.values()
        if not (instance.pod or instance.removed) and (changed or not instance.entry.fresh)
    ]


def _restore_control_labels(ctx: SetContext) -> None:
    """Restores the control label where an ID's pod or claim seems lost. Without it, the caches hide an object."""
    state, empty = ctx.state, missed_instances(ctx)
    missed = {
        PODS: any(not instance.others for instance in empty),
        PERSISTENT_VOLUME_CLAIMS: any(
            len(instance.claims) < len(ctx.spec.volume_claim_templates) for instance in empty
        ),
    }
    for resource in (resource for resource, is_missed in missed.items() if is_missed):
        for obj in ctx.read_all(resource, f"{names.INSTANCE_ID},{names.CONTROL}!=true"):
            if ctx.controls(obj):
                patch_metadata(ctx, obj, {"labels": {names.CONTROL: "true"}})
                message = f"put the label {names.CONTROL}=true back on {resource.kind} {obj.name}"
                ctx.event("ControlLabelRestored", message, warning=True)
            elif resource == PODS and state.claims_by_name.keys() & obj.derive(Pod).claims.values():
                ctx.uncached_pods = [*ctx.uncached_pods, obj]
                ctx.wake_after(OUTSIDE_RECHECK)


def leaving_pods(ctx: SetContext) -> list[Pod]:
    """The pods to release: those to exclude, and those whose labels no longer match the selector."""
    state, selector = ctx.state, ctx.checked.selector
    leaving = []
    for pod in state.pods:
        if not pod.live:
            continue
        if not selector.matches(pod.labels):
            leaving.append(pod)
        elif state.asked_to_exclude(pod):
            instance = None if pod.id is None else state.instances.get(pod.id)
            paired = instance and (instance.origin_id is not None or instance.replacement_id is not None)
            if paired or pod.to_delete or state.named_for_deletion(pod):
                continue
            if problem := _why_not_exclude(ctx, pod):
                ctx.event(
                    "ExcludeNotAllowed",
                    f"pod {pod.name} cannot be excluded: {problem}",
                    warning=True,
                    once=True,
                )
            else:
                leaving.append(pod)
    return leaving


def _why_not_exclude(ctx: SetContext, pod: Pod) -> str:
    if ctx.spec.sequential:
        return "its name belongs to its ID under PersistentSequence"
    foreign = (
        obj.name for obj in template_claims(ctx, pod).values() if obj.controller and not ctx.controls(obj)
    )
    return next((f"claim {name} has another controller" for name in foreign), "")


def template_claims(ctx: SetContext, pod: Pod) -> dict[str, Object]:
    """The pod's claims that came from a claim template, by volume. Claims that it names itself are left out."""
    found = ((volume, ctx.get(PERSISTENT_VOLUME_CLAIMS, name)) for volume, name in pod.claims.items())
    return {
        volume: obj
        for volume, obj in found
        if obj and (obj.labels.get(names.CLAIM_TEMPLATE) == volume or f"-{volume}-" in obj.name)
    }


def takes_claims_along(ctx: SetContext, pod: Pod) -> bool:
    """Whether the pod's claims leave the set with it. They stay if it was only relabelled, as for debugging."""
    return ctx.state.asked_to_exclude(pod) and not ctx.spec.sequential


def _exclude(ctx: SetContext, pod: Pod, still_used: set[str]) -> None:
    patches: list[tuple[Object, Json]] = []
    # Claims first: while the pod is ours, they are taken back if the exclusion is withdrawn.
    for claim in template_claims(ctx, pod).values() if takes_claims_along(ctx, pod) else ():
        if ctx.controls(claim) and claim.name not in still_used:
            metadata = {
                "labels": {names.ORPHANED: "true"},
                "ownerReferences": owners_without(claim, *_OUR_OWNERS),
            }
            patches.append((claim, metadata))
    obj = ctx.object_of(pod)
    labels = {names.ORPHANED: "true", names.TO_EXCLUDE: None}
    patches.append((obj, release_patch(ctx, obj, labels, owners_without(obj, *_OUR_OWNERS))["metadata"]))
    patch_together(ctx, patches)
    ctx.event("ExcludePod", f"let go of pod {pod.name}")


def release_patch(ctx: SetContext, obj: Object, labels: dict[str, str | None], owners: list[Json]) -> Json:
    """The patch that cancels the set's operation on a pod, so that it stays in service, and sets its owners."""
    pod = obj.derive(Pod)
    notes = in_place.CLEARED if in_place.in_flight(pod) else {}
    patch = ctx.handshake(pod).undo(ops.SET_ID).patch(labels, notes)
    return {"metadata": {**patch.get("metadata", {}), "ownerReferences": owners}}


def joining_pods(ctx: SetContext) -> list[Object]:
    joining = []
    for name in dict.fromkeys(ctx.spec.scale_strategy.pod_to_include):
        obj = ctx.get(PODS, name)
        if obj is not None and ctx.controls(obj):
            continue
        problem = _why_not_include(ctx, obj) if obj else f"no such pod has the label {names.CONTROL}=true"
        if problem or obj is None:
            ctx.event(
                "IncludeNotAllowed", f"pod {name} cannot be included: {problem}", warning=True, once=True
            )
        else:
            joining.append(obj)
    return joining + [
        obj for obj in _returning(ctx) if obj.name not in ctx.spec.scale_strategy.pod_to_include
    ]


def _returning(ctx: SetContext) -> list[Object]:
    """Released pods whose labels match the selector again, and whose old ID still waits for their claims."""
    state = ctx.state
    waiting = (
        instance for instance in state.instances.values() if instance.pod is None and not instance.removed
    )
    mounting = (
        state.outside.ownerless_mounts.get(claim.name) for instance in waiting for claim in instance.claims
    )
    found = {
        obj.name: obj
        for obj in mounting
        if obj is not None
        and not obj.deleting
        and names.ORPHANED in obj.labels
        and names.CONTROLLED.matches(obj.labels)
        and ctx.checked.selector.matches(obj.labels)
        and not state.asked_to_exclude(obj.derive(Pod))
    }
    return list(found.values())


def _why_not_include(ctx: SetContext, obj: Object) -> str:
    pod = obj.derive(Pod)
    if not pod.live:
        return "it is terminating or has finished"
    for candidate in (obj, *template_claims(ctx, pod).values()):
        if candidate.controller and not ctx.controls(candidate):
            return f"{candidate.controller.kind} {candidate.controller.name} controls {candidate.name}"
        if not ctx.checked.selector.matches(candidate.labels):
            return f"the selector does not match {candidate.name}"
    return ""


def _include(ctx: SetContext, obj: Object) -> None:
    # With `orphaned` and no ID, the next stage gives it one and then takes in its claims.
    labels = {names.INSTANCE_ID: None, names.ORPHANED: "true", names.TO_EXCLUDE: None}
    owners = [ctx.owner_reference, *owners_without(obj, names.COLLA_SETS)]
    patch_together(ctx, [(obj, {"labels": labels, "ownerReferences": owners})])


def adoptable_claims(ctx: SetContext) -> list[Object]:
    return ctx.state.outside.adoptable() if ctx.spec.volume_claim_templates else []


def claims_of_own_pods(ctx: SetContext, writes: Writes) -> None:
    """Adopts the ownerless claims that the set's pods mount, such as those of included pods."""
    state = ctx.state
    found = [
        (obj, instance.id, volume)
        for instance in state.instances.values()
        if instance.pod is not None
        and any(name not in state.claims_by_name for name in instance.pod.claims.values())
        and not state.asked_to_exclude(instance.pod)
        for volume, obj in template_claims(ctx, instance.pod).items()
        if obj.controller is None and not obj.deleting and not _named_in_template(ctx, instance.pod, obj.name)
    ]
    if found and not ctx.still_exists():
        raise Conflict("the set has been deleted")

    def adopt(item: tuple[Object, int, str]) -> None:
        obj, instance_id, volume = item
        labels = {names.INSTANCE_ID: str(instance_id), names.ORPHANED: None, names.CLAIM_TEMPLATE: volume}
        own(ctx, obj, labels)

    writes.each(found, adopt)


def _named_in_template(ctx: SetContext, pod: Pod, claim: str) -> bool:
    """Whether the present template names the claim, or the pod's own template or decorations do."""
    recipe = ctx.state.recipe(pod.version)
    specs: list[Json] = [ctx.spec.template["spec"], render.rendered(recipe)["spec"] if recipe else {}]
    volumes = (volume for spec in specs for volume in spec.get("volumes") or ())
    return any((volume.get("persistentVolumeClaim") or {}).get("claimName") == claim for volume in volumes)
