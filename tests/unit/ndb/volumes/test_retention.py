"""What goes when a cluster is deleted, and what a later cluster of its name may do to the rest."""

import dataclasses

import pytest

from controller import ndb
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, POD_DISRUPTION_BUDGETS, SECRETS
from controller.ndb import passwords
from controller.ndb.api.names import CLUSTER_LABEL
from controller.ndb.explain.preview import preview
from informers import Forbidden
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import THROWAWAY, running

REFUSAL = Forbidden("denied by a policy", code=403)
PAUSED = {"kubestage.io/paused": "true"}


def stored(cluster):
    """The claims and generated Secrets."""
    found = [*cluster.list(PERSISTENT_VOLUME_CLAIMS), *cluster.list(SECRETS, CLUSTER_LABEL)]
    return {obj.uid: obj for obj in found}


def keys(cluster):
    values = passwords.values_of(cluster.get(SECRETS, "db-ndb-applied-passwords"))
    return {name: value.reveal() for name, value in values.items() if passwords.key_number(name)}


def delete(cluster, **options):
    cluster.tolerates_outage = True
    cluster.delete(NDB_CLUSTERS, cluster.name, **options)
    cluster.settle()


def deleted_with_its_volumes_kept(**spec):
    cluster = running(**spec)
    delete(cluster)
    return cluster


def test_a_default_cluster_is_deleted_with_no_operator_and_keeps_its_volumes():
    cluster = running()
    before = stored(cluster).keys()
    cluster.operators.clear()

    delete(cluster)

    assert cluster.get(NDB_CLUSTERS, "db") is None
    assert stored(cluster).keys() == before


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
@pytest.mark.parametrize("annotations", [{}, PAUSED], ids=["running", "paused"])
def test_delete_takes_every_claim_and_secret_with_an_event_for_each(propagation, annotations):
    cluster = running()
    cluster.change(mysqlNode={"nodeCount": 1})
    cluster.change(annotations)
    cluster.change(volumeRetention="Delete")
    before = stored(cluster).values()
    assert not any(obj.owners for obj in before)

    delete(cluster, propagation=propagation)

    assert (cluster.get(NDB_CLUSTERS, "db"), stored(cluster)) == (None, {})
    messages = [
        event.message for event in cluster.events if event.reason in ("VolumeDeleted", "SecretDeleted")
    ]
    assert sorted(message.split()[2] for message in messages) == sorted(obj.name for obj in before)


@pytest.mark.parametrize("operator", ["paused", "down"])
def test_the_newest_retention_counts(operator):
    cluster = running(volumeRetention="Delete")
    before = stored(cluster).keys()
    if operator == "paused":
        cluster.change(PAUSED)
    else:
        cluster.operators.clear()

    cluster.edit(volumeRetention="Retain")
    delete(cluster)
    cluster.operators.clear()
    cluster.add_operator()
    cluster.settle()

    assert cluster.get(NDB_CLUSTERS, "db") is None
    assert stored(cluster).keys() == before


def test_a_cluster_that_goes_back_to_retain_needs_no_operator_to_be_deleted():
    cluster = running(volumeRetention="Delete")

    cluster.change(volumeRetention="Retain")

    assert not cluster.get(NDB_CLUSTERS, "db").finalizers


def test_pods_that_are_orphaned_keep_their_volumes():
    cluster = running(volumeRetention="Delete")
    before = stored(cluster).keys()

    delete(cluster, propagation="Orphan")

    assert cluster.get(NDB_CLUSTERS, "db") is None
    assert stored(cluster).keys() == before


def test_what_the_go_operator_owned_is_released_even_while_paused():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.edit(PAUSED)
    before = stored(cluster)
    assert any(obj.owners for obj in before.values())
    cluster.settle()

    delete(cluster)

    assert stored(cluster).keys() == before.keys()


def test_a_takeover_needs_the_right_to_delete_secrets():
    controller = ndb.controllers(ndb.Settings())[0]
    rules = [
        rule._replace(verbs=("get", "create", "patch")) if rule.resource == SECRETS else rule
        for rule in controller.rules
    ]
    cluster = FakeNdbCluster.made_by_upstream(
        "full", controllers=[dataclasses.replace(controller, rules=rules)]
    )

    with pytest.raises(AssertionError, match="must grant delete on secrets"):
        cluster.settle()


def refuse_secrets(cluster):
    cluster.fail("patch", SECRETS, REFUSAL, times=float("inf"))


