"""The NdbCluster that the cases work on: two of each node, with volumes, myCnf and init scripts."""

import base64
import json

from tests.e2e.cluster import eventually

NAME = "shop"
SELECTOR = f"mysql.oracle.com/v1={NAME}"
MANAGEMENT_PODS = [f"{NAME}-mgmd-0", f"{NAME}-mgmd-1"]
DATA_PODS = [f"{NAME}-ndbmtd-0", f"{NAME}-ndbmtd-1"]
SQL_PODS = [f"{NAME}-mysqld-0", f"{NAME}-mysqld-1"]

# Each begins with a word that no quoting changes, which is what the search for leaks looks for.
ROOT_PASSWORD = 'RootCanary it\'s \\ "$HOME" ; #'
FIRST_KEY = "FirstKeyCanary one; two"
SECOND_KEY = "SecondKeyCanary (three) & four"

INIT_SCRIPTS = {
    "01-schema": "CREATE DATABASE IF NOT EXISTS shop;",
    "02-clerk": (
        "CREATE USER IF NOT EXISTS clerk IDENTIFIED BY 'clerk'; GRANT SELECT, INSERT ON shop.* TO clerk;"
    ),
    "not-named": "CREATE USER stray;",
}


def my_cnf(max_connections):
    return f"# No header, a bare option and spaces.\nslow-query-log\nmax_connections = {max_connections}\n"


class Database:
    def __init__(self, cluster, history, patience):
        self.cluster = cluster
        self.history = history
        self.patience = patience
        self.earlier_logs = []

    def create(self, *, image, storage_class, key):
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}}
        if storage_class:
            claim["storageClassName"] = storage_class
        spec = {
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
        if image:
            spec["image"] = image
        if key:
            spec["tdeSecretName"] = self.add_secret("first-key", key)
        self.cluster.create("configmaps", {"metadata": {"name": "schema"}, "data": INIT_SCRIPTS})
        kind = {"apiVersion": "mysql.oracle.com/v1", "kind": "NdbCluster"}
        self.cluster.create("ndbclusters", {**kind, "metadata": {"name": NAME}, "spec": spec})
        eventually(
            lambda: self.cluster.get("ndbclusters", NAME).get("status"),
            f"an operator that watches the namespace {self.cluster.namespace} has written a status",
            timeout=180,
        )

    def add_secret(self, name, password):
        self.cluster.create("secrets", {"metadata": {"name": name}, "stringData": {"password": password}})
        return name

    def change(self, spec):
        """Returns the history's mark from just before."""
        self.earlier_logs.append(self.logs())
        mark = self.history.mark()
        self.cluster.patch("ndbclusters", NAME, {"spec": spec})
        return mark

    def wait_until_up_to_date(self):
        def up_to_date():
            resource = self.cluster.get("ndbclusters", NAME)
            status = resource.get("status", {})
            conditions = {c["type"]: c["status"] for c in status.get("conditions", [])}
            assert status.get("processedGeneration") == resource["metadata"]["generation"], status
            assert conditions.get("UpToDate") == "True", status
            return status

        status = eventually(up_to_date, f"{NAME} is up to date", self.patience)
        self.history.mark()
        return status

    def pods(self):
        return self.cluster.list("pods", SELECTOR)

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
            f'IFS= read -r MYSQL_PWD; export MYSQL_PWD; mysql -uroot -h "{host}" --batch --skip-column-names'
        )
        return self.bash(pod, script, input=f"{ROOT_PASSWORD}\n{statements}\n").strip()

    def arguments(self, pod):
        """Those of the process that the pod's main container runs."""
        return self.bash(pod, "cat /proc/1/cmdline").split("\0")

    def has_engine(self):
        query = "SELECT SUPPORT FROM information_schema.ENGINES WHERE ENGINE = 'ndbcluster'"
        return self.sql(SQL_PODS[0], query) in ("YES", "DEFAULT")

    def stand_in_files(self):
        """What the stand-ins for the data nodes hold on their volumes."""
        return [json.loads(self.bash(pod, "cat /var/lib/ndb/data/ndb_*_fs")) for pod in DATA_PODS]

    def operator_password(self):
        secret = self.cluster.get("secrets", f"{NAME}-ndb-operator-password")
        return base64.b64decode(secret["data"]["password"]).decode()
