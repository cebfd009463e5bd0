import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.testing import FakeClock
from workqueue import Backoff, Bucket, MaxOf, Priority, ShutDown, WorkQueue


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def queue(clock):
    return WorkQueue(clock=clock.monotonic, limiter=Backoff(base=1, cap=8, jitter=0))


def take(queue):
    with queue.take(timeout=0) as key:
        return key


def take_all(queue):
    return [take(queue) for _ in range(len(queue))]


def test_a_waiting_key_is_queued_once_and_keeps_its_place(queue):
    for key in "abab":
        queue.add(key)
    assert take_all(queue) == ["a", "b"]


def test_adds_during_a_sync_cause_exactly_one_more(queue):
    queue.add("a")
    with queue.take() as key:
        queue.add(key)
        queue.add(key)
        assert len(queue) == 0
    assert take_all(queue) == ["a"]


def test_a_raising_worker_still_hands_its_key_back(queue):
    queue.add("a")
    with pytest.raises(RuntimeError), queue.take():
        raise RuntimeError
    queue.add("a")
    assert take_all(queue) == ["a"]


def test_the_earliest_timer_wins_and_a_plain_add_replaces_it(queue, clock):
    for seconds in (10, 3, 7):
        queue.add_after("a", seconds)
    assert queue.next_due() == 3
    queue.add("a")
    assert take_all(queue) == ["a"]
    clock.advance(60)
    assert len(queue) == 0


def test_retries_back_off_until_forgotten(queue, clock):
    waits = []
    for _ in range(5):
        queue.retry("a")
        waits.append(queue.next_due() - clock.monotonic())
        clock.advance(waits[-1])
        assert take(queue) == "a"
    assert waits == [1, 2, 4, 8, 8]
    queue.forget("a")
    queue.retry("a")
    assert queue.next_due() - clock.monotonic() == 1


def test_a_fresh_event_skips_the_backoff_but_keeps_the_count(queue):
    queue.retry("a", at_least=500)
    assert queue.next_due() == 500
    queue.add("a")
    assert (take_all(queue), queue.failures("a")) == (["a"], 1)


def test_fresh_keys_overtake_routine_ones_but_cannot_starve_them(queue):
    for number in range(3):
        queue.add(f"routine {number}", Priority.ROUTINE)
    for number in range(20):
        queue.add(f"fresh {number}")
    order = take_all(queue)
    assert [order.index(f"routine {number}") for number in range(3)] == [9, 19, 22]


@pytest.fixture
def paced(clock):
    return WorkQueue(clock=clock.monotonic, limiter=Backoff(base=1, jitter=0), min_interval=10)


def test_a_burst_costs_one_turn_an_interval_and_holds_up_no_other_key(paced, clock):
    turns = []
    for second in range(40):
        clock.advance_to(second)
        if second < 25:
            paced.add("busy")
        if second == 5:
            paced.add("lone")
        turns += [(key, second) for key in take_all(paced)]
    assert turns == [("busy", 0), ("lone", 5), ("busy", 10), ("busy", 20), ("busy", 30)]
    clock.advance_to(40)
    paced.add("busy")
    assert take(paced) == "busy"


@pytest.mark.parametrize(
    "again", [WorkQueue.add, WorkQueue.retry, lambda queue, key: queue.add_after(key, 4)]
)
def test_the_interval_counts_from_the_end_of_a_turn_whatever_adds_the_key(paced, clock, again):
    paced.add("a")
    with paced.take() as key:
        clock.advance(3)
        again(paced, key)
    clock.advance_to(12)
    assert (len(paced), paced.next_due()) == (0, 13)
    clock.advance_to(13)
    assert take_all(paced) == ["a"]


def test_a_key_keeps_its_highest_priority_through_the_interval(paced, clock):
    paced.add("a")
    take(paced)
    paced.add("a")
    paced.add("a", Priority.ROUTINE)
    clock.advance(10)
    assert paced.stats().depth == {Priority.FRESH: 1, Priority.ROUTINE: 0}


