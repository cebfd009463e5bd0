"""The stages that create the SLO: look for an earlier POST's result, store the intent, POST, store the id."""

from collections.abc import Callable

from msgspec.structs import replace
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from controller.runtime import Continue, RequeueAfter, Retry, StageResult
from controller.slo.context import START_OVER, SloContext
from controller.slo.datadog.port import Definition, NoAnswer, NotDone, Slo
from controller.slo.datadog.tags import Marker
from controller.slo.decide import ownership
from controller.slo.decide.create_intent import CreateIntent, Phase
from controller.slo.decide.desired import fingerprint
from controller.slo.decide.record import Create
from controller.slo.decide.schedule import max_intent_age, poll_delay
from controller.slo.stages.identify import review
from controller.slo.stages.removal import delete_or_release
from controller.slo.stages.status import announce_created, record_created
from informers import ApiError, Conflict, NotFound

# After this many, the intent stays open, and a later sync finds the SLO by its tag.
_WRITE_ATTEMPTS = 8
# Bounds the annotation. While Datadog fails every POST, one is added in each settle window.
_MAX_CREATES = 50


def recover(ctx: SloContext) -> StageResult:
    """Finds the SLO of an unanswered create, or waits until an open intent can no longer produce one."""
    if not ctx.checking or ctx.slo is not None:
        return Continue()
    if not ctx.is_current():
        return START_OVER
    return find_or_wait(ctx)


def find_or_wait(ctx: SloContext) -> StageResult:
    intent, lost_id = ctx.intent, ctx.known.id
    # Read before listing: an empty list counts only if it was requested after the window had passed.
    waited = ctx.intent_age()
    hits = ctx.confirmed(ctx.listed_ids(scan=bool(lost_id) and ctx.may_have_no_tag_slot))
    if not intent.open and (returned := next((slo for slo in hits if slo.id == lost_id), None)):
        ctx.slo = returned  # the 404s were temporary
    elif found := ownership.to_recover(ctx.record, [slo for slo in hits if not ctx.other_manager(slo)]):
        record_created(ctx, found)
        ctx.set_intent(intent.doubted())
        ctx.save_status()
        announce_created(ctx, found, lost_id)
        ctx.slo = found
    elif intent.open and waited < ctx.settings.settle_window:
        return wait_for_create(ctx, waited)
    return Continue() if review(ctx, ctx.slo) else START_OVER


def wait_for_create(ctx: SloContext, waited: float) -> StageResult:
    window = ctx.settings.settle_window
    message = f"an earlier create may have reached Datadog; looking for its SLO for up to {window:g} s"
    return RequeueAfter(poll_delay(waited, ctx.settings), "AwaitingCreate", message)


def create(ctx: SloContext) -> StageResult:
    if not ctx.checking or ctx.slo is not None:
        return Continue()
    ctx.creating = True
    began, wanted = ctx.monotonic(), ctx.wanted
    lost_id, sent, generation = ctx.known.id, ctx.wanted_digest, ctx.object.generation
    intent = _store_intent(ctx)
    try:
        if not record_create(ctx, intent.token, wanted):
            return START_OVER
        if ctx.intent != intent or ctx.monotonic() - began > max_intent_age(ctx.settings):
            _withdraw(ctx, intent)
            return Retry(
                "ClaimTooOld", "storing the claim took so long that its window might not cover a create"
            )
        slo = ctx.datadog.create(Marker.CREATE.added(wanted, intent.token))
    except (ApiError, NotDone):
        _withdraw(ctx, intent)
        raise
    except NoAnswer as error:
        return Retry("NoAnswer", f"{error}; the SLO may exist, so it is looked for first", at_least=1.0)
    stored = _store(ctx, slo, intent, lost_id, sent)
    is_unchanged = ctx.object.generation == generation and not ctx.object.deleting
    return Continue() if stored and is_unchanged else START_OVER


def _store_intent(ctx: SloContext) -> CreateIntent:
    """Stores a new intent. Of two syncs that race, one gets a `Conflict`.

    The write is conditional on the resourceVersion that `recover` read before it listed the SLOs.
    """
    intent = ctx.intent.renewed(ctx.token())
    ctx.set_intent(intent)
    try:
        ctx.save_status()
    except ApiError:
        # The status is saved again when the sync ends, and must not hold an open intent with no POST.
        ctx.set_intent(intent.answered())
        raise
    ctx.intent_age()  # starts its clock
    return intent


def record_create(ctx: SloContext, token: str, wanted: Definition) -> bool:
    """Stores what the POST will send, which later proves that an SLO is its result. False if the resource is gone."""
    needs_scan = not Marker.OWNER.values(wanted.tags, None)
    create = Create(token, fingerprint(wanted), ctx.now(), needs_scan=needs_scan)

    def write() -> None:
        record = ctx.record.without_create(token).without_create("")
        ctx.save_record(replace(record, creates=(*record.creates, create)[-_MAX_CREATES:]))

    return _write(ctx, write)


def _withdraw(ctx: SloContext, intent: CreateIntent) -> None:
    def write() -> None:
        _close(ctx, intent)
        ctx.save_status()
        ctx.save_record(ctx.record.without_create(intent.token))

    _write(ctx, write)


def _close(ctx: SloContext, intent: CreateIntent) -> None:
    if ctx.intent == intent:  # otherwise another replica has closed or replaced it
        ctx.set_intent(intent.answered())


def _store(ctx: SloContext, slo: Slo, intent: CreateIntent, lost_id: str, sent: str) -> bool:
    """Stores the new SLO's id and record. False if the resource is gone, or already has an id."""
    stored_by_us = False

    def write_status() -> None:
        nonlocal stored_by_us
        _close(ctx, intent)
        stored_by_us = ctx.known.id in ("", lost_id)
        if stored_by_us:
            record_created(ctx, slo)
            ctx.status["currentHash"] = sent
        elif ctx.known.id != slo.id and ctx.intent.phase == Phase.SETTLED:
            ctx.set_intent(intent.doubted())  # another id was stored first, so the sweep gets ours
        ctx.save_status()

    def write_record() -> None:
        if ctx.known.id == slo.id:
            review(ctx, slo)

    if not _write(ctx, write_status):
        # The resource is gone, so no later sync will clean up its SLO.
        delete_or_release(ctx, ownership.reviewed(ctx.record, slo, False, ctx.now()), slo)
        return False
    if stored_by_us:
        announce_created(ctx, slo, lost_id)
    return stored_by_us and _write(ctx, write_record)


def _write(ctx: SloContext, write: Callable[[], None]) -> bool:
    """Repeats the write on each newer version of the resource until it is stored. False if the resource is gone."""
    attempts = Retrying(
        retry=retry_if_exception_type((Conflict, NotFound)),
        stop=stop_after_attempt(_WRITE_ATTEMPTS),
        reraise=True,
    )
    for attempt in attempts:
        if attempt.retry_state.attempt_number > 1 and not ctx.refresh():
            return False
        with attempt:
            write()
    return True
