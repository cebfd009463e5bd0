"""Seeded schedules of crashes, stale caches, lost replies, freezes and edits, with two operators."""

import pytest
from loguru import logger

from tests.support.sampling import SWEEP_ALL
from tests.support.slo.schedules import BEYOND, INSIDE
from tests.support.slo.strategies import NAIVE, OURS, WITHOUT_INTENT, results


@pytest.fixture(autouse=True)
def without_logs():
    """Turns the logs off. A failure names its seed, which can be played again for its log."""
    logger.disable("controller")
    yield
    logger.enable("controller")


def test_inside_the_settle_window_there_are_never_two_slos():
    played = results(OURS, INSIDE, schedules=1000 if SWEEP_ALL else 200)
    assert [seed for seed, result in enumerate(played) if result.peak > 1 or not result.right] == []


def test_beyond_the_settle_window_there_is_exactly_one_slo_in_the_end():
    played = list(results(OURS, BEYOND, schedules=300))
    assert [seed for seed, result in enumerate(played) if not result.right] == []
    assert sum(result.peak > 1 for result in played) >= 20, "these schedules leave the sweep too little to do"


def test_a_naive_create_fails_the_schedules():
    assert any(result.peak > 1 and not result.right for result in results(NAIVE, INSIDE))


def test_a_look_up_by_tag_without_the_intent_fails_the_schedules():
    assert any(result.peak > 1 for result in results(WITHOUT_INTENT, INSIDE))
