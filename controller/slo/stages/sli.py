"""The stage that reads the SLI for rollouts that ask for it."""

from msgspec.structs import replace

from controller.kube.jsondiff import round_trip
from controller.kube.times import epoch_seconds
from controller.runtime import Continue, StageResult
from controller.slo.api.spec import Reading
from controller.slo.context import SloContext
from controller.slo.datadog.port import DatadogError
from controller.slo.decide import readings

_SECONDS_BETWEEN_READS = 1.0


def read_sli(ctx: SloContext) -> StageResult:
    """Answers one request. A failure is an answer too: the rollout asks again, and the SLO itself is not at fault."""
    requests = [*readings.requested(ctx.object.annotations)]
    pending = readings.unanswered(requests, ctx.known.readings) if requests else []
    if pending:
        stored = readings.with_answer(ctx.known.readings, _read(ctx, pending[0]), requests)
        ctx.status["readings"] = round_trip(stored)
        ctx.save_status()  # later stages may read the resource again, which drops what is unsaved
    if len(pending) > 1:
        ctx.wake_after(_SECONDS_BETWEEN_READS)
    return Continue()


def _read(ctx: SloContext, request: Reading) -> Reading:
    if not ctx.known.id:
        return replace(request, problem="it has no SLO in Datadog yet")
    start, end = (int(epoch_seconds(time)) for time in (request.start, request.end))
    try:
        found = ctx.datadog.sli(ctx.known.id, start, end)
    except DatadogError as error:
        return replace(request, problem=str(error))
    return readings.answer(request, found, ctx.wanted.thresholds[0].target)
