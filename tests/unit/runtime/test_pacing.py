import pytest

from controller.runtime.manager.pacing import Pacer
from workqueue import WorkQueue


class Bench:
    """Each sync computes for `computing` seconds and waits for `waiting`."""

    def __init__(self, computing, waiting=0.0):
        self.now = self.cpu = 0.0
        self.synced = []
        self._computing, self._waiting = computing, waiting
        self.queue = WorkQueue(clock=lambda: self.now)
        self._pacer = Pacer(self.queue, self._sync, clock=lambda: self.now, cpu=lambda: self.cpu)

    def _sync(self, key):
        self.synced.append(key)
        self.cpu += self._computing
        self.now += self._computing + self._waiting

    def work(self, *events):
        for key in events:
            self.queue.add(key)
        while len(self.queue):
            with self.queue.take() as key:
                self._pacer.process(key)


@pytest.mark.parametrize(("computing", "rest"), [(0.27, 0.5), (60, 2)])
def test_events_during_a_rest_get_one_sync_when_it_ends(computing, rest):
    bench = Bench(computing)
    for _ in range(5):
        bench.work("large")
    assert bench.synced == ["large"]
    assert bench.queue.next_due() == pytest.approx(computing + rest)
    bench.now = bench.queue.next_due()
    bench.work()
    assert bench.synced == ["large", "large"]
    assert bench.queue.next_due() is None


def test_a_rest_holds_up_no_other_key():
    bench = Bench(1)
    bench.work("large")
    bench.work("large", "other")
    assert bench.synced == ["large", "other"]


@pytest.mark.parametrize("computing", [0.015, 0.3])
def test_a_sync_that_mostly_waits_earns_no_rest(computing):
    bench = Bench(computing, waiting=1)
    bench.work("slow")
    bench.work("slow")
    assert bench.synced == ["slow", "slow"]


def test_waiting_shortens_the_rest():
    bench = Bench(0.27, waiting=0.2)
    bench.work("large")
    bench.work("large")
    assert bench.queue.next_due() - bench.now == pytest.approx(0.3)
