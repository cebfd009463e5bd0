"""Resources for all three controllers in one namespace, with checks of convergence and invariants."""

import itertools
from collections import Counter
from contextlib import contextmanager

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PODS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.slo.api.spec import DATADOG_SLOS
from controller.slo.datadog.tags import Marker
from informers import InformerFactory, Scope, Tuning
from tests.support.collaset import manifests as m
from tests.support.ndb.sandbox_cluster import VOLUME, Running
from tests.support.sandbox.polling import eventually
from tests.support.slo.wiring import spec_dict

CONVERGE_TIMEOUT = 300
RESTART_ORDER = ["mgmd-1", "mgmd-0", "ndbmtd-0", "ndbmtd-1"]


class AllResources:
    """Creates, changes and deletes the resources. Changes return at once; `settle` waits for them."""

    def __init__(self, sandbox, namespace, datadog):
        self.sandbox, self.client = sandbox, sandbox.client
        self.namespace, self.datadog = namespace, datadog
        self.database = Running(sandbox, namespace)
        self.memory = {}  # by cluster, in MiB
        self.sets = {}  # by name, the replicas and the image's tag
        self.targets = {}  # by DatadogSLO
        self.slos_created = 0
        self._serial = itertools.count(1)
        self._known_faults = sandbox.faults()
        self._duplicate_ids = []
        self._informers = InformerFactory(sandbox.cluster.transport, tuning=Tuning(longest_backoff=1))
        self._pods = self._informers.informer(Scope(PODS, namespace, names.CONTROLLED))
        self._pods.add_handler(self._record_duplicate_ids)
        self._informers.start()

    def close(self):
        self._informers.stop()

    def populate(self):
        self.add_cluster("db")
        self.add_set("web")
        self.add_slo("checkout")

    def change_everything(self):
        self.roll_cluster()
        self.update_set()
        self.edit_slo()
        self.add_slo()

    def add_cluster(self, name):
        self.memory[name] = 100
        data_nodes = {"nodeCount": 2, "pvcSpec": VOLUME, "config": {"DataMemory": "100M"}}
        Running(self.sandbox, self.namespace, name).create(dataNode=data_nodes)

    def roll_cluster(self):
        self.memory["db"] += 1
        self.database.patch(dataNode={"config": {"DataMemory": f"{self.memory['db']}M"}})

    def remove_cluster(self, name):
        del self.memory[name]
        self.client.delete(NDB_CLUSTERS, self.namespace, name)

    def add_set(self, name, replicas=3):
        self.sets[name] = replicas, "v1"
        manifest = m.colla_set(replicas, m.AT_ONCE, m.NO_WAITS, name=name)
        manifest["metadata"]["namespace"] = self.namespace
        self.client.create(names.COLLA_SETS, manifest)

    def update_set(self, replicas=3, policy="InPlaceIfPossible"):
        tag = f"r{next(self._serial)}"
        self.sets["web"] = replicas, tag
        spec = m.merged(m.replicas(replicas), m.image(tag), m.policy(policy))
        self.client.patch(names.COLLA_SETS, self.namespace, "web", {"spec": spec})

    def remove_set(self, name):
        del self.sets[name]
        self.client.delete(names.COLLA_SETS, self.namespace, name)

    def add_slo(self, name=None):
        name = name or f"slo-{next(self._serial)}"
        self.targets[name] = 90
        self.slos_created += 1
        metadata = {"namespace": self.namespace, "name": name}
        self.client.create(DATADOG_SLOS, {"metadata": metadata, "spec": spec_dict(targetThreshold="90")})

    def edit_slo(self):
        target = self.targets["checkout"] = 90 + (self.targets["checkout"] + 1) % 10
        self.client.patch(
            DATADOG_SLOS, self.namespace, "checkout", {"spec": {"targetThreshold": str(target)}}
        )

    def remove_slo(self, name):
        del self.targets[name]
        self.client.delete(DATADOG_SLOS, self.namespace, name)

    def pods(self):
        """The pods of all the CollaSets, sorted by instance ID."""
        found = self.client.list(PODS, self.namespace, names.CONTROLLED)
        return sorted(map(Pod, found), key=lambda pod: pod.id)

    def settle(self):
        eventually(
            lambda: self.slos_converged() and self.sets_converged() and self.clusters_converged(),
            CONVERGE_TIMEOUT,
        )
        self.assert_invariants()

    def slos_converged(self):
        slos = self._synced(DATADOG_SLOS, self.targets)
        wanted = [(slo.to_dict()["status"]["id"], {slo.uid}, self.targets[slo.name]) for slo in slos]
        found = [
            (slo["id"], Marker.OWNER.values(slo["tags"], ""), slo["thresholds"][0]["target"])
            for slo in self.datadog.slos()
        ]
        assert sorted(found) == sorted(wanted), (found, wanted)
        return True

    def sets_converged(self):
        self._synced(names.COLLA_SETS, self.sets)
        found = Counter((pod.labels["app"], pod.containers[0].image, pod.serving) for pod in self.pods())
        wanted = {(name, f"app:{tag}", True): replicas for name, (replicas, tag) in self.sets.items()}
        assert found == wanted, (found, wanted)
        return True

    def clusters_converged(self):
        self._synced(NDB_CLUSTERS, self.memory)
        for name, memory in self.memory.items():
            cluster = Running(self.sandbox, self.namespace, name)
            assert cluster.condition("UpToDate")["status"] == "True", cluster.condition("UpToDate")
            assert cluster.data_node_values("DataMemory") == {memory << 20}
        return True

    def sets_say(self, word):
        """Whether a condition of any CollaSet has this word in its message."""
        statuses = (
            obj.to_dict().get("status", {}) for obj in self.client.list(names.COLLA_SETS, self.namespace)
        )
        return any(
            word in each.get("message", "") for status in statuses for each in status.get("conditions", ())
        )

    @contextmanager
    def tolerating_duplicate_ids(self):
        """Within the block, two pods may share an ID. At its end, wait until the sets have removed the extra ones."""
        self.assert_invariants()
        yield
        eventually(self.sets_converged, CONVERGE_TIMEOUT)
        eventually(lambda: not self._ids_in_use_twice(), CONVERGE_TIMEOUT)
        self._duplicate_ids.clear()

    def assert_invariants(self):
        """Assert that there has never been an outage, an unsafe stop, a duplicate pod ID or a duplicate SLO."""
        faults = [fault for fault in self.sandbox.faults() if fault not in self._known_faults]
        assert not [fault for fault in faults if f"{self.namespace}/" in fault], faults
        assert not self.database.site.cluster.risks, self.database.site.cluster.risks
        assert not self._duplicate_ids, f"two live pods had one ID: {self._duplicate_ids}"
        # A duplicate that the sweep has removed again still shows, as a DELETE.
        made = {slo["id"] for slo in self.datadog.slos()}
        made |= {call.path.rpartition("/")[2] for call in self.datadog.calls("DELETE")}
        assert len(made) <= self.slos_created, f"{len(made)} SLOs for {self.slos_created} resources"

    def _synced(self, resource, expected):
        found = self.client.list(resource, self.namespace)
        assert {obj.name for obj in found} == set(expected), (found, expected)
        for obj in found:
            conditions = obj.to_dict().get("status", {}).get("conditions", ())
            states = {(c["type"], c["status"], c.get("observedGeneration")) for c in conditions}
            assert ("Synced", "True", obj.generation) in states, (obj.key, conditions)
        return found

    def _record_duplicate_ids(self, _event):
        self._duplicate_ids += self._ids_in_use_twice()

    def _ids_in_use_twice(self):
        live = [pod for pod in self._pods.lister.list() if not pod.deleting]
        ids = Counter((pod.labels["app"], pod.labels[names.INSTANCE_ID]) for pod in live)
        return [id for id, count in ids.items() if count > 1]
