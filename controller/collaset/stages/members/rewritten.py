"""Stops the set while admission changes the labels or the owner of its existing pods.

Such a pod looks as if a user had taken it out of the set, or as if it were a duplicate or outdated. The set would
make another, and admission would change that one too. Dry runs tell the two cases apart.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from controller.collaset.actions.pod_manifests import pod_manifest
from controller.collaset.admitted import ChangedByAdmission, metadata_fault, patch_metadata
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide import instance_ids, scaling
from controller.collaset.stages.members.membership import missed_instances
from controller.collaset.stages.updates.update import return_to_service
from controller.kube.resources import PODS
from controller.runtime import StageResult
from informers import BadRequest, Conflict, Forbidden, Invalid, Object

_CLEARED = "pods that admission did not change"


class _Suspect(NamedTuple):
    obj: Object
    #: The metadata that the pod would have if nobody had changed it.
    wanted: Json
    #: Whether `wanted` is certain, and so may be written.
    restorable: bool

    @property
    def fault(self) -> str:
        return metadata_fault(self.wanted, self.obj)

    @property
    def key(self) -> str:
        return f"{self.obj.uid}: {self.fault}"


def check_pod_metadata(ctx: SetContext) -> StageResult:
    suspects = {suspect.obj.uid: suspect for suspect in _suspects(ctx)}.values()
    known = set(ctx.recall(_CLEARED, list[str]) or ())
    cleared = [suspect.key for suspect in suspects if suspect.key in known]

    def examine(suspect: _Suspect) -> None:
        if not (_is_marked(ctx, suspect.obj) or _is_admissions_doing(ctx, suspect)):
            cleared.append(suspect.key)
        elif suspect.restorable:
            _restore(ctx, suspect)
        else:
            raise ChangedByAdmission.of(f"Pod {suspect.obj.name}", suspect.fault)

    writes = Writes(ctx)
    writes.each([suspect for suspect in suspects if suspect.key not in known], examine)
    ctx.remember(_CLEARED, sorted(cleared) or None)
    if writes.errors:
        return_to_service(ctx, writes, ctx.pods)  # the stages that would do so are not reached
    return writes.result("CheckingPodsFailed")


def _suspects(ctx: SetContext) -> Iterator[_Suspect]:
    """The pods that admission may have changed. For a pod that appears twice, the later one counts."""
    state = ctx.state
    if empty := [instance.id for instance in state.counted if instance.pod is None]:
        for pair in instance_ids.duplicate_pods(state):
            for pod in pair:
                yield _Suspect(ctx.object_of(pod), {"labels": {names.INSTANCE_ID: str(empty[0])}}, False)
    for instance in state.instances.values():
        if instance.pod and instance.pod.version.revision not in state.history.revisions:
            labels = {names.REVISION: state.history.updated}
            yield _Suspect(ctx.object_of(instance.pod), {"labels": labels}, False)
    selector = ctx.checked.selector
    changed = (
        pod for pod in state.pods if not selector.matches(pod.labels) or names.REWRITTEN in pod.annotations
    )
    for pod in (*changed, *_ownerless(ctx)):
        if pod.live and not state.asked_to_exclude(pod):
            yield _as_member(ctx, pod)


def _as_member(ctx: SetContext, pod: Pod) -> _Suspect:
    obj, unselected = ctx.object_of(pod), scaling.unselected_labels(ctx.state, pod.labels)
    wanted = {
        "labels": {key: ctx.checked.template_labels.get(key) for key in unselected},
        "ownerReferences": [ctx.owner_reference, *owners_without(obj, names.COLLA_SETS)],
    }
    return _Suspect(obj, wanted, True)


def _ownerless(ctx: SetContext) -> list[Pod]:
    """The pods that have the ID of one that the set misses, and that no set has let go."""
    missed = {instance.id for instance in missed_instances(ctx)}
    return [
        pod
        for obj in (ctx.ownerless(PODS) if missed else ())
        if ctx.checked.selector.matches(obj.labels) and names.ORPHANED not in obj.labels
        if (pod := obj.derive(Pod)).id in missed
    ]


def _is_marked(ctx: SetContext, obj: Object) -> bool:
    return obj.annotations.get(names.REWRITTEN) == ctx.object.uid


def _is_admissions_doing(ctx: SetContext, suspect: _Suspect) -> bool:
    """Whether admission undoes the correction, or gives new pods the same fault."""

    def fault_after(dry_run: Callable[[], Object]) -> str:
        try:
            return metadata_fault(suspect.wanted, dry_run())
        except (Forbidden, Invalid, BadRequest):
            return ""  # a refusal changes nothing

    if not suspect.fault:
        return False
    if fault_after(lambda: ctx.check_patch(suspect.obj, {"metadata": suspect.wanted})):
        return True
    return suspect.restorable and fault_after(lambda: _new_pod(ctx, suspect.obj.derive(Pod))) == suspect.fault


def _new_pod(ctx: SetContext, like: Pod) -> Object:
    state = ctx.state
    manifest = pod_manifest(state, state.buildable(like.version), like.id or 0, like.claims)
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "name"}
    return ctx.check(
        PODS, {**manifest, "metadata": {**metadata, "generateName": f"{ctx.name}-"}}, strict=False
    )


def _restore(ctx: SetContext, suspect: _Suspect) -> None:
    """Marks the pod until the correction holds: once admission is mended, no dry run can show the cause."""
    if suspect.obj.controller is None and not ctx.still_exists():
        raise Conflict("the set has been deleted")
    obj = patch_metadata(
        ctx, suspect.obj, {**suspect.wanted, "annotations": {names.REWRITTEN: ctx.object.uid}}
    )
    patch_metadata(ctx, obj, {"annotations": {names.REWRITTEN: None}})
    if suspect.fault:
        message = f"admission changed pod {obj.name}, which was corrected: {suspect.fault}"
        ctx.event("MetadataRestored", message, warning=True)
