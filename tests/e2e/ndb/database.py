"""The NdbCluster that the cases work on: by default two of each node, with volumes, myCnf and init scripts."""

import base64
import contextlib
from dataclasses import dataclass

from tests.e2e.cluster import eventually
from tests.e2e.history import PodHistory, serving
from tests.e2e.shell import CommandFailed

NAME = "shop"
SELECTOR = f"mysql.oracle.com/v1={NAME}"
MANAGEMENT_PODS = [f"{NAME}-mgmd-0", f"{NAME}-mgmd-1"]
DATA_PODS = [f"{NAME}-ndbmtd-0", f"{NAME}-ndbmtd-1"]
SQL_PODS = [f"{NAME}-mysqld-0", f"{NAME}-mysqld-1"]

# Each begins with a word that no quoting changes, which is what the search for leaks looks for.
ROOT_PASSWORD = 'RootCanary it\'s \\ "$HOME" ; #'
FIRST_KEY = "FirstKeyCanary one; two"
SECOND_KEY = "SecondKeyCanary (three) & four"

# As mysqldump writes it, with no engine: a second run would drop the rows, or fail.
INIT_SCRIPTS = {
    "01-schema": (
        "CREATE DATABASE IF NOT EXISTS shop; DROP TABLE IF EXISTS shop.orders;"
        "CREATE TABLE shop.orders (id BIGINT, PRIMARY KEY USING HASH (id));"
        "CREATE FUNCTION shop.twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n;"
        "CREATE VIEW shop.answer AS SELECT shop.twice(21) FROM (SELECT COUNT(*) FROM shop.orders) AS counted;"
    ),
    "02-clerk": "CREATE USER clerk IDENTIFIED BY 'clerk'; GRANT SELECT, INSERT ON shop.* TO clerk;",
    "not-named": "CREATE USER stray;",
}
# For release 0.1.0, which ran them on every new disk and made InnoDB tables by default.
REPEATABLE_INIT_SCRIPTS = {
    "01-schema": (
        "CREATE DATABASE IF NOT EXISTS shop;"
        "CREATE TABLE IF NOT EXISTS shop.orders (id BIGINT, PRIMARY KEY USING HASH (id)) ENGINE=NDBCLUSTER;"
    ),
    "02-clerk": (
        "CREATE USER IF NOT EXISTS clerk IDENTIFIED BY 'clerk'; GRANT SELECT, INSERT ON shop.* TO clerk;"
    ),
}

# For the cases that need many nodes or many starts.
SMALL = {
    "dataNode": {"config": {"SharedGlobalMemory": "20M", "RedoBuffer": "8M", "DiskPageBufferMemory": "4M"}},
    "mysqlNode": {"connectionPoolSize": None, "myCnf": "performance_schema=OFF\ninnodb_buffer_pool_size=32M"},
}


@dataclass(frozen=True)
class Settings:
    image: str | None
    storage_class: str | None = None
    patience: float = 600


def my_cnf(max_connections):
    return f"# No header, a bare option and spaces.\nslow-query-log\nmax_connections = {max_connections}\n"


def merged(base, patch):
    """As a JSON merge patch does it."""
    if not isinstance(patch, dict) or not isinstance(base, dict):
        return patch
    members = base | {name: merged(base.get(name, {}), value) for name, value in patch.items()}
    return {name: value for name, value in members.items() if value is not None}


@contextlib.contextmanager
def running_database(namespace, settings, spec=None, key=None, scripts=INIT_SCRIPTS):
    """`spec` is merged into the default one. Afterwards the namespace is free for another cluster."""
    with PodHistory(namespace, SELECTOR) as history:
        database = Database(namespace, history, settings)
        try:
            database.create(spec or {}, key, scripts)
            database.wait_until_up_to_date()
            yield database
        finally:
            database.remove()


