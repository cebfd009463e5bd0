"""The NdbCluster controller in a FakeCluster, with simulated NDB servers behind its pods and ports.

    cluster = FakeNdbCluster.running(dataNode={"nodeCount": 4})
    cluster.change(dataNode={"config": {"DataMemory": "200M"}})
    assert cluster.started == ["mgmd-1", "mgmd-0", "ndbmtd-0", "ndbmtd-2", "ndbmtd-1", "ndbmtd-3"]

The step in which the simulated cluster goes down, or is put at risk, raises, unless `tolerates_outage` is set.
"""

import base64

from controller import ndb
from controller.kube.resources import PODS, SECRETS
from controller.ndb.clients.mgm.client import ManagementClient
from controller.ndb.clients.mgm.port import Management, ManagementUnreachable
from controller.ndb.clients.sql.port import Sql, SqlUnreachable
from controller.sandbox.ndb.management.requests import create_nodegroup
from controller.testing import (
    FakeCluster,
    Scenario,
    enforce_rights,
    enforce_waits,
    garbage_collector,
    stateful_sets,
)
from informers import Resource
from tests.support.ndb.fake_node import Daemons, Node
from tests.support.ndb.fake_servers import Backend, ManagementAccess, MemorySql, handshake
from tests.support.ndb.upstream_objects import OPERATOR_NAME, upstream_objects

NDB_CLUSTERS = Resource("mysql.oracle.com", "v1", "ndbclusters", "NdbCluster")
PVC_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def ndb_cluster(name="db", annotations=None, **spec):
    spec["dataNode"] = {"nodeCount": spec.get("redundancyLevel", 2), **spec.get("dataNode", {})}
    metadata = {"name": name, **({"annotations": annotations} if annotations else {})}
    return {"apiVersion": "mysql.oracle.com/v1", "kind": "NdbCluster", "metadata": metadata, "spec": spec}


