"""One seeded schedule of faults against two operators that run with no leader.

Each operator has a thread, but only one thread ever runs: it hands control back before every request and
call, and after every reply from Datadog. So the seed alone decides how the two interleave.
"""

import math
import random
import threading
from typing import NamedTuple

from controller.sandbox.datadog.api import Fault
from controller.testing.fault_injector import Killed
from tests.support.slo.fake_cluster import PERIOD, WINDOW, SloCluster, manifest

TURNS = 110
#: Force-sync periods after the faults: time to confirm a 404, wait out an intent, create, and sweep.
CALM_STRIDES = 5


class Delays(NamedTuple):
    """The longest that a POST is held up: in a frozen sender, in transit, and before the list shows it."""

    freeze: float
    transit: float
    list_lag: float


#: With the 10 s that an intent may age before its POST, these add up to just under the window.
INSIDE = Delays(20, 44, 45)
BEYOND = Delays(math.inf, 3 * WINDOW, 3 * WINDOW)


class Result(NamedTuple):
    peak: int
    #: Whether Datadog ends with just the SLO that the resource asks for and names, or none for none.
    right: bool


class Replica(threading.Thread):
    def __init__(self, cluster, number):
        super().__init__(name=f"replica {number}", daemon=True)
        self.cluster, self.number = cluster, number
        self.next_act = self.fault = self.error = None
        self.parked_at = 0.0
        self.busy = self.finished = False
        self._go, self._parked = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._parked.acquire()
        self.start()

    def advance(self, fault=None):
        self.fault = fault
        self._go.release()
        self._parked.acquire()
        if self.error:
            raise self.error

    def park(self, next_act=None):
        self.next_act, self.parked_at = next_act, self.cluster.clock.monotonic()
        self._parked.release()
        self._go.acquire()
        return self.fault

    def finish(self):
        while self.busy:
            self.advance()
        self.finished = True
        self.advance()
        self.join()

    def run(self):
        self._go.acquire()
        while not self.finished:
            self.busy = True
            try:
                self.cluster.operators[self.number].work(lambda: None)
            except Killed:
                self.cluster.operators[self.number] = self.cluster._new_operator()
            except Exception as error:
                self.error = error
            self.busy = False
            self.park()
        self._parked.release()

    @property
    def about_to_post(self):
        return getattr(self.next_act, "method", None) == "create"


class Schedule:
    def __init__(self, seed, delays, controllers=None):
        self.chance, self.delays = random.Random(seed), delays
        self.cluster = SloCluster(seed=seed, controllers=controllers, crds=())
        self.cluster.add_operator()
        self.cluster.datadog.list_lag = self.chance.uniform(0, delays.list_lag)
        self.target = 99
        # Nobody sweeps for a resource that is gone, so the promise about deleting needs the window.
        self.may_delete = delays == INSIDE and self.chance.random() < 0.25

    def play(self):
        cluster = self.cluster
        cluster.apply(manifest(targetThreshold=self.target))
        cluster.catch_up()
        replicas = [Replica(cluster, number) for number in range(2)]
        cluster.injector.interceptors.append(lambda act: threading.current_thread().park(act))
        cluster.wire.after_reply = lambda: threading.current_thread().park()
        for _ in range(TURNS):
            self._turn(replicas)
        for replica in replicas:
            replica.finish()
        cluster.injector.interceptors.clear()
        cluster.wire.after_reply = None
        cluster.datadog.recover()
        del cluster.operators[self.chance.randrange(2)]  # either one must be able to finish alone
        cluster.catch_up()
        for _ in range(CALM_STRIDES):
            while cluster.step():
                pass
            cluster.clock.advance(PERIOD)
        found = [(slo["id"], slo["target_threshold"]) for slo in cluster.datadog.slos()]
        wanted = [(cluster.status.get("id"), self.target)] if cluster.resource else []
        return Result(
            cluster.datadog.peak, found == wanted and not (cluster.resource and cluster.resource.deleting)
        )

    def _turn(self, replicas):
        replica, roll = self.chance.choice(replicas), self.chance.random()
        operator = self.cluster.operators[replica.number]
        if roll < 0.85 and (replica.busy or len(operator.reconcilers[0].queue)):
            self._advance(replica)
        elif roll < 0.25 or 0.85 <= roll < 0.90:  # until then, its cache is stale
            operator.catch_up(lambda resource: False)
        elif roll < 0.60:
            return
        elif roll < 0.96:
            self._pass_time(replicas)
        else:
            self._meddle()

    def _advance(self, replica):
        if replica.about_to_post and self.chance.random() < 0.75:
            self.cluster.datadog.stage(self.chance.choice(self._post_faults()))
        elif getattr(replica.next_act, "method", None) == "find" and self.chance.random() < 0.1:
            self.cluster.datadog.stage(Fault("GET", status=503))
        faulty = self.chance.random() < 0.06
        replica.advance(self.chance.choice(["die before", "die after", "lose reply"]) if faulty else None)

    def _post_faults(self):
        return [
            Fault("POST", lose_reply=True),
            Fault("POST", delay=self.chance.uniform(0.1, self.delays.transit)),
            Fault("POST", status=502, commit=self.chance.random() < 0.5),
            Fault("POST", status=self.chance.choice([403, 429])),
        ]

    def _pass_time(self, replicas):
        clock = self.cluster.clock
        wish = clock.monotonic() + self.chance.choice([1, 1, 5, 5, 30, WINDOW - 10, WINDOW + 10])
        clock.advance_to(
            min([wish, *(r.parked_at + self.delays.freeze for r in replicas if r.about_to_post)])
        )

    def _meddle(self):
        cluster, roll = self.cluster, self.chance.random()
        if cluster.resource is None:
            return
        if roll < 0.5:
            cluster.relabel()
        elif roll < 0.8:
            self.target -= 1
            cluster.apply(manifest(targetThreshold=self.target))
        elif self.may_delete and cluster.count("POST"):
            cluster.delete_resource()
        elif roll > 0.9 and cluster.ids:
            cluster.datadog.remove(self.chance.choice(cluster.ids))
