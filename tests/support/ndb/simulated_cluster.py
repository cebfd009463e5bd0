"""A simulated cluster without pods, laid out like the recorded one: servers 1 and 2, data nodes from 3."""

from collections import defaultdict

from controller.sandbox.ndb.management import requests
from controller.sandbox.ndb.management.protocol import Session
from controller.sandbox.ndb.management.status import status
from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.state import Host, Timing, Volume

SERVERS = ("127.0.0.11", "127.0.0.12")


def host(node_id):
    address = "127.0.0.20" if node_id > 100 else f"127.0.0.{10 + node_id}"
    return Host(f"pod-{node_id}", f"pod-{node_id}.db.ns.svc", address, (7, 4, 10))


def config_ini(data=2, *, new=0, replicas=2, generation=1, ndbd="", mgmd=""):
    nodes = "".join(
        f"[ndbd]\nNodeId={i}\nHostName={host(i).address}\n" + ("NodeGroup=65536\n" if i >= 3 + data else "")
        for i in range(3, 3 + data + new)
    )
    return (
        f"[system]\nConfigGenerationNumber={generation}\nName=db\n"
        f"[ndb_mgmd default]\n{mgmd}\n[ndbd default]\nNoOfReplicas={replicas}\n{ndbd}\n"
        f"[ndb_mgmd]\nNodeId=1\nHostName={SERVERS[0]}\n[ndb_mgmd]\nNodeId=2\nHostName={SERVERS[1]}\n"
        f"{nodes}[api]\nNodeId=147\n[api]\nNodeId=148\n"
    )


class SimulatedCluster:
    def __init__(self):
        self.time = 0.0
        self.cluster = Cluster(lambda: self.time, Timing(lag=0.25, start=2, stop=4, partial_start=30))
        self.volumes = defaultdict(Volume)
        self.nodes = {}

    @classmethod
    def running(cls, data=2, *, password=None, **config):
        sim = cls()
        sim.configure(data, **config)
        sim.start(*range(3, 3 + data), password=password)
        return sim

    def wait(self, seconds):
        end = self.time + seconds
        while self.time < end:
            self.time = min(self.cluster.next_change() or end, end)
            self.cluster.advance()

    def configure(self, data=2, *, servers=(1, 2), **config):
        """Start or restart the management servers with this configuration, one at a time."""
        for node_id in servers:
            if node_id in self.nodes:
                self.cluster.end(self.nodes[node_id])
            self.nodes[node_id] = self.cluster.start_management(
                host(node_id), node_id, config_ini(data, **config)
            )
            self.wait(1)

    def start(self, *node_ids, wait=3, **options):
        for i in node_ids:
            self.nodes[i] = self.cluster.start_data_node(host(i), i, SERVERS, self.volumes[i], **options)
        self.wait(wait)

    def kill(self, *node_ids, wait=1):
        for node_id in node_ids:
            self.cluster.end(self.nodes[node_id])
        self.wait(wait)

    def restart(self, *node_ids, **options):
        for node_id in node_ids:
            self.kill(node_id)
            self.start(node_id, **options)

    def connect_api(self, node_id=148):
        self.nodes[node_id] = self.cluster.start_sql_node(host(node_id), (node_id,), SERVERS)
        return self.nodes[node_id]

    def configure_new_nodes(self, new=2):
        """Add data nodes to the configuration of a two-node cluster, and restart the existing nodes."""
        self.configure(2, new=new, generation=2)
        self.restart(3, 4)

    def session(self, server=1):
        return Session(self.cluster, self.nodes[server])

    def data_status(self, server=1):
        return {
            row.id: (row.status, row.group)
            for row in status(self.cluster, self.nodes[server])
            if row.type == "NDB"
        }

    @property
    def up(self):
        return sorted(self.cluster.serving())

    @property
    def causes(self):
        return [outage.cause for outage in self.cluster.outages]


def place_table(cluster, through, table):
    """Spread a table over the current node groups, as CREATE TABLE or REORGANIZE PARTITION does."""
    groups = requests.spread(cluster, through)
    cluster.database.tables[table] = groups
