"""A schedule's backup, retention and rehearsal, as the last step of a case. It stops the database."""

import json

from tests.e2e.cluster import eventually
from tests.e2e.ndb.database import NAME, SELECTOR

QUERY = "SELECT @@event_scheduler = 'OFF' AND (SELECT * FROM shop.answer) = 42"


def rehearse(database):
    """The database has `spec.backup`, and what the usual init scripts make. Returns the schedule's status."""
    namespace = database.cluster

    def schedule(**more):
        spec = {"clusterName": NAME, "schedule": "0 0 29 2 *", "keep": {"count": 1}, **more}
        kind = {"apiVersion": "kubestage.io/v1alpha1", "kind": "NdbBackupSchedule"}
        namespace.kubectl(
            "apply", "-f-", input=json.dumps({**kind, "metadata": {"name": "nightly"}, "spec": spec})
        )

    def status_with(field):
        found = namespace.get("ndbbackupschedules", "nightly").get("status", {})
        assert field in found and "rehearsal" not in found, found
        return found

    try:
        schedule()
        status = eventually(lambda: status_with("lastRetention"), "retention has run", database.patience)
        assert status["lastRetention"]["kept"] == 1, status
        # The node has no room for two clusters.
        database.annotate("kubestage.io/paused", "true")
        eventually(lambda: database.condition("Ready")["reason"] == "Paused", "the database is paused")
        namespace.kubectl("scale", "statefulsets", "-l", SELECTOR, "--replicas=0")
        namespace.kubectl("delete", "pods", "-l", SELECTOR, "--grace-period=1")
        schedule(rehearsal={"query": QUERY})
        status = eventually(lambda: status_with("lastRehearsal"), "the rehearsal is over", database.patience)
        print(status["lastRehearsal"])
        assert status["lastRehearsal"]["result"] == "Passed", status
        kinds = "ndbclusters,pods,jobs,persistentvolumeclaims,secrets,networkpolicies"
        eventually(
            lambda: "rehearsal" not in namespace.kubectl("get", kinds, "-oname"), "nothing is left of it"
        )
        return status
    finally:
        namespace.kubectl("delete", "ndbbackupschedules", "nightly", "--ignore-not-found", "--wait=false")
