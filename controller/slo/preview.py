"""For `kubestage plan`: the calls that would change Datadog. It asks Datadog nothing, so it needs no keys."""

from controller.runtime import Step
from controller.slo.context import SloContext
from controller.slo.desired import definition_of, differences, digest, type_in
from controller.slo.spec import ADOPT_ANNOTATION, DATADOG_SLOS, WithSpec
from controller.slo.validation import refusal, type_change
from informers import Object

_COLLECTION = "/api/v1/slo"


def plan(ctx: SloContext) -> list[Step]:
    if ctx.object.deleting:
        return [_about(ctx, "refuse", "the resource is being deleted")]
    if problem := refusal(ctx.object):
        return [_about(ctx, "refuse", problem)]
    stored = ctx.get(DATADOG_SLOS, ctx.name)
    if ctx.id_to_adopt and not _adoption_was_refused(ctx, stored):
        reason = f"{ADOPT_ANNOTATION} names this SLO: its definition is overwritten, if it can be adopted"
        return [Step("call", "Datadog", f"PUT {_COLLECTION}/{ctx.id_to_adopt}", reason, risk="data")]
    if not ctx.known.id:
        post = Step("call", "Datadog", f"POST {_COLLECTION}", "no SLO is known for this resource")
        wait = _about(
            ctx, "wait", "an earlier create may have reached Datadog; if so, its SLO is used instead"
        )
        return [wait, post] if ctx.claim.open else [post]
    if ctx.known.current_hash == ctx.wanted_digest:
        return []
    return [_update(ctx, stored)]


def _adoption_was_refused(ctx: SloContext, stored: Object | None) -> bool:
    """The annotation is not new, and the resource is in sync with another SLO all the same."""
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
    return Step("call", "Datadog", f"PUT {_COLLECTION}/{ctx.known.id}", reason)


def _about(ctx: SloContext, action: str, reason: str) -> Step:
    return Step(action, DATADOG_SLOS.kind, ctx.name, reason)