class Database:
    def __init__(self, cluster, history, settings):
        self.cluster = cluster
        self.history = history
        self.settings = settings
        self.patience = settings.patience
        self.earlier_logs = []
        #: The ids of the rows of shop.orders whose writes were acknowledged.
        self.acknowledged = set()

    def create(self, changes, key, scripts):
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}}
        claim = merged(claim, {"storageClassName": self.settings.storage_class})
        spec = {
            "image": self.settings.image,
            "tdeSecretName": key and self.add_secret("first-key", key),
            "dataNode": {"nodeCount": 2, "config": {"DataMemory": "100M"}, "pvcSpec": claim},
            "mysqlNode": {
                "nodeCount": 2,
                "connectionPoolSize": 2,
                "rootPasswordSecretName": self.add_secret("root", ROOT_PASSWORD),
                "myCnf": my_cnf(160),
                "initScripts": {"schema": ["01-schema", "02-clerk"]},
                "pvcSpec": claim,
            },
        }
        self.cluster.create("configmaps", {"metadata": _labelled("schema"), "data": scripts})
        self.submit(merged(spec, changes))

    def submit(self, spec):
        kind = {"apiVersion": "mysql.oracle.com/v1", "kind": "NdbCluster"}
        self.cluster.create("ndbclusters", {**kind, "metadata": {"name": NAME}, "spec": spec})
        eventually(
            lambda: self.resource().get("status", {}).get("conditions"),
            f"an operator that watches the namespace {self.cluster.namespace} has written a status",
            timeout=180,
        )

    def remove(self):
        self.cluster.kubectl("delete", "ndbclusters", NAME, "--ignore-not-found")
        eventually(lambda: not self.pods(), "the pods are gone", self.patience)
        for selector in (SELECTOR, "made-by=cases"):
            self.cluster.kubectl("delete", "persistentvolumeclaims,secrets,configmaps", "-l", selector)
        self.cluster.kubectl("delete", "events", "--all", "--wait=false")

    def add_secret(self, name, password):
        self.cluster.create("secrets", {"metadata": _labelled(name), "stringData": {"password": password}})
        return name

    def resource(self):
        return self.cluster.get("ndbclusters", NAME)

    def condition(self, kind):
        conditions = self.resource().get("status", {}).get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {})

    def events(self, reason):
        return [event for event in self.cluster.list("events") if event["reason"] == reason]

    def annotate(self, name, value):
        self.cluster.patch("ndbclusters", NAME, {"metadata": {"annotations": {name: value}}})

    def change(self, spec):
        """Returns the history's mark from just before."""
        self.earlier_logs.append(self.logs())
        mark = self.history.mark()
        self.cluster.patch("ndbclusters", NAME, {"spec": spec})
        return mark

    def wait_until_up_to_date(self):
        def up_to_date():
            resource = self.resource()
            status = resource.get("status", {})
            conditions = {c["type"]: c["status"] for c in status.get("conditions", [])}
            assert status.get("processedGeneration") == resource["metadata"]["generation"], status
            assert conditions.get("UpToDate") == "True", status
            assert all(map(serving, self.pods())), status
            return status

        status = eventually(up_to_date, f"{NAME} is up to date", self.patience)
        self.history.mark()
        return status

    def wait_until_replaced(self, pods, mark):
        eventually(
            lambda: set(pods) <= set(self.history.created_since(mark)), f"{pods} are replaced", self.patience
        )

    def delete_pods(self, pods):
        """All at once, as `kubectl delete` does. Returns when they have stopped in order and are back."""
        mark = self.history.mark()
        self.cluster.kubectl("delete", "pods", *pods, "--wait=false")
        self.wait_until_replaced(pods, mark)
        self.wait_until_up_to_date()
        self.assert_stopped_in_order([name for name in pods if "-ndbmtd-" in name], mark)

    def replace_sql_disks(self, pods):
        """Returns when the servers are back on new, empty disks."""
        claims = [f"mysqld-data-vol-{pod}" for pod in pods]
        self.cluster.kubectl("delete", "pvc", *claims, "--wait=false", "--ignore-not-found")
        self.delete_pods(pods)

    def setup_log(self, pod):
        return self.cluster.kubectl("logs", pod, "--container=mysqld-init-container")

    def assert_stopped_in_order(self, pods, mark):
        """A data node that had to be killed ends with a code other than 0.

        Only deleted pods count: NDB turns away a successor that starts before a shutdown is complete.
        """
        exits = {
            (pod["metadata"]["name"], container["state"]["terminated"]["exitCode"])
            for pod in (event["object"] for event in self.history.events[mark:])
            if "deletionTimestamp" in pod["metadata"] and "-ndbmtd-" in pod["metadata"]["name"]
            for container in pod["status"].get("containerStatuses", [])
            if "terminated" in container["state"]
        }
        assert exits >= {(name, 0) for name in pods}
        assert {code for _, code in exits} <= {0}

    def assert_no_row_is_lost(self):
        assert self.acknowledged
        for pod in self.pod_names("mysqld"):
            lost = self.acknowledged - set(map(int, self.sql(pod, "SELECT id FROM shop.orders").split()))
            assert not lost, f"{pod} lacks {len(lost)} of {len(self.acknowledged)} acknowledged rows"
        print(f"all {len(self.acknowledged)} acknowledged rows are there")

    def pods(self):
        """The nodes' pods, without those of backups and restores."""
        return self.cluster.list("pods", f"{SELECTOR},mysql.oracle.com/node-type")

    def pod_names(self, node_type):
        names = (pod["metadata"]["name"] for pod in self.pods())
        return [name for name in names if name.startswith(f"{NAME}-{node_type}-")]

    def restarted_containers(self):
        return [
            (pod["metadata"]["name"], container["name"])
            for pod in self.pods()
            for container in (*pod["status"]["initContainerStatuses"], *pod["status"]["containerStatuses"])
            if container["restartCount"]
        ]

    def logs(self):
        return "".join(self.cluster.logs(pod) for pod in self.pods())

    def bash(self, pod, script, **options):
        container = f"{pod.split('-')[-2]}-container"
        command = ["exec", "--stdin", pod, f"--container={container}", "--", "/bin/bash", "-ec", script]
        return self.cluster.kubectl(*command, **options)

    def sql(self, pod, statements, host="localhost"):
        """As root, from inside the pod. Returns the values, separated by tabs and newlines."""
        script = (
            "IFS= read -r MYSQL_PWD; export MYSQL_PWD; "
            f'mysql -uroot -h "{host}" --batch --skip-column-names --default-character-set=utf8mb4'
        )
        return self.bash(pod, script, input=f"{ROOT_PASSWORD}\n{statements}\n").strip()

    def daemon(self, pod):
        """The id, within the pod, of the process that is its node."""
        program = {"mgmd": "ndb_mgmd"}.get(node_type := pod.split("-")[-2], node_type)
        return int(self.bash(pod, f"grep -sl '^{program}$' /proc/[0-9]*/comm || true").split("/")[2])

    def signal(self, pod, name):
        command = f"kill -{name} {self.daemon(pod)}"
        # A container that ends takes the shell with it, which may or may not have exited by then.
        with contextlib.suppress(CommandFailed):
            self.bash(pod, command)

    def arguments(self, pod):
        return self.bash(pod, f"cat /proc/{self.daemon(pod)}/cmdline").split("\0")

    def operator_password(self):
        secret = self.cluster.get("secrets", f"{NAME}-ndb-operator-password")
        return base64.b64decode(secret["data"]["password"]).decode()


def _labelled(name):
    return {"name": name, "labels": {"made-by": "cases"}}
