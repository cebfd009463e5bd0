"""One manifest, as GitOps would apply it, for the first start and for the recovery of all that was archived."""

from tests.e2e.cluster import eventually
from tests.e2e.ndb.database import SMALL, SQL_PODS, merged, running_database
from tests.e2e.s3 import NodeS3

ONE_OF_EACH = {"redundancyLevel": 1, "dataNode": {"nodeCount": 1}, "mysqlNode": {"nodeCount": 1}}


def test_the_same_manifest_starts_empty_and_then_restores_to_the_end_of_the_log(
    node, namespace, operator_log, settings
):
    with NodeS3(node) as store:
        backup = {"storage": store.storage(namespace), "archiveLogs": True}
        spec = merged(SMALL, ONE_OF_EACH) | {"backup": backup, "restore": {"ifNoBackup": "StartEmpty"}}

        with running_database(namespace, settings, spec) as database:
            assert database.condition("Restored")["reason"] == "StartedEmpty"
            eventually(
                lambda: database.condition("LogsArchived").get("status") == "True", "logs are archived"
            )
            # Both are only in the log. The pause keeps the statement clear of the backup's snapshot.
            database.sql(SQL_PODS[0], "DO SLEEP(3); CREATE VIEW shop.late AS SELECT id FROM shop.orders")
            database.sql(SQL_PODS[0], "INSERT INTO shop.orders VALUES (7)")
            stored = len(store.paths())
            eventually(lambda: len(store.paths()) > stored, "the row is archived")
        namespace.kubectl("delete", "ndbbackups", "--all")

        with running_database(namespace, settings, spec) as database:
            assert database.condition("Restored")["status"] == "True"
            assert database.sql(SQL_PODS[0], "SELECT id FROM shop.late") == "7"
        namespace.kubectl("delete", "ndbbackups", "--all")
