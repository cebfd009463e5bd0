"""The pod lifecycle controller. It runs each controlled pod's handshake, its delegated update and its deletion."""

import contextlib
from collections.abc import Iterable

import msgspec

from controller.collaset.actions.pod_writes import (
    REFUSALS,
    check_deletion,
    ends_drain,
    held_deletions,
    patch_pod,
    set_gate,
)
from controller.collaset.api import failed_deletion, names
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import DRAIN_DELAY, checked_or_none
from controller.collaset.decide.pod import lifecycle, transition_rules
from controller.collaset.pod_controllers.delegated_update import apply_update, finish_update
from controller.collaset.pod_controllers.pod_context import PodContext
from controller.collaset.revision_store import may_be_ours
from controller.kube.resources import CONTROLLER_REVISIONS, PODS, SERVICES
from controller.runtime import (
    Continue,
    Controller,
    Done,
    Listers,
    Rule,
    StageResult,
    Watch,
    changed_beyond_status,
    controller_key,
)
from informers import ApiError, NotFound, Object, ServerError, View
from informers.stored_json import decode_stored

# Services are polled, not watched, since only a pod that lacks an expected finalizer needs one.
_SERVICE_RECHECK = 15.0
# No watch reports when admission stops refusing a deletion.
_REFUSAL_RECHECK = 30.0


class _ServiceSpec(View, frozen=True):
    selector: dict[str, str] | None = None


class _Service(View, frozen=True):
    spec: _ServiceSpec = _ServiceSpec()


def _is_idle(pod: Object) -> bool:
    return not pod.derive(lifecycle.needs_attention)


def skip_idle(ctx: PodContext) -> StageResult:
    return Done() if _is_idle(ctx.object) else Continue()


def check_expectations(ctx: PodContext) -> StageResult:
    """Stops expecting a Service's finalizer once that Service is gone or selects other pods."""
    if names.AVAILABLE_CONDITIONS not in ctx.object.annotations:
        return Continue()
    if lifecycle.expected_finalizers(ctx.pod) is None:
        ctx.event(
            "MalformedLifecycle",
            f"the annotation {names.AVAILABLE_CONDITIONS} is unreadable; ignored",
            warning=True,
            once=True,
        )
    services = [source for source in lifecycle.missing_finalizers(ctx.pod) if source.startswith("Service/")]
    stale = [source for source in services if not _selects(ctx, source)]
    if len(stale) < len(services):
        ctx.wake_after(_SERVICE_RECHECK)
    if stale:
        stored = ctx.object.annotations[names.AVAILABLE_CONDITIONS]
        others = decode_stored(stored, dict[str, msgspec.Raw], None) or {}
        expected = lifecycle.expected_finalizers(ctx.pod) or {}
        kept = {source: name for source, name in expected.items() if source not in stale}
        text = msgspec.json.encode({**others, "expectedFinalizers": kept}).decode()
        ctx.patch(ctx.object, {"metadata": {"annotations": {names.AVAILABLE_CONDITIONS: text}}})
    return Continue()


def _selects(ctx: PodContext, source: str) -> bool:
    namespace, _, name = source.removeprefix("Service/").partition("/")
    plausible = namespace == ctx.namespace and name.replace("-", "").isalnum()
    service = ctx.read(SERVICES, name) if plausible else None
    return (
        service is not None
        and (service.view(_Service).spec.selector or {}).items() <= ctx.object.labels.items()
    )


def advance(ctx: PodContext) -> StageResult:
    with contextlib.suppress(NotFound):
        _move_labels(ctx, begin_deletion=_may_begin_deletion(ctx))
        if (gate := lifecycle.wanted_gate(ctx.pod)) is not None:
            set_gate(ctx, ctx.object, is_open=gate)
        _move_labels(ctx)
        _warn_and_wait(ctx)
        return Continue()
    return Done("PodGone")


