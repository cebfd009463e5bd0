"""Making the SLO: look for a forgotten one, claim the right to create, POST once, store the id."""

from collections.abc import Callable

from controller.runtime import Continue, RequeueAfter, Retry, StageResult
from controller.slo.claim import Claim, Phase
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog import NoAnswer, NotDone, Slo
from controller.slo.duplicates import to_adopt
from controller.slo.schedule import claim_freshness, poll_delay
from controller.slo.status import (
    announce_created,
    record_created,
    record_duplicates,
    reported_duplicates,
    why_kept,
)
from informers import ApiError, Conflict, NotFound

# Past this the claim stays open, and a later sync finds the SLO by its tag.
_WRITE_ATTEMPTS = 8


def recover(ctx: SloContext) -> StageResult:
    """Adopts an SLO that has our owner tag, or waits until an open claim can no longer produce one."""
    if not ctx.checking or ctx.slo is not None:
        return Continue()
    if not ctx.is_current():
        return START_OVER
    return find_or_wait(ctx)


def find_or_wait(ctx: SloContext) -> StageResult:
    claim = ctx.claim
    # Taken before the list: an empty one counts only if it began after the window had passed.
    waited = ctx.claim_age()
    expired = waited >= ctx.settings.settle_window
    hits = ctx.confirmed(ctx.listed_ids(thorough=claim.in_doubt and (expired or not claim.open)))
    lost_id = ctx.known.id
    if not claim.open and (returned := next((slo for slo in hits if slo.id == lost_id), None)):
        ctx.slo = returned  # its 404s have passed
        return Continue()
    # Beside an SLO that we did not make, any other can only be a copy.
    free = [] if lost_id and claim.never_created else [slo for slo in hits if not ctx.other_manager(slo)]
    if found := to_adopt(free, ctx.known.creator, claim, reported_duplicates(ctx)):
        record_created(ctx, found)
        ctx.set_claim(claim.doubted())
        ctx.save_status()
        announce_created(ctx, found, lost_id)
        ctx.slo = found
        return Continue()
    if claim.open and not expired:
        return wait_for_claim(ctx, waited)
    reasons = {slo.id: why_kept(ctx, slo, ctx.known.creator) or "it was kept before" for slo in hits}
    record_duplicates(ctx, reasons)
    return Continue()


def wait_for_claim(ctx: SloContext, waited: float) -> StageResult:
    window = ctx.settings.settle_window
    message = f"an earlier create may have reached Datadog; looking for its SLO for up to {window:g} s"
    return RequeueAfter(poll_delay(waited, ctx.settings), "AwaitingCreate", message)


def create(ctx: SloContext) -> StageResult:
    if not ctx.checking or ctx.slo is not None:
        return Continue()
    began = ctx.monotonic()
    claim = _stake_claim(ctx)
    if ctx.monotonic() - began > claim_freshness(ctx.settings):
        _withdraw(ctx, claim)
        return Retry("ClaimTooOld", "storing the claim took so long that its window might not cover a create")
    try:
        slo = ctx.datadog.create(ctx.wanted)
    except NotDone:
        _withdraw(ctx, claim)
        raise
    except NoAnswer as error:
        return Retry("NoAnswer", f"{error}; the SLO may exist, so it is looked for first", at_least=1.0)
    return _store(ctx, slo, claim)


def _stake_claim(ctx: SloContext) -> Claim:
    """Guarded by the version that `recover` read before its list, so of two rivals only one gets through."""
    claim = ctx.claim.renewed(ctx.token())
    ctx.set_claim(claim)
    try:
        ctx.save_status()
    except ApiError:
        # The draft is stored when the sync ends, and must not then hold a claim that no POST follows.
        ctx.set_claim(claim.answered())
        raise
    ctx.claim_age()  # starts its clock
    return claim


def _withdraw(ctx: SloContext, claim: Claim) -> None:
    _write_status(ctx, lambda: _close(ctx, claim))


def _close(ctx: SloContext, claim: Claim) -> None:
    if ctx.claim == claim:  # otherwise a rival has closed or replaced it
        ctx.set_claim(claim.answered())


def _store(ctx: SloContext, slo: Slo, claim: Claim) -> StageResult:
    lost_id, sent, generation = ctx.known.id, ctx.wanted_digest, ctx.object.generation
    stored_by_us = False

    def edit() -> None:
        nonlocal stored_by_us
        _close(ctx, claim)
        stored_by_us = ctx.known.id in ("", lost_id)
        if stored_by_us:
            record_created(ctx, slo)
            ctx.status["currentHash"] = sent
        elif ctx.known.id != slo.id and ctx.claim.phase == Phase.SETTLED:
            ctx.set_claim(claim.doubted())  # another id got there first, so ours is for the sweep

    if not _write_status(ctx, edit):
        ctx.datadog.delete(slo.id, False)  # the resource is gone, and nobody else will come for it
        return START_OVER
    if stored_by_us:
        announce_created(ctx, slo, lost_id)
    unchanged = stored_by_us and ctx.object.generation == generation and not ctx.object.deleting
    return Continue() if unchanged else START_OVER


def _write_status(ctx: SloContext, edit: Callable[[], None]) -> bool:
    """Repeats the edit on each newer version until it is stored. False if the resource is gone."""
    for _ in range(_WRITE_ATTEMPTS):
        edit()
        try:
            ctx.save_status()
        except (Conflict, NotFound):
            if not ctx.refresh():
                return False
        else:
            return True
    raise Conflict(f"{ctx.object.key} keeps changing")
