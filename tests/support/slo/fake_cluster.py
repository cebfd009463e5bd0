"""A fake cluster with the DatadogSLO controller, the real client and the simulated Datadog."""

from controller import slo
from controller.sandbox.datadog.api import Datadog as SimulatedDatadog
from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import DATADOG_SLOS, FINALIZER
from controller.slo.datadog.client import DatadogClient
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import Datadog, NoAnswer
from controller.testing import FakeClock, FakeCluster, enforce_rights, enforce_waits
from tests.support.slo.wiring import KEYS, METRIC, Wire, payload, spec_dict

NAME = "checkout"
WINDOW = slo.Settings().settle_window
PERIOD = slo.Settings().force_sync_period
CRDS = slo.crds()


def manifest(base=METRIC, name=NAME, annotations=None, **changes):
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    return {
        "apiVersion": DATADOG_SLOS.api_version,
        "kind": DATADOG_SLOS.kind,
        "metadata": metadata,
        "spec": spec_dict(base, **changes),
    }


def backup_of(resource, *, status=False, annotations=True, key=None):
    """The manifest that a backup or `kubectl get -o yaml` would restore. It gets a new UID."""
    saved = resource.to_dict()
    namespace, name = (key or resource.key).split("/")
    saved["metadata"] = {"namespace": namespace, "name": name, "finalizers": [*resource.finalizers]}
    if annotations:
        saved["metadata"]["annotations"] = dict(resource.annotations)
    if not status:
        del saved["status"]
    return saved


def run_together(seconds, *clusters):
    """Runs clusters that share a clock in small steps, so that none skips the others' timers."""
    for _ in range(0, int(seconds), 60):
        for cluster in clusters:
            cluster.run_for(0)
        clusters[0].clock.advance(60)


class SloCluster(FakeCluster):
    #: Set by a test that wants a journal of the clusters that a scenario builds.
    journal = None

    def __init__(self, *, keys=KEYS, controllers=None, seed=0, crds=CRDS, beside=None, **settings):
        clock = beside.clock if beside else FakeClock()
        self.datadog = beside.datadog if beside else SimulatedDatadog(lambda: clock.now().timestamp())
        self.wire = Wire(self.datadog)
        super().__init__(
            controllers or slo.controllers(slo.Settings(**settings)),
            ports={Datadog: DatadogClient(self.wire, KeySource(keys, None), clock.monotonic)},
            clock=clock,
            seed=seed,
            crds=crds,
            recorder=self.journal,
        )
        enforce_rights(self)
        enforce_waits(self)
        self.injector.lost_reply = lambda call: NoAnswer("the reply was lost")

    @classmethod
    def with_slo(cls, resource=None, **options):
        """A settled cluster with one resource in sync."""
        cluster = cls(**options)
        cluster.apply(resource or manifest())
        cluster.settle()
        cluster.clear()
        return cluster

    def other_cluster(self, **settings):
        """An empty cluster that uses the same Datadog organisation."""
        return SloCluster(seed=1, beside=self, **settings)

    def omit_from_next_list(self):
        self.datadog.stage(Fault("GET", "/api/v1/slo", body=b'{"data": []}'))

    def left_by_upstream(self, **status):
        """A resource and its SLO as Datadog's own operator leaves them."""
        tags = ["env:prod", "generated:kubernetes"]
        made = self.datadog.add(payload() | {"tags": tags})
        resource = manifest(tags=tags, targetThreshold="99900m")
        resource["metadata"]["finalizers"] = [FINALIZER]
        known = {
            "id": made["id"],
            "creator": made["creator"]["email"],
            "syncStatus": "OK",
            "currentHash": "f" * 32,
        }
        self.load(resource | {"status": known | {"lastForceSyncTime": "2030-01-01T00:00:00Z"} | status})
        return made["id"]

    def copy_slo(self, **creator):
        """Another SLO like the resource's, owner tag and all."""
        self.clock.advance(1)
        return self.datadog.add(self.slo, **creator)["id"]

    @property
    def resource(self):
        return self.get(DATADOG_SLOS, NAME)

    @property
    def status(self):
        return self.manifest(DATADOG_SLOS, NAME).get("status", {})

    def condition(self, type):
        return next(
            (condition for condition in self.status.get("conditions", ()) if condition["type"] == type), {}
        )

    @property
    def slo(self):
        return next(stored for stored in self.datadog.slos() if stored["id"] == self.status["id"])

    @property
    def ids(self):
        return [stored["id"] for stored in self.datadog.slos()]

    def count(self, method=None):
        return len(self.datadog.calls(method))

    def told(self, reason):
        return [event for event in self.events if event.reason == reason]

    def annotate(self, name, value):
        self.patch(DATADOG_SLOS, NAME, {"metadata": {"annotations": {name: value}}})

    def relabel(self):
        self.patch(DATADOG_SLOS, NAME, {"metadata": {"labels": {"edit": self.api.resource_version}}})

    def delete_resource(self):
        self.delete(DATADOG_SLOS, NAME)

    def during_next(self, method, meddle):
        """Calls `meddle` just before the controller's next call of this method of the port."""

        def intercept(act):
            if getattr(act, "method", None) == method:
                self.injector.interceptors.remove(intercept)
                return meddle()
            return None

        self.injector.interceptors.append(intercept)