def _may_begin_deletion(ctx: PodContext) -> bool:
    pod = ctx.pod
    if not pod.to_delete or ops.OPERATING in pod.operations.get(ops.DELETE_ID, {}):
        return False
    # A set begins the drain of its serving pods itself, as its maxUnavailable allows.
    if pod.awaits_deletion and controller_key(ctx.object, names.COLLA_SETS):
        return False
    if ctx.set_is_ending:
        return True
    if held_deletions(ctx, [pod]):
        return False
    try:
        check_deletion(ctx, ctx.object)
    except (*REFUSALS, ServerError) as error:
        message = f"not drained, since it cannot be deleted: {error}"
        ctx.event("DeletingFailed", message, warning=True, once=True)
        ctx.wake_after(_REFUSAL_RECHECK)
        return False
    return True


def _move_labels(ctx: PodContext, *, begin_deletion: bool = False) -> None:
    pod = ctx.pod
    handshake = ctx.handshake(pod)
    if begin_deletion:
        handshake.begin(ops.DELETE_ID, ops.DELETE, deletes=True)
    elif ops.DELETE_ID in pod.operations and not pod.to_delete:
        handshake.undo(ops.DELETE_ID)
    if patch := handshake.advance().patch():
        patch_pod(ctx, ctx.object, patch)


def _warn_and_wait(ctx: PodContext) -> None:
    for operation, steps in ctx.pod.operations.items():
        if ops.lacks_type(steps):
            missing = ops.label(ops.TYPE, operation)
            ctx.event(
                "MalformedLifecycle",
                f"operation {operation!r} cannot begin without the label {missing}",
                warning=True,
                once=True,
            )
        if ops.PREPARING in steps and ctx.pod.ready:
            left = ops.time_of(steps[ops.PREPARING]) + lifecycle.UNREADY_WAIT - ctx.time
            if left > 0:
                ctx.wake_after(min(left, lifecycle.UNREADY_WAIT))


def delete_by_label(ctx: PodContext) -> StageResult:
    drained = ctx.pod.drained_at(ops.DELETE_ID)
    if not ctx.pod.to_delete or drained is None:
        return Continue()
    valid = checked_or_none(ctx.owner) if ctx.owner else None
    if (left := drained + (valid.spec.deletion_delay if valid else DRAIN_DELAY) - ctx.time) > 0:
        ctx.wake_after(left)
        return Continue()
    try:
        ctx.delete(ctx.object, if_unchanged=True)  # the label may have been taken off meanwhile
    except ApiError as error:
        if ctx.set_is_ending or not ends_drain(error, overdue=-left):
            raise
        record = failed_deletion.annotation_after(ctx.pod, str(error), ctx.time)
        undo = ctx.handshake(ctx.pod).undo(ops.DELETE_ID).advance()
        patch_pod(ctx, ctx.object, undo.patch(annotations=record))
        ctx.event(
            "DeletingFailed", f"put back into service, since it cannot be deleted: {error}", warning=True
        )
        return advance(ctx)
    ctx.event("PodDeleted", "drained, and deleted for its to-delete label")
    return Continue()


def _pods_at_a_check(rule_set: Object, listers: Listers) -> Iterable[str]:
    return [
        obj.key
        for obj in listers[PODS].list(rule_set.namespace)
        if transition_rules.stage_of(obj.derive(Pod))
    ]


def _pods_to_delete(owner: Object, listers: Listers) -> Iterable[str]:
    return [obj.key for obj in listers[PODS].owned_by(owner.uid) if obj.derive(Pod).to_delete]


def lifecycle_controller() -> Controller[PodContext]:
    return Controller(
        name="pod-lifecycle",
        resource=PODS,
        selector=names.CONTROLLED,
        when=lambda old, new: True,
        is_idle=_is_idle,
        context=PodContext,
        stages=[skip_idle, check_expectations, finish_update, advance, apply_update, delete_by_label],
        watches=[
            Watch(names.POD_TRANSITION_RULES, to=_pods_at_a_check, when=changed_beyond_status),
            Watch(names.COLLA_SETS, to=_pods_to_delete, when=changed_beyond_status),
            Watch(CONTROLLER_REVISIONS, to=lambda obj, listers: (), keep=may_be_ours),
        ],
        synced_condition=False,
        rules=[Rule(PODS, ("patch", "delete")), Rule(PODS, ("patch",), "status"), Rule(SERVICES, ("get",))],
    )
