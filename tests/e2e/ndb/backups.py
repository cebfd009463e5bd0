"""Taking backups of the cases' database, and looking at what they leave."""

from tests.e2e.cluster import eventually
from tests.e2e.ndb.database import NAME

# For a snapshot that lasts long enough to be disturbed: a second for each megabyte of a node's share.
SLOW = {"dataNode": {"config": {"MinDiskWriteSpeed": "1M", "MaxDiskWriteSpeed": "1M"}}}


def begin(namespace, name, **spec):
    kind = {"apiVersion": "kubestage.io/v1alpha1", "kind": "NdbBackup"}
    namespace.create(
        "ndbbackups", {**kind, "metadata": {"name": name}, "spec": {"clusterName": NAME, **spec}}
    )


def wait_for(namespace, name, *phases, timeout=600):
    """The status, once the backup is in one of these phases or has ended."""

    def reached():
        status = namespace.get("ndbbackups", name).get("status", {})
        assert status.get("phase") in (*phases, "Completed", "Failed"), status
        return status

    return eventually(reached, f"backup {name} is {' or '.join(phases) or 'over'}", timeout)


def take(namespace, name, **spec):
    """The status of a complete backup, once its pods are gone."""
    begin(namespace, name, **spec)
    status = wait_for(namespace, name)
    assert status["phase"] == "Completed", status
    wait_until_tidy(namespace)
    return status


def pods(namespace):
    return namespace.list("pods", "mysql.oracle.com/resource-type=ndb-backup")


def wait_until_tidy(namespace):
    eventually(lambda: not pods(namespace), "the backups' pods are gone")


def folder(status):
    """The backup's path in the bucket."""
    return status["location"].split("/", 3)[3]


def files_on(database, pod):
    """The backups on a data node's volume."""
    return database.bash(pod, "shopt -s nullglob; echo /var/lib/ndb/data/BACKUP/*").split()


def fill(database, megabytes, table="shop.filler"):
    """Adds a table of rows that do not compress."""
    batch = (
        f"INSERT INTO {table} (body) WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 250) "
        f"SELECT CONCAT({', '.join(['RANDOM_BYTES(1000)'] * 4)}) FROM n;"
    )
    server, count = f"{NAME}-mysqld-0", f"SELECT COUNT(*) DIV 250 FROM {table};"
    create = f"CREATE TABLE IF NOT EXISTS {table} (id INT AUTO_INCREMENT PRIMARY KEY, body VARBINARY(4000));"
    wanted = int(database.sql(server, create + count)) + megabytes

    def top_up():
        """NDB refuses writes for a while when its redo log is full."""
        missing = wanted - int(database.sql(server, count))
        return int(database.sql(server, batch * missing + count)) >= wanted

    eventually(top_up, f"{table} has {wanted} MB", 900)