def test_a_requeue_inherits_the_priority_it_was_taken_with(queue, clock):
    queue.add("routine", Priority.ROUTINE)
    with queue.take() as key:
        queue.add_after(key, 1)
    queue.add_after("fresh", 2)
    clock.advance(2)
    assert take_all(queue) == ["fresh", "routine"]


def test_shutting_down_hands_out_nothing_more_and_waits_for_the_running(queue):
    queue.add("running")
    queue.add("queued")
    with queue.take():
        assert queue.shut_down() is False
        with pytest.raises(ShutDown):
            take(queue)
    assert queue.shut_down() is True


def test_shutting_down_wakes_every_waiting_worker(queue):
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(lambda: queue.take().__enter__()) for _ in range(3)]
        assert queue.shut_down(30) and queue.shut_down(30)
        assert all(isinstance(worker.exception(30), ShutDown) for worker in waiting)


def test_a_sleeping_worker_wakes_for_a_timer_set_later():
    queue = WorkQueue()

    def one_key():
        with queue.take(timeout=60) as key:
            return key

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(one_key) for _ in range(2)]
        queue.add_after("never", 1e12)
        queue.add_after("a", 0.01)
        queue.add_after("b", 0.02)
        assert {worker.result() for worker in workers} == {"a", "b"}


def test_changes_that_make_no_key_ready_sooner_wake_no_worker():
    readings = Counter()

    def clock():
        readings[threading.current_thread().name] += 1
        return 0.0

    queue = WorkQueue(clock=clock)
    queue.add_after("first", 3600)
    with ThreadPoolExecutor(3, thread_name_prefix="worker") as pool:
        workers = [pool.submit(lambda: queue.take().__enter__()) for _ in range(3)]
        for number in range(200):
            queue.add_after(f"later {number}", 7200)
            os.sched_yield()
        queue.shut_down()
        assert all(isinstance(worker.exception(30), ShutDown) for worker in workers)
    # A worker reads the clock when it begins to wait, to set its alarm, and each time that it wakes.
    assert sum(count for name, count in readings.items() if name.startswith("worker")) <= 3 * 3


def test_a_timer_still_fires_when_the_worker_that_waited_for_it_takes_another_key():
    queue = WorkQueue()
    queue.add_after("delayed", 0.2)

    def one_key():
        with queue.take(timeout=60) as key:
            return key

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(one_key) for _ in range(2)]
        queue.add("at once")
        assert {worker.result(30) for worker in workers} == {"at once", "delayed"}


def test_under_threads_no_key_has_two_workers_and_no_add_is_lost():
    queue, guard = WorkQueue(), threading.Condition()
    added, seen, busy = Counter(), {}, set()

    def work():
        while True:
            try:
                with queue.take() as key:
                    with guard:
                        assert key not in busy
                        busy.add(key)
                        seen[key] = added[key]
                    with guard:
                        busy.remove(key)
                        guard.notify()
            except ShutDown:
                return

    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(work) for _ in range(6)]
        for key in random.Random(1).choices("abcdefgh", k=5000):
            with guard:
                added[key] += 1
            queue.add(key)
        with guard:
            guard.wait_for(lambda: seen == added, 60)
        assert queue.shut_down(60)
    assert [worker.result() for worker in workers] == [None] * 6
    assert seen == added


def test_backoff_survives_any_number_of_failures_and_jitter_keeps_under_the_cap():
    waits = {Backoff(chance=random.Random(seed)).delay(5000) for seed in range(20)}
    assert len(waits) == 20
    assert all(900 <= wait <= 1000 for wait in waits)


def test_the_bucket_spaces_out_retries_of_all_keys_after_its_burst(clock):
    limiter = MaxOf(Backoff(base=0.25, jitter=0), Bucket(rate=2, burst=2, clock=clock.monotonic))
    assert [limiter.delay(0) for _ in range(4)] == [0.25, 0.25, 0.5, 1.0]
    clock.advance(100)
    assert [limiter.delay(0) for _ in range(3)] == [0.25, 0.25, 0.5]