def secret(name, password):
    data = {"password": base64.b64encode(password.encode()).decode()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


class FakeNdbCluster(FakeCluster):
    """One simulated NdbCluster. Pods are named as in `ndbmtd-0`. With `mount_lag`, mounted files are that stale."""

    def __init__(
        self, objects=(), *, name="db", settings=None, controllers=None, crds=None, mount_lag=0, **options
    ):
        self.name = name
        self.tolerates_outage = False
        self.backend = Backend()
        super().__init__(
            ndb.controllers(settings or ndb.Settings()) if controllers is None else controllers,
            objects,
            ports={
                Management: ManagementClient(ManagementAccess(self.backend), handshake=handshake),
                Sql: MemorySql(self.backend),
            },
            crds=ndb.crds() if crds is None else crds,
            **options,
        )
        enforce_rights(self)
        enforce_waits(self)
        self.injector.lost_reply = lambda call: (
            SqlUnreachable if call.port is Sql else ManagementUnreachable
        )("no reply")
        self.daemons = Daemons(self, self.backend)
        self.node = Node(self, self.daemons, mount_lag=mount_lag)
        self.actors = [self._control_plane, self.node, self._watch_for_harm]
        self._starts_before = self._quiet_at = 0

    @classmethod
    def running(cls, *objects, annotations=None, options=None, **spec):
        """An up-to-date cluster, with its recorded history cleared. `options` go to the constructor."""
        cluster = cls(objects, **(options or {}))
        cluster.apply(ndb_cluster(cluster.name, annotations, **spec))
        cluster.settle()
        assert cluster.up_to_date, cluster.status
        cluster.clear()
        return cluster

    @classmethod
    def made_by_upstream(cls, scenario, **options):
        """The Go operator's cluster of a recorded scenario, running. Our controller has yet to see it."""
        manifest, users, children = upstream_objects(scenario, "default")
        cluster = cls(users, name=manifest["metadata"]["name"], **options)
        cluster.operators.clear()
        cluster.site.client_name = OPERATOR_NAME
        uid = cluster.api.load(NDB_CLUSTERS, manifest).uid
        for child in children:
            child["metadata"]["ownerReferences"][0]["uid"] = uid
            cluster.load(child)
        cluster.settle()
        cluster._do_as_upstream_did(manifest["spec"])
        cluster.add_operator()
        cluster.clear()
        return cluster

    # What a user does, and what goes wrong.

    def edit(self, annotations=None, **spec):
        """Applies a merge patch to the NdbCluster. None removes a field."""
        self.patch(NDB_CLUSTERS, self.name, {"metadata": {"annotations": annotations or {}}, "spec": spec})

    def change(self, annotations=None, **spec):
        self.edit(annotations, **spec)
        self.settle()

    def create_table(self, schema, table):
        database = self.site.cluster.database
        database.tables[schema, table] = frozenset(database.groups.values())

    def crash(self, pod):
        """Kills a pod's containers, which then restart in the same pod."""
        self.node.crash(f"{self.namespace}/{self.name}-{pod}")

    def freeze(self, pod):
        """Freezes a pod's daemon, as SIGSTOP would. The pod stays ready."""
        self.site.cluster.freeze(f"{self.name}-{pod}")

    def lose_contact(self, server, node_id):
        """Cuts a management server off from a data node until it is restarted."""
        found = next(node for node in self.site.cluster.servers if node.host.pod == f"{self.name}-{server}")
        found.missing.add(node_id)

    def evict(self, pod):
        self.delete(PODS, f"{self.name}-{pod}")

    def keep_down(self, pod):
        """Keeps containers from starting in pods of this name until `let_start`. Running ones go on."""
        self.node.held.add(f"{self.name}-{pod}")

    def let_start(self, pod):
        self.node.held.discard(f"{self.name}-{pod}")

    # Results, for assertions.

    @property
    def site(self):
        return self.daemons.of(self.namespace, self.name).site

    @property
    def status(self):
        return self.manifest(NDB_CLUSTERS, self.name).get("status", {})

    def condition(self, type="UpToDate"):
        return next(
            (condition for condition in self.status.get("conditions", ()) if condition["type"] == type), {}
        )

    @property
    def up_to_date(self):
        processed = self.status.get("processedGeneration") == self.get(NDB_CLUSTERS, self.name).generation
        return processed and self.condition().get("status") == "True"

    @property
    def started(self):
        """The daemons that started since `clear`, in order, as `ndbmtd-0` or `ndbmtd-0 --initial`."""
        return [
            start.pod.removeprefix(f"{self.name}-") + (" --initial" if start.initial else "")
            for start in self.site.cluster.history[self._starts_before :]
        ]

    @property
    def accounts(self):
        """Passwords by user and host."""
        return self.backend.accounts(self.site)

    def password(self, secret_name):
        return base64.b64decode(self.manifest(SECRETS, secret_name)["data"]["password"]).decode()

    def servers(self):
        """What the running servers hold, as a value to compare."""
        cluster = self.site.cluster
        database = cluster.database
        return {
            "data nodes": {
                node_id: (
                    {
                        name: value
                        for name, value in node.config.nodes[node_id].values.items()
                        if name != "Nodegroup"
                    },
                    node.volume.files.password,
                    node.host.version,
                )
                for node_id, node in cluster.serving().items()
            },
            "management servers": {
                server.node_id: (dict(server.config.nodes[server.node_id].values), server.host.version)
                for server in cluster.servers
            },
            "SQL servers": {
                node.host.pod: (node.node_ids, node.host.version)
                for node in cluster.sql_nodes
                if cluster.connected(node)
            },
            "groups": database and dict(database.groups),
            "tables": database and dict(database.tables),
            "accounts": sorted(self.accounts),
        }

    def clear(self):
        super().clear()
        self._starts_before = len(self.site.cluster.history)

    def _do_as_upstream_did(self, spec):
        """Repeats the Go operator's calls to the servers, which its recorded objects do not show."""
        cluster = self.site.cluster
        ungrouped = sorted(cluster.serving().keys() - cluster.database.groups.keys())
        for first in range(0, len(ungrouped), cluster.database.replicas):
            create_nodegroup(cluster, ungrouped[first : first + cluster.database.replicas])
        self.accounts["root", spec["mysqlNode"].get("rootHost", "%")] = self.accounts["root", "localhost"]
        self.settle()

    def _control_plane(self, cluster):
        # Most steps only wait for the clock.
        if self._quiet_at != len(self.api.history):
            self._quiet_at = len(self.api.history)
            garbage_collector(self)
            if stateful_sets(self):
                self._quiet_at = 0

    def _watch_for_harm(self, cluster):
        for container in self.daemons.containers.values():
            harm = [*container.site.cluster.outages, *container.site.cluster.risks]
            assert self.tolerates_outage or not harm, f"{harm}; started: {self.started}"


def scenario(start, change=lambda cluster: None, **options):
    """A scenario for `crash_sweep` and the other sweeps. The servers must end alike, after the same wipes."""

    def outside(cluster):
        return cluster.servers(), sorted(start.pod for start in cluster.site.cluster.history if start.initial)

    return Scenario(start=start, change=change, outside=outside, **options)
