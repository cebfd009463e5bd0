"""The stages of a rollout that judges itself. The first decides how far it may go, and the last says why it waits."""

from msgspec.structs import replace

from controller.collaset.actions import sli_requests
from controller.collaset.api import names
from controller.collaset.api.canary import Progress, SloCheck
from controller.collaset.context import SetContext
from controller.collaset.decide.canary import burn, messages, steering, steps
from controller.collaset.decide.pod import blockers
from controller.kube.jsondiff import round_trip
from controller.runtime import Continue, StageResult, Stop, Terminal
from controller.runtime.conditions import stored_status


def steer_rollout(ctx: SetContext) -> StageResult:
    before = ctx.progress
    _note_first_start(ctx)
    after = current_progress(ctx)
    if after is not None and not after.failed:
        after = _advanced(ctx, after)
        if after is None:
            ctx.status["currentRevision"] = ctx.state.history.updated
            ctx.event("RolledOut", f"All pods serve on revision {ctx.state.history.updated}")
            del ctx.state
    if _asked_slo(before) not in ("", _asked_slo(after)):
        sli_requests.withdraw(ctx, _asked_slo(before))
    _store(ctx, after)
    if _milestone(before) != _milestone(after):
        ctx.save_status()
        _announce(ctx, after)
    follow(ctx, after)
    return Continue()


def current_progress(ctx: SetContext) -> Progress | None:
    """The stored progress, or that of a rollout which begins now, with a person's requests applied."""
    progress, annotations = ctx.progress, ctx.object.annotations
    judged = ctx.spec.judges_rollouts and not ctx.status.get("neverServed")
    if not (judged or progress or names.ABORT in annotations):
        return None
    history = ctx.state.history
    if progress is None or progress.revision != history.updated:
        if history.updated == history.current:
            return None
        progress = steps.begun(history.updated)
    progress = steps.as_requested(progress, ctx.spec, annotations)
    # A failure outlasts the fields that led to it. Otherwise removing them would roll the bad revision out.
    return progress if judged or progress.failed else None


def follow(ctx: SetContext, progress: Progress | None) -> None:
    """Makes the rest of the sync follow the rollout. The stored spec is never changed."""
    if progress is None:
        return
    history = ctx.state.history
    # The two are the same if someone has deleted the good revision. The pods then stay as they are.
    if progress.phase == "RolledBack" and history.current != history.updated:
        good = history.revisions[history.current]
        ctx.steer(steering.reverted(ctx.spec, good), good)
    else:
        ctx.steer(steering.limited(ctx.spec, progress), history.revisions[history.updated])


def _note_first_start(ctx: SetContext) -> None:
    """Until a new set has had a pod that serves, it has no good revision to protect or to return to."""
    is_new = not ctx.status.get("currentRevision") and ctx.spec.judges_rollouts
    if is_new and not ctx.pods:
        ctx.status["neverServed"] = True
    elif ctx.status.get("neverServed") and any(pod.serving for pod in ctx.pods):
        state = ctx.state
        if good := next((pod for pod in state.pods if state.is_stable(pod)), None):
            ctx.status["currentRevision"] = good.version.revision
            del ctx.status["neverServed"], ctx.state


def _advanced(ctx: SetContext, progress: Progress) -> Progress | None:
    check, gate = progress.slo, ctx.spec.slo_gate
    if check is not None and (gate is None or gate.name != check.name):
        progress = replace(progress, slo=None)
    elif check is not None and burn.is_open(check):
        progress = replace(progress, slo=sli_requests.answered(ctx, check, progress.judged_since))
    blocker = blockers.worst(ctx.pods, ctx.rule_sets, ctx.time) if progress.waiting_since else None
    update = ctx.condition("Update") or {}
    cause = update.get("message", "") if update.get("status") == "False" else str(blocker or "")
    return steps.advanced(progress, ctx.spec, steering.counts_of(ctx.state), ctx.time, cause)


def _asked_slo(progress: Progress | None) -> str:
    return progress.slo.name if progress and progress.slo and not progress.failed else ""


def _store(ctx: SetContext, progress: Progress | None) -> None:
    status = ctx.status
    failed = status.pop("failedRevisions", ())
    status.pop("rollout", None)
    if progress is not None:
        status["rollout"] = round_trip(progress)
    if failed or progress:
        history = ctx.state.history
        kept = {name for name in failed if name in history.revisions} - {history.updated}
        kept |= {progress.revision} if progress and progress.failed else set()
        status.update({"failedRevisions": sorted(kept)} if kept else {})


def _milestone(progress: Progress | None) -> object:
    """What must be stored before a pod is touched for it, or before a person's request is removed."""
    if progress is None:
        return None
    return progress.revision, progress.step, progress.promoted_through, progress.failed and progress.phase


def _announce(ctx: SetContext, progress: Progress | None) -> None:
    if progress is None:
        return
    if progress.failed:
        reason = "RolledBack" if progress.phase == "RolledBack" else "RolloutFailed"
        ctx.event(reason, progress.message, warning=True)
    elif progress.promoted_through < progress.step:
        goal = f"{steps.pods_at(ctx.spec, progress.step)} of {ctx.spec.replicas} pods"
        ctx.event("RolloutStep", f"Revision {progress.revision} goes to {goal}")


def await_rollout(ctx: SetContext) -> StageResult:
    progress, spec = ctx.progress, ctx.spec
    if handled := _handled_requests(ctx):
        ctx.patch(ctx.object, {"metadata": {"annotations": dict.fromkeys(handled)}})
    awaits_pods = ctx.status.get("neverServed") or (progress and progress.phase == "Updating")
    if awaits_pods and (wait := ctx.state.time_until_next_stable()):
        ctx.wake_after(wait)
    if progress is None:
        return Continue()
    if progress.failed:
        return Terminal(
            progress.reason, messages.failure(progress, spec, ctx.name, ctx.state.history.current)
        )
    progress = _keep_asking(ctx, progress)
    for moment in (steps.deadline(progress, spec), steps.pause_end(progress, spec)):
        if moment is not None and moment > ctx.time:
            ctx.wake_after(moment - ctx.time)
    if progress.phase == "Resting":
        return Continue()
    return Stop(*messages.wait(progress, spec, ctx.name, ctx.time))


def _handled_requests(ctx: SetContext) -> list[str]:
    """Kuperator's CRD drops `status.rollout`, so there the annotation is all that stores an abort."""
    annotations, progress = ctx.object.annotations, ctx.progress
    is_aborted = progress is not None and annotations.get(names.ABORT) == progress.revision
    stays = names.ABORT if is_aborted and "rollout" not in stored_status(ctx.object) else ""
    return [key for key in names.ROLLOUT_REQUESTS if key in annotations and key != stays]


def _keep_asking(ctx: SetContext, progress: Progress) -> Progress:
    """Asks for the SLI if that is due, and schedules the sync that looks for the answer or asks again."""
    gate, end = ctx.spec.slo_gate, steps.pause_end(progress, ctx.spec)
    if gate is None or not progress.judged_since:
        return progress
    if ctx.time >= burn.next_question(progress, end):
        start = burn.window_start(progress, ctx.time)
        progress = replace(progress, slo=sli_requests.ask(ctx, progress.slo or SloCheck(gate.name), start))
        _store(ctx, progress)
    ctx.wake_after(burn.next_question(progress, end) - ctx.time)
    if progress.slo and burn.is_open(progress.slo):
        ctx.wake_after(burn.next_look(progress.slo, ctx.time))
    return progress
