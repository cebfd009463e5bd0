import random
import threading
from contextlib import ExitStack

import pytest

from controller.testing import FakeClock
from workqueue import Backoff, Priority, WorkQueue


class Workers:
    """Takes keys as a pool of workers would, without threads."""

    def __init__(self, count, **options):
        self.count, self.clock, self.held = count, FakeClock(), {}
        limiter = Backoff(base=0, jitter=0)
        self.queue = WorkQueue(clock=self.clock.monotonic, limiter=limiter, workers=count, **options)

    def add(self, prefix, count, priority=Priority.FRESH):
        for number in range(count):
            self.queue.add(f"{prefix}{number}", priority)

    def fill(self):
        """Gives keys to the free workers, and returns those keys."""
        taken = []
        while len(self.held) < self.count:
            stack = ExitStack()
            try:
                taken.append(stack.enter_context(self.queue.take(timeout=0)))
            except TimeoutError:
                break
            self.held[taken[-1]] = stack
        return taken

    def end(self, *keys, failed=False):
        for key in keys:
            (self.queue.retry if failed else self.queue.forget)(key)
            self.held.pop(key).close()

    def time_out(self):
        self.clock.advance(10)
        self.end(*self.held, failed=True)

    def order(self):
        keys = []
        while taken := self.fill():
            keys += taken
            self.end(*taken)
        return keys


@pytest.mark.parametrize("priority", Priority)
def test_namespaces_take_turns(priority):
    workers = Workers(1)
    workers.add("large/", 100, priority)
    workers.add("small/", 2, priority)
    assert workers.order()[:5] == ["large/0", "small/0", "large/1", "small/1", "large/2"]


def test_groups_share_their_namespaces_turns_and_win_it_no_more():
    workers = Workers(1, group_of=lambda key: key[:3])
    workers.add("a/x", 100)
    workers.add("a/y", 2)
    workers.add("b/z", 3)
    assert workers.order()[:7] == ["a/x0", "b/z0", "a/y0", "b/z1", "a/x1", "b/z2", "a/y1"]


def test_a_namespace_whose_keys_hang_leaves_a_worker_free_from_the_start():
    workers = Workers(4)
    workers.add("sick/", 20)
    for _ in range(12):
        assert 2 <= len(workers.fill()) <= 3
        workers.queue.add("well/a")
        assert workers.fill() == ["well/a"]
        workers.end("well/a")
        workers.time_out()


def test_a_namespace_gets_every_worker_once_a_turn_has_ended_well():
    workers = Workers(4)
    workers.add("busy/", 20)
    workers.end(workers.fill()[0])
    workers.fill()
    assert len(workers.held) == 4


@pytest.mark.parametrize(("count", "half"), [(1, 1), (2, 1), (4, 2), (16, 8)])
def test_keys_that_fail_slowly_hold_at_most_half_of_the_workers_until_they_recover(count, half):
    workers = Workers(count)
    for number in range(16):
        workers.queue.add(f"sick-{number}/a")
    for _ in range(20):
        workers.fill()
        workers.time_out()
    assert len(workers.fill()) == half
    workers.end(*workers.held)
    workers.order()
    for number in range(16):
        workers.queue.add(f"sick-{number}/a")
    assert len(workers.fill()) == count


def test_a_healthy_key_goes_before_its_neighbours_that_fail_slowly():
    workers = Workers(4)
    workers.add("a/sick", 20)
    for _ in range(10):
        workers.fill()
        workers.time_out()
    workers.fill()
    workers.queue.add("a/well")
    assert workers.fill() == ["a/well"]


def test_quick_failures_are_not_limited():
    workers = Workers(2)
    workers.add("a/", 2)
    workers.end(*workers.fill(), failed=True)
    assert len(workers.fill()) == 2


def test_a_key_that_fails_slowly_is_not_starved():
    workers = Workers(1)
    workers.queue.add("a/sick")
    workers.fill()
    workers.time_out()
    workers.add("a/", 100)
    assert workers.order().index("a/sick") == 9


def test_a_sleeping_worker_wakes_when_a_limit_is_lifted():
    workers, got = Workers(3), []
    workers.add("a/", 3)
    first, _ = workers.fill()

    def work():
        with workers.queue.take(timeout=60) as key:
            got.append(key)

    thread = threading.Thread(target=work)
    thread.start()
    workers.end(first)
    thread.join(30)
    assert got == ["a/2"]


@pytest.mark.parametrize("seed", range(10))
def test_no_key_is_lost_whatever_fails(seed):
    chance = random.Random(seed)
    workers, owed = Workers(chance.randint(1, 6), group_of=lambda key: key[-1]), set()
    for _ in range(500):
        key = f"n{chance.randrange(4)}/{chance.randrange(30)}"
        workers.queue.add(key, chance.choice(list(Priority)))
        owed = (owed | {key}) - set(workers.fill())
        workers.clock.advance(chance.random())
        if chance.random() < 0.7:
            key, failed = chance.choice(sorted(workers.held)), chance.random() < 0.4
            workers.end(key, failed=failed)
            owed |= {key} if failed else set()
    workers.end(*workers.held)
    assert sorted(workers.order()) == sorted(owed)
