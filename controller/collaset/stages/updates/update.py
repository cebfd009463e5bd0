"""Updates outdated pods: dry-runs the change, drains each pod, changes it, and returns it to service."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import msgspec

from controller.collaset.actions.pod_writes import LONGEST_OVERDUE, REFUSALS, end_delegation, not_changed
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.batches import Writes, first_few
from controller.collaset.context import SetContext
from controller.collaset.decide import template_checks, update_waits, updating
from controller.collaset.decide.rollout import Change, Rollout
from controller.collaset.decide.setbacks import Setbacks
from controller.collaset.decide.updating import UpdateActions, UpdateRestrictions
from controller.collaset.stages.scale import cancel_scale_in_patch
from controller.collaset.stages.updates import pod_changes
from controller.collaset.stages.updates.dry_runs import (
    DryRunResult,
    dry_run_target,
    dry_run_version,
    short_of_room,
)
from controller.collaset.stages.working_set import check_working_set
from controller.collaset.state.claims import Claim
from controller.collaset.state.id_pool import Edits
from controller.runtime import Continue, Retry, StageResult, Stop, Terminal
from informers import ApiError, Conflict, Forbidden, NotFound

_ACCEPTED = "accepted versions"
_SETBACKS = "update setbacks"
# Once the dry runs of more pods than this are refused, the other pods wait for the next sync.
_MAX_REFUSED_PODS = 3


def update(ctx: SetContext) -> StageResult:
    check_working_set(ctx)  # a drain that this sync has begun may have changed who is next
    setbacks = ctx.recall(_SETBACKS, Setbacks) or Setbacks()
    try:
        return _Update(ctx, setbacks).run()
    finally:
        ctx.remember(_SETBACKS, msgspec.to_builtins(setbacks, order="deterministic") or None)


class _Update:
    """One run of the stage."""

    def __init__(self, ctx: SetContext, setbacks: Setbacks) -> None:
        self._ctx, self._setbacks = ctx, setbacks
        self._writes = Writes(ctx)
        self._dry_run = DryRunResult()
        #: The versions that this sync has dry-run.
        self._tried: set[Version] = set()

    def run(self) -> StageResult:
        ctx = self._ctx
        self._setbacks.review(ctx.rollout)
        self._dry_run_targets(updating.targets_in_play(ctx.rollout), afresh=updating.unborn(ctx.rollout))
        held = _amend_claims(ctx, self._writes, self._dry_run)
        rollout = ctx.rollout
        actions = self._decide(rollout, held | self._setbacks.held(rollout))
        ctx.save_pool(actions.entries | self._fall_back(rollout))
        self._act(rollout, actions)
        for wait in (actions.wake_in, self._setbacks.next_attempt(ctx.time)):
            if wait is not None:
                ctx.wake_after(wait)
        return self._conclude(rollout)

    def _dry_run_targets(self, targets: set[Version], *, afresh: Collection[Version]) -> None:
        """Dry-runs the target versions, except those that passed in an earlier sync and are not named in `afresh`."""
        ctx = self._ctx
        if ctx.spec.paused:
            return
        rollout = ctx.rollout
        accepted = targets.intersection(ctx.recall(_ACCEPTED, list[Version]) or ()) - set(afresh)
        accepted = {
            version for version in accepted if not template_checks.unknown_field(rollout.state, version)
        }
        for version in sorted(targets - accepted - self._tried):
            self._tried.add(version)
            if dry_run_target(ctx, rollout, version, self._dry_run):
                accepted.add(version)
        ctx.remember(_ACCEPTED, sorted(accepted) or None)

    def _decide(self, rollout: Rollout, held: set[int]) -> UpdateActions:
        """The next steps, less those that a dry run shows to be refused. A refused pod gives its turn to another."""
        passed: set[int] = set()
        refused: set[int] = set()
        while True:
            short = short_of_room(self._ctx, rollout, self._dry_run)
            restrictions = UpdateRestrictions(
                self._dry_run.refusals, held | refused | set(short), self._dry_run.quota_is_full
            )
            actions = updating.update_actions(rollout, restrictions)
            # An earlier sync's answer will not do for a pod that cannot be brought back.
            removing = (*actions.begin, *actions.apply, *actions.replace)
            if stale := {change.target for change in removing if change.method != "in-place"} - self._tried:
                self._dry_run_targets(updating.targets_in_play(rollout) | stale, afresh=stale)
                if self._dry_run.refusals or self._dry_run.quota_is_full:
                    continue
            starting = (*actions.relabel, *actions.resize, *actions.replace, *actions.begin, *actions.stalled)
            untried = [change for change in starting if change.instance.id not in passed]
            good, bad = self._dry_run_changes(rollout, untried)
            if len(good) == len(untried):
                lack = next(iter(short.values()), "") or updating.lack_of_room(
                    rollout, self._dry_run.over_quota
                )
                self._writes.errors += [Forbidden(lack)] if lack else []
                return actions
            passed |= good
            refused |= bad
            if len(refused) > _MAX_REFUSED_PODS or len(good) + len(bad) < len(untried):
                # Pods that are drained already go on, since the change itself is their test.
                idle = {key for key, change in rollout.changes.items() if not change.pod.undergoing}
                held = held | (idle - passed)
                passed |= {change.instance.id for change in actions.stalled}
                held |= {change.instance.id for change in untried} - passed

    def _dry_run_changes(self, rollout: Rollout, changes: list[Change]) -> tuple[set[int], set[int]]:
        """The IDs whose dry run passed, and those that were refused."""
        refused: dict[int, Exception] = {}

        def dry_run(change: Change) -> None:
            try:
                with_gate = change is changes[0] or bool(change.pod.undergoing)
                pod_changes.dry_run(self._ctx, rollout.state, change, with_gate=with_gate)
            except REFUSALS as error:
                refused[change.instance.id] = error
                raise

        trials = Writes(self._ctx)
        passed = trials.each(changes, dry_run)
        self._writes.errors += [error for error in trials.errors if not isinstance(error, REFUSALS)]
        self._writes.unfinished |= trials.unfinished
        self._setbacks.accept(passed)
        for change in (change for change in changes if change.instance.id in refused):
            self._refuse(change, refused[change.instance.id])
        return {change.instance.id for change in passed}, set(refused)

    def _refuse(self, change: Change, error: Exception) -> None:
        self._setbacks.refuse(change, f"pod {change.pod.name} is left as is: {error}", self._ctx.time)

    def _fall_back(self, rollout: Rollout) -> Edits:
        """Gives an ID its old version back, if its pod was deleted for a version that is now refused."""
        entries = updating.fallbacks(rollout, self._dry_run.refusals)
        versions = sorted({entry.version for entry in entries.values()})
        accepted = [
            version
            for version in versions
            if dry_run_version(self._ctx, rollout.state, version, DryRunResult(), strict=False)
        ]
        return {key: entry for key, entry in entries.items() if entry.version in accepted}

    def _act(self, rollout: Rollout, actions: UpdateActions) -> None:
        ctx, state, writes, setbacks = self._ctx, rollout.state, self._writes, self._setbacks
        self._end(rollout, cancel=actions.cancel, finish=actions.finish)
        writes.each(actions.take_over, lambda pod: end_delegation(ctx, ctx.object_of(pod)))
        writes.each(actions.call_off, partial(pod_changes.call_off_replacement, ctx))
        applied = self._change(rollout, actions.apply, partial(pod_changes.apply, ctx, state))
        uids = {change.pod.uid for change in applied}
        setbacks.end_drains(uids)
        setbacks.undone -= uids
        self._change(rollout, actions.relabel, partial(pod_changes.relabel, ctx, state))
        self._change(rollout, actions.resize, partial(pod_changes.resize, ctx, state))
        if len(applied) < len(actions.apply) and (writes.errors or setbacks.messages):
            return
        self._change(rollout, actions.replace, partial(pod_changes.ask_for_replacement, ctx))
        recorded = ctx.state if actions.begin else state
        begun = self._change(rollout, actions.begin, partial(pod_changes.begin, ctx, recorded))
        setbacks.draining |= {change.pod.uid: change.pod.version for change in begun}

    def _end(self, rollout: Rollout, *, cancel: Sequence[Pod], finish: Sequence[Pod]) -> None:
        ctx, undone = self._ctx, rollout.undone
        self._setbacks.end_drains({pod.uid for pod in (*cancel, *finish)})
        self._writes.each(cancel, lambda pod: pod_changes.cancel(ctx, pod, undone=pod.uid in undone))
        self._writes.each(finish, lambda pod: pod_changes.finish(ctx, pod, undone=pod.uid in undone))

    def _change(
        self, rollout: Rollout, changes: list[Change], write: Callable[[Change], None]
    ) -> list[Change]:
        """Makes a write for each change, and returns those that took effect. Refused pods return to service."""
        errors: dict[int, ApiError | None] = {}

        def attempt(change: Change) -> None:
            errors[change.instance.id] = None
            try:
                write(change)
            except ApiError as error:
                errors[change.instance.id] = error
                raise

        writes = Writes(self._ctx)
        done = writes.each(changes, attempt)
        self._writes.unfinished |= writes.unfinished
        if not writes.errors:
            return done
        given_up = []
        for change in changes:
            error = errors.get(change.instance.id)
            if error is None or isinstance(error, Conflict | NotFound):
                continue
            if isinstance(error, REFUSALS) or _is_overdue(rollout, change):
                self._note_failure(rollout, change, error)
                given_up.append(change)
            else:
                self._writes.errors.append(error)
        untried = [change for change in changes if change.instance.id not in errors] if given_up else []
        pods = (self._ctx.object_of(change.pod).derive(Pod) for change in (*given_up, *untried))
        endings = [(updating.ending(pod), pod) for pod in pods if pod.undergoing == ops.UPDATE]
        self._end(
            self._ctx.rollout,
            cancel=[pod for step, pod in endings if step == "cancel"],
            finish=[pod for step, pod in endings if step == "finish"],
        )
        return done

    def _note_failure(self, rollout: Rollout, change: Change, error: ApiError) -> None:
        """If a dry run fails too, dry runs will tell when to go on. Otherwise the update waits and tries one pod."""
        try:
            pod_changes.dry_run(self._ctx, rollout.state, change, with_gate=False)
        except ApiError:
            self._refuse(change, error)
        else:
            cause = f"pod {change.pod.name} could not be updated: {error}"
            self._setbacks.fail(change.instance.id, change.target, cause, self._ctx.time)

    def _conclude(self, rollout: Rollout) -> StageResult:
        ctx = self._ctx
        result = self._writes.result("UpdateFailed")
        if not self._writes.errors:
            result = self._obstacle(rollout) or result
        if isinstance(result, Retry | Terminal):
            ctx.set_condition("Update", False, result.reason, result.message)
            ctx.event(result.reason, result.message, warning=True, once=True)
            return result
        ctx.set_condition("Update", True, "Updated")
        if not rollout.changes or not isinstance(result, Continue):
            return result
        if ctx.spec.paused:
            return Stop("Paused", f"spec.paused holds back the update of {rollout.outdated} pods")
        return Stop("Updating", update_waits.progress(rollout))

    def _obstacle(self, rollout: Rollout) -> Retry | Terminal | None:
        # No watch tells when an admission policy changes, so its refusals are retried.
        for version, answer in self._dry_run.refusals.items():
            message = f"no pod is updated to {version.revision}, which is refused: {answer}"
            return Retry("UpdateFailed", message, stalled=True)
        if messages := self._setbacks.messages:
            waits = (
                bool(self._setbacks.refusals) or self._setbacks.next_attempt(rollout.state.now) is not None
            )
            return Retry("UpdateFailed", first_few(messages), stalled=waits)
        if message := update_waits.left_as_is(rollout):
            return Terminal("UpdateFailed", message)
        if request := updating.consent_needed(rollout):
            return Terminal("ClaimsNeedConsent", request)
        return None


def _is_overdue(rollout: Rollout, change: Change) -> bool:
    state, drained = rollout.state, change.pod.drained_at(ops.SET_ID)
    delay = state.spec.update_strategy.operation_delay_seconds
    return drained is not None and state.now >= drained + delay + LONGEST_OVERDUE


def _amend_claims(ctx: SetContext, writes: Writes, dry_run: DryRunResult) -> set[int]:
    """Grows and relabels claims for their target versions. Returns the IDs for which that is not done yet."""
    changes = ctx.rollout.changes
    amendments = [
        (instance.id, claim, patch)
        for instance, claim, patch in updating.claim_amendments(ctx.rollout)
        if instance.id not in changes or changes[instance.id].target not in dry_run.refusals
    ]
    amended = writes.each(amendments, lambda item: _amend(ctx, item[1], item[2]))
    done = {claim.name for _, claim, _ in amended}
    return {instance_id for instance_id, claim, _ in amendments if claim.name not in done}


def _amend(ctx: SetContext, claim: Claim, patch: Json) -> None:
    """Patches a claim. The dry run comes first, since a patch that half succeeds would not be repeated."""
    for send in (ctx.check_patch, ctx.patch):
        after = send(ctx.object_of(claim), patch).derive(Claim)
        if "resources" in patch.get("spec", ()) and after.spec.get("resources") == claim.spec.get(
            "resources"
        ):
            raise not_changed(f"claim {claim.name}", ["spec.resources"])
        if after.hash != patch["metadata"]["labels"][names.CLAIM_HASH]:
            raise not_changed(f"claim {claim.name}", [f"metadata.labels[{names.CLAIM_HASH}]"])


def return_to_service(ctx: SetContext, writes: Writes, pods: Sequence[Pod]) -> None:
    """Puts drained pods back into service. Works on an invalid spec."""
    ctx.remember(_SETBACKS, None)
    updated = [(updating.ending(pod), pod) for pod in pods if pod.live and pod.undergoing == ops.UPDATE]
    writes.each([pod for step, pod in updated if step == "cancel"], partial(pod_changes.cancel, ctx))
    writes.each([pod for step, pod in updated if step == "finish"], partial(pod_changes.finish, ctx))
    scaled = [pod for pod in pods if pod.live and pod.undergoing == ops.SCALE_IN]
    writes.each(scaled, lambda pod: ctx.patch(ctx.object_of(pod), cancel_scale_in_patch(ctx, pod)))
