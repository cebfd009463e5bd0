"""Finds out why the pod lifecycle controller makes no progress with a pod, so that the set's status can say it."""

import contextlib

from controller.collaset.actions.pod_writes import REFUSALS, patch_pod, set_gate
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod
from controller.collaset.context import SetContext
from controller.collaset.decide.pod import lifecycle
from controller.runtime import Continue, Retry, StageResult
from informers import NotFound, ServerError

# The lifecycle controller normally makes a write that is due within a second.
_PATIENCE = 15.0
_DUE = "lifecycle write due"


def check_lifecycle(ctx: SetContext) -> StageResult:
    """Dry-runs the lifecycle's next write to one pod, if that has been due for a while."""
    pod = next((pod for pod in ctx.pods if pod.live and not pod.serving and _is_due(ctx, pod)), None)
    if pod is None:
        ctx.remember(_DUE, None)
        return Continue()
    uid, since = ctx.recall(_DUE, tuple[str, float]) or ("", 0.0)
    if uid != pod.uid:
        ctx.remember(_DUE, (pod.uid, since := ctx.time))
    if (left := since + _PATIENCE - ctx.time) > 0:
        ctx.wake_after(left)
        return Continue()
    try:
        with contextlib.suppress(NotFound):
            _dry_run_next_write(ctx, pod)
    except (*REFUSALS, ServerError) as error:
        message = f"pod {pod.name} cannot take its next lifecycle step: {error}"
        return Retry("LifecycleRefused", message, stalled=isinstance(error, REFUSALS))
    return Continue()


def _is_due(ctx: SetContext, pod: Pod) -> bool:
    if lifecycle.wanted_gate(pod) is not None or pod.drained_at(ops.DELETE_ID) is not None:
        return True
    return (pod.ready or bool(pod.operations)) and bool(ctx.handshake(pod).advance().patch())


def _dry_run_next_write(ctx: SetContext, pod: Pod) -> None:
    obj = ctx.object_of(pod)
    if patch := ctx.handshake(pod).advance().patch():
        patch_pod(ctx, obj, patch, dry_run=True)
    if (gate := lifecycle.wanted_gate(pod)) is not None:
        set_gate(ctx, obj, is_open=gate, dry_run=True)
    if pod.drained_at(ops.DELETE_ID) is not None:
        ctx.check_delete(obj)
