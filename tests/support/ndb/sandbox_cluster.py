"""An NdbCluster in the sandbox, as its user sees it and as its simulated daemons record it."""

import base64
from contextlib import contextmanager
from pathlib import Path

import pymysql

from controller.kube.pods import PodIpAccess
from controller.kube.resources import PODS, SECRETS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.clients.mgm.client import ManagementClient
from controller.ndb.state.observed import read_pod
from controller.ndb.tls.store import Store
from tests.support.sandbox.polling import eventually

EXAMPLES = Path(__file__).parents[3] / "examples" / "ndbcluster"
VOLUME = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
WAIT_TIMEOUT = 240
MANAGEMENT = ManagementClient(PodIpAccess(), timeout=60)


def start_operator(operator_process, *flags):
    environment = {"NDB_OPERATOR_IMAGE": "localhost/kubestage:test"}
    return operator_process("--controllers=ndb", "--no-leader-elect", *flags, env=environment)


class Running:
    def __init__(self, sandbox, namespace, name="db"):
        self.sandbox, self.client = sandbox, sandbox.client
        self.namespace, self.name = namespace, name
        self.site = sandbox.ndb.site(namespace, name)

    def create(self, annotations=None, **spec):
        metadata = {"namespace": self.namespace, "name": self.name, "annotations": annotations or {}}
        self.client.create(
            NDB_CLUSTERS, {"metadata": metadata, "spec": {"dataNode": {"nodeCount": 2}} | spec}
        )
        return self

    def patch(self, **spec):
        self.client.patch(NDB_CLUSTERS, self.namespace, self.name, {"spec": spec})

    def annotate(self, name, value):
        patch = {"metadata": {"annotations": {f"kubestage.io/{name}": value}}}
        self.client.patch(NDB_CLUSTERS, self.namespace, self.name, patch)

    def set_secret(self, name, password):
        metadata = {"namespace": self.namespace, "name": name}
        self.client.apply(SECRETS, {"metadata": metadata, "stringData": {"password": password}})

    def get(self, resource=NDB_CLUSTERS, suffix=""):
        found = self.client.get(resource, self.namespace, f"{self.name}-{suffix}" if suffix else self.name)
        assert found, f"no {resource.kind} {self.name} {suffix}"
        return found.to_dict()

    def condition(self, type):
        conditions = self.get().get("status", {}).get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == type), {})

    def settle(self):
        def up_to_date():
            cluster = self.get()
            status = cluster.get("status", {})
            states = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
            report = [
                f"{condition['reason']}: {condition['message']}" for condition in status.get("conditions", [])
            ]
            assert status.get("processedGeneration") == cluster["metadata"]["generation"], report
            assert states.get("UpToDate") == states.get("Synced") == "True", report
            return True

        eventually(up_to_date, WAIT_TIMEOUT)
        assert self.site.cluster.risks == []
        return self

    def fails_with(self, cause):
        def reported():
            condition = self.condition("UpToDate")
            assert condition.get("reason") == "SyncError" and cause in condition["message"], condition
            return True

        eventually(reported, WAIT_TIMEOUT)

    @contextmanager
    def starts(self):
        """Yields a list that afterwards names the daemons which started meanwhile, wiped ones with a `!`."""
        started, known = [], len(self.site.cluster.history)
        yield started
        for start in self.site.cluster.history[known:]:
            started.append(start.pod.removeprefix(f"{self.name}-") + "!" * start.initial)

    def change(self, **spec):
        """Applies a change, and returns the daemons that it started, in order."""
        with self.starts() as started:
            self.patch(**spec)
            self.settle()
        return started

    def pods(self):
        found = self.client.list(PODS, self.namespace, {"mysql.oracle.com/v1": self.name})
        return {pod.name.removeprefix(f"{self.name}-"): pod.to_dict() for pod in found}

    def uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def address(self, pod):
        store = Store.of(self.client.get(SECRETS, self.namespace, f"{self.name}-ndb-certificates"))
        return store.address_of(read_pod(self.client.get(PODS, self.namespace, f"{self.name}-{pod}")))

    def secret(self, suffix):
        return {
            key: base64.b64decode(value).decode() for key, value in self.get(SECRETS, suffix)["data"].items()
        }

    def status(self):
        return MANAGEMENT.status(self.address("mgmd-0"))

    def config_number(self, from_node=0):
        return MANAGEMENT.config(self.address("mgmd-0"), from_node).generation

    def data_nodes(self):
        with self.sandbox.ndb.hold(self.namespace, self.name) as site:
            return dict(site.cluster.serving())

    def data_node_values(self, parameter):
        return {node.config.nodes[id].values[parameter] for id, node in self.data_nodes().items()}

    def file_passwords(self):
        return {node.volume.files.password for node in self.data_nodes().values()}

    def root_password(self):
        return self.secret("mysqld-root-password")["password"]

    def sql(self, statement, *, pod="mysqld-0", password=None, source="127.0.0.1"):
        """Runs SQL as root from `source`. Returns the rows, or the error number if the login is refused."""
        login = {"user": "root", "password": (password or self.root_password()).encode()}
        try:
            connection = pymysql.connect(
                host=self.address(pod).ip, bind_address=source, autocommit=True, **login
            )
        except pymysql.OperationalError as error:
            return error.args[0]
        with connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def write_row(self):
        self.sql("CREATE DATABASE `my-app`")
        self.sql("CREATE TABLE `my-app`.`it's` (id INT PRIMARY KEY) ENGINE=NDB")
        self.sql("INSERT INTO `my-app`.`it's` VALUES (42)")

    def has_row(self, **login):
        return self.sql("SELECT id FROM `my-app`.`it's`", **login) == [(42,)]
