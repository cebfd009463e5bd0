"""The two writes of an update in place, for a set that has delegated it. Anything unusual goes back to the set."""

from collections.abc import Callable
from contextlib import suppress

from controller.collaset.actions.pod_writes import end_delegation, patch_pod, restore_metadata
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import checked_or_none
from controller.collaset.decide import updating
from controller.collaset.decide.pod import delegation, in_place, rewrites
from controller.collaset.pod_controllers.pod_context import PodContext
from controller.collaset.templates.render import Recipe, difference
from controller.collaset.templates.revisions import revision_of
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.runtime import Continue, Done, StageResult
from controller.runtime.conditions import stored_status
from informers import ApiError, Conflict, NotFound


def apply_update(ctx: PodContext) -> StageResult:
    """Gives the drained pod its new images, once the set's delay has passed."""
    pod, given = ctx.pod, delegation.of(ctx.pod)
    if given is None or given.revision == pod.version.revision or (delay := _delay(ctx)) is None:
        return Continue()
    if (left := (pod.drained_at(ops.SET_ID) or 0.0) + delay - ctx.time) > 0:
        ctx.wake_after(left)
        return Continue()
    return _or_hand_back(ctx, given, _apply)


def finish_update(ctx: PodContext) -> StageResult:
    """Ends the operation when the containers have restarted, so that the pod returns to service."""
    pod, given = ctx.pod, delegation.of(ctx.pod)
    if given is None or given.revision != pod.version.revision or _delay(ctx) is None:
        return Continue()
    if updating.ending(pod) != "finish":
        return Continue()
    return _or_hand_back(ctx, given, _finish)


def _delay(ctx: PodContext) -> float | None:
    """The set's wait between a drain and the update. None unless the pod is drained and this key is in charge."""
    valid = checked_or_none(ctx.owner) if ctx.owner else None
    delay = valid.spec.update_strategy.operation_delay_seconds if valid else 0
    return delay if valid and delegation.time_left(ctx.pod, delay, ctx.time) else None


def _or_hand_back(
    ctx: PodContext, given: delegation.Delegation, step: Callable[[PodContext, Recipe], bool]
) -> StageResult:
    target = _recipe(ctx, given.revision) if _is_still_wanted(ctx, given) else None
    try:
        if target is not None and step(ctx, target):
            return Continue()
    except NotFound:
        return Done("PodGone")
    except Conflict:
        raise
    except ApiError:
        pass  # the set tries it again, and has a status to report the cause in
    with suppress(NotFound):
        end_delegation(ctx, ctx.object)
    return Continue()


def _is_still_wanted(ctx: PodContext, given: delegation.Delegation) -> bool:
    owner, pod = ctx.owner, ctx.pod
    if owner is None or owner.deleting or names.ABORT in owner.annotations:
        return False
    has_failed = given.revision in stored_status(owner).get("failedRevisions", ())
    is_leaving = any(label in pod.labels for label in names.REMOVAL_LABELS)
    return owner.generation == given.generation and not (has_failed or is_leaving)


def _recipe(ctx: PodContext, revision: str) -> Recipe | None:
    """The pod's decorations on that revision of its set. None if the cache lacks one of them."""
    decorations = ctx.pod.version.decorations
    found = [ctx.get(CONTROLLER_REVISIONS, name) for name in (revision, *(name for _, name in decorations))]
    known = [obj.derive(revision_of) for obj in found if obj]
    if len(known) < len(found):
        return None
    return Recipe(known[0], tuple(zip((name for name, _ in decorations), known[1:], strict=True)))


def _apply(ctx: PodContext, target: Recipe) -> bool:
    pod, before = ctx.pod, ctx.object
    if (present := _recipe(ctx, pod.version.revision)) is None:
        return False
    found = difference(present, target)
    patch = in_place.update_patch(pod, before.to_dict()["spec"], found, ctx.time)
    after = ctx.patch(before, patch)
    if lost := rewrites.kept(pod, patch, after.derive(Pod)):
        restore_metadata(ctx, before, after, patch, lost)
        return False
    ctx.event("WaitingUpdateReady", f"updated in place to {target.revision.name}, for {found.first}")
    return True


def _finish(ctx: PodContext, target: Recipe) -> bool:
    pod = ctx.pod
    if in_place.in_doubt_until(pod) > ctx.time or not rewrites.has_images_of(pod, target):
        return False
    handshake = ctx.handshake(pod).finish(ops.SET_ID).advance()
    patch_pod(ctx, ctx.object, handshake.patch({names.UPDATE_INCLUDED: None}, in_place.CLEARED))
    ctx.event("UpdatePodFinished", f"now runs {pod.version.revision}")
    return True
