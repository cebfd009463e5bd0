"""Asks a DatadogSLO for its SLI through an annotation, and finds the answer in its status.

The kind is read without a watch, so that sets work in clusters that lack its CRD.
"""

from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.canary import SloCheck
from controller.kube.times import timestamp
from controller.runtime import SyncContext
from informers import ApiError, MalformedObject, View

_LONGEST_KEY = 63


class _Reading(View, frozen=True):
    reader: str
    start: str = field(name="from")
    end: str = field(name="to")
    data_until: str = ""
    sli: float | None = None
    burn_rate: float | None = None
    problem: str = ""


class _Status(View, frozen=True):
    readings: tuple[_Reading, ...] = ()


class _Body(View, frozen=True):
    status: _Status = _Status()


def ask(ctx: SyncContext, check: SloCheck, start: float) -> SloCheck:
    """Asks for the SLI from `start` until now. If that fails, the check says why."""
    until = timestamp(ctx.now())
    try:
        if _annotate(ctx, check.name, f"{timestamp(start)}/{until}"):
            return replace(check if check.read_until else SloCheck(check.name), asked_until=until)
        problem = f"it does not exist in namespace {ctx.namespace}, or its CRD is not installed"
    except ApiError as error:
        problem = f"it cannot be asked: {error}"
    return SloCheck(check.name, asked_until=until, problem=problem)


def answered(ctx: SyncContext, check: SloCheck, not_before: str) -> SloCheck:
    """The check with the DatadogSLO's answer, if that is new and its window does not begin too early."""
    try:
        slo = ctx.read(names.DATADOG_SLOS, check.name)
        readings = slo.view(_Body).status.readings if slo else ()
    except (ApiError, MalformedObject) as error:
        return replace(check, problem=f"it cannot be read: {error}")
    for found in readings:
        is_new = found.start >= not_before and check.read_until < found.end <= check.asked_until
        if found.reader == _reader(ctx) and is_new:
            return replace(
                check,
                read_until=found.end,
                data_until=found.data_until,
                sli=found.sli,
                burn_rate=found.burn_rate,
                problem=found.problem,
            )
    return check


def withdraw(ctx: SyncContext, slo_name: str) -> None:
    # A request is answered only once, so one that stays behind does no harm. It must not delay a rollback.
    with suppress(ApiError):
        _annotate(ctx, slo_name, None)


def _annotate(ctx: SyncContext, slo_name: str, window: str | None) -> bool:
    slo, key = ctx.read(names.DATADOG_SLOS, slo_name), names.SLI_REQUEST_PREFIX + _reader(ctx)
    if slo is not None and slo.annotations.get(key) != window:
        ctx.patch(slo, {"metadata": {"annotations": {key: window}}}, if_unchanged=False)
    return slo is not None


def _reader(ctx: SyncContext) -> str:
    return ctx.name if len(ctx.name) <= _LONGEST_KEY else ctx.object.uid
