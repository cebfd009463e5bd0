"""Weaker ways to create an SLO, which must fail the schedules. Run it to compare them with ours."""

import dataclasses

from loguru import logger

from controller import slo
from controller.runtime import Continue
from controller.slo.context import START_OVER
from controller.slo.datadog.tags import Marker
from controller.slo.decide.create_intent import SETTLED
from controller.slo.stages.check import validate
from controller.slo.stages.create import create, record_create
from controller.slo.stages.status import record_created
from controller.slo.stages.update import update
from tests.support.slo.schedules import BEYOND, INSIDE, Schedule

(OURS,) = slo.controllers(slo.Settings())


def create_when_the_id_is_empty(ctx):
    if not ctx.known.id:
        ctx.status["id"] = ctx.datadog.create(ctx.wanted).id
    ctx.slo = ctx.datadog.get(ctx.known.id)
    return Continue()


def delete_by_the_id(ctx):
    if ctx.known.id:
        ctx.datadog.delete(ctx.known.id, False)
    return Continue()


def create_without_an_intent(ctx):
    if ctx.checking and ctx.slo is None:
        token, wanted = ctx.token(), ctx.wanted
        if not record_create(ctx, token, wanted):
            return START_OVER
        record_created(ctx, ctx.datadog.create(Marker.CREATE.added(wanted, token)))
        ctx.set_intent(SETTLED)
    return Continue()


NAIVE = dataclasses.replace(
    OURS, stages=[validate, create_when_the_id_is_empty, update], cleanup=[delete_by_the_id]
)
WITHOUT_INTENT = dataclasses.replace(
    OURS, stages=[create_without_an_intent if stage is create else stage for stage in OURS.stages]
)


def results(controller, delays, schedules=1000):
    return (Schedule(seed, delays, [controller]).play() for seed in range(schedules))


def main():
    logger.disable("controller")
    for name, controller, delays in [
        ("create when the id is empty", NAIVE, INSIDE),
        ("owner tag and sweep, no claim", WITHOUT_INTENT, INSIDE),
        ("ours, inside the window", OURS, INSIDE),
        ("ours, beyond the window", OURS, BEYOND),
    ]:
        played = list(results(controller, delays))
        doubled, wrong = sum(result.peak > 1 for result in played), sum(not result.right for result in played)
        print(f"{name}: of {len(played)}, {doubled} ever had two SLOs and {wrong} ended wrong")


if __name__ == "__main__":
    main()