def lose_the_operators_password(cluster):
    cluster.delete(SECRETS, "db-ndb-operator-password")
    cluster.delete(SECRETS, "db-ndb-applied-passwords")


def refuse_budgets(cluster):
    cluster.delete(POD_DISRUPTION_BUDGETS, "db-pdb-mgmd")
    cluster.fail("patch", POD_DISRUPTION_BUDGETS, REFUSAL, times=float("inf"))


@pytest.mark.parametrize("trouble", [refuse_secrets, lose_the_operators_password, refuse_budgets])
def test_retained_volumes_outlive_a_cluster_whose_other_objects_cannot_be_written(trouble):
    cluster = running(volumeRetention="Delete")
    claims = [claim.uid for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS)]
    trouble(cluster)

    cluster.edit(volumeRetention="Retain")
    cluster.run_for(10)
    delete(cluster)

    assert [claim.uid for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS)] == claims


def test_a_minimal_cluster_of_the_same_name_starts_on_the_kept_data():
    cluster = deleted_with_its_volumes_kept(dataNode={"pvcSpec": {"storageClassName": "fast"}})
    steps = preview(cluster.context("db", proposed=ndb_cluster()))

    cluster.apply(ndb_cluster())
    cluster.settle()

    assert "start on the data in ndbmtd-data-vol-db-ndbmtd-0" in steps[1].reason
    assert cluster.up_to_date, cluster.status
    assert ("my-app", "items") in cluster.site.cluster.database.tables


@pytest.mark.parametrize(
    "later",
    [{}, {"annotations": THROWAWAY}, {"annotations": THROWAWAY, "tdeSecretName": "key-b"}],
    ids=["no key", "throwaway", "throwaway with another key"],
)
def test_a_later_cluster_neither_drops_the_key_of_kept_volumes_nor_deletes_them(later):
    cluster = deleted_with_its_volumes_kept(tdeSecretName="key-a")
    cluster.delete(SECRETS, "key-a")
    before, first_keys = stored(cluster).keys(), keys(cluster)

    cluster.apply(ndb_cluster(volumeRetention="Delete", **later))
    cluster.run_for(200)
    assert cluster.up_to_date == bool(later)
    delete(cluster)

    assert cluster.get(NDB_CLUSTERS, "db") is None
    assert stored(cluster).keys() >= before
    assert keys(cluster).items() >= first_keys.items() != {}.items()


def test_a_key_that_no_files_use_is_dropped_with_an_event():
    cluster = running(tdeSecretName="key-a")

    cluster.change(tdeSecretName="key-b")

    assert keys(cluster) == {"key-2": "second key"}
    assert [event.message[-5:] for event in cluster.events if event.reason == "KeyDropped"] == ["key-1"]


def test_a_takeover_does_not_overwrite_a_stored_key():
    cluster = FakeNdbCluster.made_by_upstream("full")
    name = f"{cluster.name}-ndb-applied-passwords"
    labels = {CLUSTER_LABEL: cluster.name, "mysql.oracle.com/resource-type": "ndb-applied-passwords-secret"}
    metadata = {"name": name, "labels": labels}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key-1": "older"}}
    )
    cluster.keep_down("mysqld-0")
    cluster.crash("mysqld-0")

    cluster.run_for(20)

    values = passwords.values_of(cluster.get(SECRETS, name))
    assert values["key-1"].reveal() == "older"
    assert cluster.context(cluster.name).plan.files.key == "key-2"


def test_added_nodes_do_not_wipe_the_claims_of_an_earlier_cluster():
    cluster = deleted_with_its_volumes_kept(dataNode={"nodeCount": 4})
    for ordinal in (0, 1):
        cluster.delete(PERSISTENT_VOLUME_CLAIMS, f"ndbmtd-data-vol-db-ndbmtd-{ordinal}")
    cluster.apply(ndb_cluster())
    cluster.settle()
    cluster.clear()

    cluster.change(dataNode={"nodeCount": 4})

    assert "the new nodes would wipe ndbmtd-data-vol-db-ndbmtd-2" in cluster.condition()["message"]
    assert cluster.started == []


def test_a_cluster_made_again_with_more_data_nodes_puts_them_to_use():
    cluster = deleted_with_its_volumes_kept()

    cluster.apply(ndb_cluster(dataNode={"nodeCount": 4}))
    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert [node["nodeGroup"] for node in cluster.status["nodes"] if "ndbmtd" in node["pod"]] == [0, 0, 1, 1]
    assert cluster.site.cluster.database.tables["my-app", "items"] == {0, 1}
