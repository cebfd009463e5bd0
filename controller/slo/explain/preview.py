"""For `kubestage plan`: the calls that would change Datadog. It asks Datadog nothing, so it needs no keys."""

from controller.runtime import Step
from controller.slo.api.spec import ADOPT_ANNOTATION, DATADOG_SLOS, POLICY_ANNOTATION, WithSpec
from controller.slo.context import SloContext
from controller.slo.decide import ownership
from controller.slo.decide.desired import definition_of, differences, digest, type_in
from controller.slo.decide.record import Origin, OwnerState
from controller.slo.decide.validation import refusal, type_change
from informers import Object

_COLLECTION = "/api/v1/slo"


def plan(ctx: SloContext) -> list[Step]:
    if ctx.object.deleting:
        return [_about(ctx, "refuse", "the resource is being deleted"), *_deletion(ctx)]
    if problem := refusal(ctx.object):
        return [_about(ctx, "refuse", problem)]
    stored = ctx.get(DATADOG_SLOS, ctx.name)
    return [*_calls(ctx, stored), *_policy_change(ctx, stored)]


def _calls(ctx: SloContext, stored: Object | None) -> list[Step]:
    record = ctx.record
    has_slo = bool(ctx.known.id or record.id) and record.standing != OwnerState.COPY
    owns_it = (record.id, record.standing) == (ctx.id_to_adopt, OwnerState.OWNER)
    if ctx.id_to_adopt and not owns_it and not _adoption_was_refused(ctx, stored):
        objection = ownership.objection_to_adoption(ctx.object, ctx.id_to_adopt, set(), ctx.resources)
        if not objection:
            reason = f"{ADOPT_ANNOTATION} names this SLO: its definition is overwritten, if it can be adopted"
            return [Step("call", "Datadog", f"PUT {_COLLECTION}/{ctx.id_to_adopt}", reason, risk="data")]
        if not has_slo:
            return [_about(ctx, "refuse", f"cannot adopt SLO {ctx.id_to_adopt}: {objection}")]
    if objection := ownership.objection_to_update(record):
        return [_about(ctx, "refuse" if record.standing == OwnerState.DISPLACED else "wait", objection)]
    if record.standing == OwnerState.UNCONFIRMED:
        if ownership.other_manager(ctx.object, record.id, set(), ctx.resources):
            has_slo = False
        elif record.origin == Origin.RESTORED and not ctx.known.id:
            reason = "the resource is restored from a backup: it takes its SLO, unless the former owner lives"
            return [Step("call", "Datadog", f"PUT {_COLLECTION}/{record.id}", reason)]
    if not has_slo:
        post = Step("call", "Datadog", f"POST {_COLLECTION}", f"no SLO is known for {ctx.name}")
        wait = _about(
            ctx, "wait", "an earlier create may have reached Datadog; if so, its SLO is used instead"
        )
        return [wait, post] if ctx.intent.open else [post]
    if ctx.known.current_hash == ctx.wanted_digest:
        return []
    return [_update(ctx, stored)]


def _policy_change(ctx: SloContext, stored: Object | None) -> list[Step]:
    record = ctx.record
    was_kept = stored is not None and ownership.reason_to_keep(record, stored.annotations)
    if not (record.id and was_kept) or ownership.reason_to_keep(record, ctx.object.annotations):
        return []
    reason = f"{POLICY_ANNOTATION}: deleting the resource will delete SLO {record.id} and its history"
    return [Step("update", DATADOG_SLOS.kind, ctx.name, reason, "data")]


def _deletion(ctx: SloContext) -> list[Step]:
    """The DELETE that a pending deletion would send after this edit, which may change the policy."""
    if not ctx.record.id or ownership.reason_to_keep(ctx.record, ctx.object.annotations):
        return []
    request = f"DELETE {_COLLECTION}/{ctx.record.id}"
    return [Step("call", "Datadog", request, "its resource is deleted", risk="data")]


def _adoption_was_refused(ctx: SloContext, stored: Object | None) -> bool:
    """Whether the adopt annotation is unchanged and the resource is in sync with another SLO anyway."""
    unchanged = stored is not None and stored.annotations.get(ADOPT_ANNOTATION) == ctx.id_to_adopt
    return unchanged and ctx.known.sync_status == "OK"


def _update(ctx: SloContext, stored: Object | None) -> Step:
    old = (
        definition_of(stored.view(WithSpec).spec, ctx.object.uid) if stored and not refusal(stored) else None
    )
    stored_type = type_in(ctx.known.current_hash)
    if not stored_type and old and ctx.known.sync_status == "OK":
        stored_type = old.type
    if stored_type and (problem := type_change(stored_type, ctx.wanted.type)):
        return _about(ctx, "refuse", problem)
    if old and digest(old) == ctx.known.current_hash:
        reason = f"changes {', '.join(differences(ctx.wanted, old))}"
    else:
        reason = "Datadog does not have this definition yet"
    return Step("call", "Datadog", f"PUT {_COLLECTION}/{ctx.known.id or ctx.record.id}", reason)


def _about(ctx: SloContext, action: str, reason: str) -> Step:
    return Step(action, DATADOG_SLOS.kind, ctx.name, reason)
