"""Seeded schedules of crashes, stale caches, lost replies, freezes and edits, with two operators."""

import pytest
from loguru import logger

from tests.support.slo.schedules import BEYOND, INSIDE
from tests.support.slo.strategies import NAIVE, OURS, WITHOUT_INTENT, results


@pytest.fixture(autouse=True)
def without_logs():
    """Turns the logs off. A failure names its seed, which can be played again for its log."""
    logger.disable("controller")
    yield
    logger.enable("controller")


@pytest.mark.sweep("schedules", [1000], sample=[50])
def test_inside_the_settle_window_there_are_never_two_slos(schedules):
    played = results(OURS, INSIDE, schedules)
    assert [seed for seed, result in enumerate(played) if result.peak > 1 or not result.right] == []


@pytest.mark.sweep("schedules", [300], sample=[60])
def test_beyond_the_settle_window_there_is_exactly_one_slo_in_the_end(schedules):
    played = list(results(OURS, BEYOND, schedules))
    assert [seed for seed, result in enumerate(played) if not result.right] == []
    doubled = sum(result.peak > 1 for result in played)
    assert doubled >= schedules / 15, "these schedules leave the sweep too little to do"


def test_a_naive_create_fails_the_schedules():
    assert any(result.peak > 1 and not result.right for result in results(NAIVE, INSIDE))


def test_a_look_up_by_tag_without_the_intent_fails_the_schedules():
    assert any(result.peak > 1 for result in results(WITHOUT_INTENT, INSIDE))
