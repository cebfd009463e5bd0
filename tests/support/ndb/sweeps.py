"""The NdbCluster scenarios that the fault sweeps run."""

from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster, scenario
from tests.support.ndb.fake_restore import FROM_BUCKET, ready_to_restore
from tests.support.ndb.scenarios import CHANGES, ENCRYPTED, users_objects


def without_history(manifest):
    """Leaves out the StatefulSets' stamp, whose generation counts the writes."""
    manifest["metadata"].get("annotations", {}).pop("kubestage.io/written", None)
    return manifest


def of(start, change=lambda cluster: None):
    return scenario(start, change, mask=without_history, patience=65)


SCENARIOS = {name: of(change.start, change.make) for name, change in CHANGES.items()} | {
    "creation": of(
        lambda: FakeNdbCluster(users_objects()), lambda cluster: cluster.apply(ndb_cluster(**ENCRYPTED))
    ),
    "restore": of(ready_to_restore, lambda cluster: cluster.apply(ndb_cluster(**FROM_BUCKET))),
    "takeover": of(lambda: FakeNdbCluster.made_by_upstream("full")),
}

# Removing a restart request rightly writes nothing, so there is nothing to interrupt.
WRITING = [name for name in SCENARIOS if name != "restart request removed"]
