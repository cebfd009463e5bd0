"""A fake cluster with a set, its SLO, and requests that the simulated Datadog counts."""

from controller import slo
from controller.collaset.api import names
from controller.sandbox.datadog.api import Datadog as SimulatedDatadog
from controller.slo.datadog.port import Datadog, NoAnswer
from controller.testing import FakeClock
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CRDS, CollaSetCluster
from tests.support.slo import fake_cluster as slos
from tests.support.slo.wiring import client_of


def gated(*steps, name=slos.NAME):
    """A canary that the SLO judges, with a rollback. The SLO's target is 99.9."""
    return m.merged(m.canary(*steps, slo={"name": name, "maxBurnRate": 2}), m.ROLLBACK)


class GatedCluster(CollaSetCluster):
    """A pod fails a tenth of its requests if its image has `buggy` in its name."""

    def __init__(self, *manifests, **options):
        clock = FakeClock()
        self.datadog = SimulatedDatadog(lambda: clock.now().timestamp())
        self.has_traffic = True
        self._counted_until = clock.monotonic()
        super().__init__(
            slos.manifest(),
            *manifests,
            others=slo.controllers(slo.Settings()),
            crds=[*CRDS, *slos.CRDS],
            ports={Datadog: client_of(self.datadog, clock.monotonic)},
            clock=clock,
            **options,
        )
        self.injector.lost_reply = lambda call: NoAnswer("the reply was lost")
        self.actors.append(GatedCluster._serve)

    def _serve(self):
        if self.clock.monotonic() > self._counted_until and self.has_traffic:
            self._counted_until = self.clock.monotonic()
            pods = [pod for pod in self.all_pods() if pod.available]
            good = sum(90 if "buggy" in pod.containers[0].image else 100 for pod in pods)
            for stored in self.datadog.slos():
                self.datadog.count(stored["id"], good=good, total=100 * len(pods))
        return any("rollout" in obj.to_dict().get("status", {}) for obj in self.list(names.COLLA_SETS))

    def reads(self):
        return [call for call in self.datadog.calls() if call.path.endswith("/history")]

    def slo(self):
        return self.manifest(names.DATADOG_SLOS, slos.NAME)


def gated_cluster(replicas, *patches, **options):
    cluster = GatedCluster(m.colla_set(replicas, *patches), **options)
    cluster.settle()
    cluster.clear()
    return cluster
