"""Patches of pods that are judged by what the API server returns, since admission may drop a part of them."""

from collections.abc import Callable, Iterable

from controller.collaset.admitted import ChangedByAdmission
from controller.collaset.api import failed_deletion, names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.context import LifecycleContext
from controller.collaset.decide.pod import in_place, rewrites
from controller.kube.jsondiff import patched
from controller.kube.times import timestamp
from controller.runtime import SyncContext
from controller.runtime.conditions import stored_status
from informers import ApiError, BadRequest, Conflict, Forbidden, Invalid, NotFound, Object, ServerError

#: The errors with which admission refuses a request.
REFUSALS = (Invalid, Forbidden, BadRequest)
#: A drained pod returns to service when its change has failed for this long, as it does while a webhook is down.
LONGEST_OVERDUE = 30.0


def not_changed(subject: str, fields: Iterable[object]) -> ChangedByAdmission:
    """The error for a write that the API server accepted, but that left these fields as they were."""
    return ChangedByAdmission.of(subject, f"{min(map(str, fields))} keeps its old value")


def patch_pod(ctx: SyncContext, obj: Object, patch: Json, *, dry_run: bool = False) -> Object:
    """Patches a pod. Raises `ChangedByAdmission` if a label or annotation keeps its old value."""
    after = _sender(ctx, dry_run)(obj, patch)
    if kept := rewrites.kept(obj.derive(Pod), patch, after.derive(Pod)):
        raise not_changed(f"pod {obj.name}", kept)
    return after


def restore_metadata(
    ctx: SyncContext, before: Object, after: Object, patch: Json, lost: list[rewrites.Kept]
) -> None:
    """Gives a pod its old version's metadata back, after admission has dropped a part of an update's patch."""
    has_new_image = after.derive(Pod).containers != before.derive(Pod).containers
    if has_new_image and all(field.part == "images" for field in lost):
        return  # the pod is neither version, and counts as undone instead
    was, sent = before.to_dict()["metadata"], patch["metadata"]
    restored = {field: was.get(field) for field in sent}
    for part in ("labels", "annotations"):
        restored[part] = {key: was.get(part, {}).get(key) for key in sent[part]}
    restored["annotations"][names.UPDATE_TO] = None  # or the pod's own key would try again
    for key in in_place.CLEARED if has_new_image else ():  # its restarts are still to be awaited
        del restored["annotations"][key]
    metadata = after.to_dict()["metadata"]
    if patched(metadata, restored) != metadata:
        ctx.patch(after, {"metadata": restored})


def end_delegation(ctx: SyncContext, obj: Object) -> None:
    """Returns a delegated update to the set."""
    if names.UPDATE_TO in obj.annotations:
        patch_pod(ctx, obj, {"metadata": {"annotations": {names.UPDATE_TO: None}}})


def set_gate(ctx: SyncContext, obj: Object, *, is_open: bool, dry_run: bool = False) -> None:
    """Sets the condition of the readiness gate. Raises `ChangedByAdmission` if that has no effect."""
    gate = {
        "type": names.READINESS_GATE,
        "status": str(is_open),
        "message": "updated by PodOpsLifecycle",
        "lastTransitionTime": timestamp(ctx.now()),
    }
    conditions = stored_status(obj).get("conditions", ())
    # The patch replaces the whole list. Its resourceVersion check protects the kubelet's conditions.
    others = [condition for condition in conditions if condition["type"] != names.READINESS_GATE]
    after = _sender(ctx, dry_run)(obj, {"status": {"conditions": [gate, *others]}}, subresource="status")
    if after.derive(Pod).gate is not is_open:
        raise not_changed(f"pod {obj.name}", [f"status.conditions[{names.READINESS_GATE}]"])


def held_deletions(ctx: LifecycleContext, pods: Iterable[Pod]) -> dict[str, Exception]:
    """An error by name for each pod that waits after a failed deletion. Sets a timer for the end of the wait."""
    held: dict[str, Exception] = {}
    for pod in pods:
        if failure := failed_deletion.holding(pod, ctx.time):
            held[pod.name] = Forbidden(failure.message(pod))
            ctx.wake_after(failure.until - ctx.time)
    return held


def check_deletion(ctx: SyncContext, obj: Object) -> None:
    """Dry-runs a pod's deletion. A server error is raised only if a deletion of this pod has failed before."""
    try:
        ctx.check_delete(obj)
    except ServerError:
        if names.FAILED_DELETION in obj.annotations:
            raise


def ends_drain(error: ApiError, overdue: float) -> bool:
    """Whether a drained pod returns to service for this error of its deletion, which is `overdue` seconds late."""
    if isinstance(error, Conflict | NotFound):
        return False
    return isinstance(error, REFUSALS) or overdue >= LONGEST_OVERDUE


def _sender(ctx: SyncContext, dry_run: bool) -> Callable[..., Object]:
    return ctx.check_patch if dry_run else ctx.patch
