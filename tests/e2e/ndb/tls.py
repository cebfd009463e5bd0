"""What the cases ask of a cluster that requires TLS."""

import base64
from datetime import UTC, datetime

from controller.ndb.tls import certificates
from tests.e2e.cluster import eventually
from tests.e2e.ndb.clients import start_pod
from tests.e2e.ndb.database import NAME, SQL_PODS

# ndb_restore takes a node id as any NDB API program does, and only then finds that its backup is empty.
VISIT = """
: >/tmp/BACKUP-1.3.ctl
options="-c $MGM --connect-retries=1 --ndb-tls-search-path=/certificate"
echo "status: $(ndb_mgm $options -e show 2>&1 | awk 1 ORS=' ')"
echo "join: $(ndb_restore $options -b 1 -n 3 --restore-data --backup-path=/tmp 2>&1 | awk 1 ORS=' ')"
"""
LOG_IN = """
mysql -h "$SERVER" -uclerk --ssl-mode=VERIFY_IDENTITY --ssl-ca=/certificate/ca.crt --execute='SELECT "verified"' 2>&1
"""


def secret_data(database, name):
    data = database.cluster.get("secrets", name)["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def api_certificate(database):
    return secret_data(database, f"{NAME}-ndb-api-certificate")


def foreign_certificate(database):
    """Another cluster's. It trusts this cluster's authority too, so that any refusal is the servers'."""
    other = certificates.issue((), certificates.Requested(), datetime.now(UTC))
    bundle = certificates.node_bundle([other]).reveal() + api_certificate(database)["ndb-api-cert"]
    return {"ndb-api-cert": bundle, "ndb-api-private-key": other.key.reveal()}


def output_with(database, files, script, environment):
    """What a script prints in a pod that has these files in /certificate."""
    metadata = {"generateName": "visitor-", "labels": {"made-by": "cases"}}
    name = database.cluster.create("secrets", {"metadata": metadata, "stringData": files})["metadata"]["name"]
    start_pod(database, name, script, environment, secret=name)
    try:
        eventually(
            lambda: database.cluster.get("pods", name)["status"]["phase"] in ("Succeeded", "Failed"),
            "it ends",
        )
        return database.cluster.log(name)
    finally:
        database.cluster.delete("pods", name)


def access_with(database, files):
    """Whether a pod with these files can read the status, and whether it can join as an API node."""
    output = output_with(database, files, VISIT, {"MGM": f"{NAME}-mgmd-0.{NAME}-mgmd"})
    print(output)
    status, join = output.splitlines()
    return "[ndbd(NDB)]" in status, "Could not connect to cluster" not in join


def verifies(database, server, authority):
    environment = {"SERVER": server, "MYSQL_PWD": "clerk"}
    output = output_with(database, authority, LOG_IN, environment)
    print(output)
    return "verified" in output.split()


def links(database):
    """Whether each open link of a data node is encrypted, by the two nodes' ids."""
    query = "SELECT node_id, remote_node_id, encrypted FROM ndbinfo.transporters WHERE status = 'CONNECTED'"
    rows = map(str.split, database.sql(SQL_PODS[0], query).splitlines())
    return {(int(node), int(remote)): encrypted == "1" for node, remote, encrypted in rows}


def assert_every_link_is_encrypted(database):
    found = links(database)
    assert {remote for node, remote in found if node == 3} >= {1, 2, 4, 148}
    assert all(found.values()), found


def serial_numbers(database):
    """Of the certificates that the nodes have shown to each other."""
    return set(database.sql(SQL_PODS[0], "SELECT serial FROM ndbinfo.certificates").split())
