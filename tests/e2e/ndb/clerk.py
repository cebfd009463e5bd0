"""A client that writes rows and reads them back for as long as the cases run."""

from tests.e2e.cluster import eventually
from tests.e2e.ndb.database import NAME, SQL_PODS

# A write may fail while a node restarts. One that succeeded must be there at every later read.
SCRIPT = """
trap 'exit 0' TERM
id=0 written=0
while true; do
  id=$((id + 1))
  if rows=$(mysql -h "$SERVER" -uclerk --connect-timeout=5 --batch --skip-column-names \\
      -e "INSERT INTO shop.orders VALUES ($id); SELECT COUNT(*) FROM shop.orders WHERE id IN (0$ids, $id)"); then
    written=$((written + 1)) ids+=,$id
    if ((rows == written)); then echo "wrote $id"; else echo "lost $((written - rows)) of $written"; fi
  fi
  read -rt 1 <> <(:)
done
"""


class Clerk:
    """With the engine it uses an NDB table, through whichever server is ready. Without, servers share no
    rows, so it uses an InnoDB table on the first one, and shows only that this server keeps its volume."""

    def __init__(self, database):
        self.database = database
        self.cluster = database.cluster
        self.engine = database.has_engine()

    def start(self):
        engine = "NDBCLUSTER" if self.engine else "InnoDB"
        self.database.sql(SQL_PODS[0], f"CREATE TABLE shop.orders (id INT PRIMARY KEY) ENGINE={engine}")
        server = f"{NAME}-mysqld-ready" if self.engine else f"{SQL_PODS[0]}.{NAME}-mysqld"
        container = {
            "name": "clerk",
            "image": self.cluster.get("ndbclusters", NAME)["spec"]["image"],
            "imagePullPolicy": "IfNotPresent",
            "command": ["/bin/bash", "-c", SCRIPT],
            "env": [{"name": "SERVER", "value": server}, {"name": "MYSQL_PWD", "value": "clerk"}],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        user = {"runAsNonRoot": True, "runAsUser": 27, "seccompProfile": {"type": "RuntimeDefault"}}
        spec = {"restartPolicy": "Never", "securityContext": user, "containers": [container]}
        self.cluster.create("pods", {"metadata": {"name": "clerk"}, "spec": spec})
        eventually(self.written, "the clerk writes a row", self.database.patience)

    def written(self):
        lines = self.cluster.log("clerk").splitlines()
        return [line.split()[1] for line in lines if line.startswith("wrote ")]

    def assert_no_row_is_lost(self):
        def lost():
            return [line for line in self.cluster.log("clerk").splitlines() if line.startswith("lost ")]

        before = len(self.written())
        eventually(lambda: lost() or len(self.written()) > before, "the clerk writes another row")
        assert lost() == []
        written = set(self.written())
        for pod in SQL_PODS if self.engine else SQL_PODS[:1]:
            assert written <= set(self.database.sql(pod, "SELECT id FROM shop.orders").split())
