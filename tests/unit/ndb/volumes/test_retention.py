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


def stored(world):
    """The claims and generated Secrets."""
    found = [*world.list(PERSISTENT_VOLUME_CLAIMS), *world.list(SECRETS, CLUSTER_LABEL)]
    return {obj.uid: obj for obj in found}


def keys(world):
    values = passwords.values_of(world.get(SECRETS, "db-ndb-applied-passwords"))
    return {name: value.reveal() for name, value in values.items() if passwords.key_number(name)}


def delete(world, **options):
    world.tolerates_outage = True
    world.delete(NDB_CLUSTERS, world.name, **options)
    world.settle()


def deleted_with_its_volumes_kept(**spec):
    world = running(**spec)
    delete(world)
    return world


def test_a_default_cluster_is_deleted_with_no_operator_and_keeps_its_volumes():
    world = running()
    before = stored(world).keys()
    world.operators.clear()

    delete(world)

    assert world.get(NDB_CLUSTERS, "db") is None
    assert stored(world).keys() == before


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
@pytest.mark.parametrize("annotations", [{}, PAUSED], ids=["running", "paused"])
def test_delete_takes_every_claim_and_secret_with_an_event_for_each(propagation, annotations):
    world = running()
    world.change(mysqlNode={"nodeCount": 1})
    world.change(annotations)
    world.change(volumeRetention="Delete")
    before = stored(world).values()
    assert not any(obj.owners for obj in before)

    delete(world, propagation=propagation)

    assert (world.get(NDB_CLUSTERS, "db"), stored(world)) == (None, {})
    messages = [event.message for event in world.events if event.reason in ("VolumeDeleted", "SecretDeleted")]
    assert sorted(message.split()[2] for message in messages) == sorted(obj.name for obj in before)


@pytest.mark.parametrize("operator", ["paused", "down"])
def test_the_newest_retention_counts(operator):
    world = running(volumeRetention="Delete")
    before = stored(world).keys()
    if operator == "paused":
        world.change(PAUSED)
    else:
        world.operators.clear()

    world.edit(volumeRetention="Retain")
    delete(world)
    world.operators.clear()
    world.add_operator()
    world.settle()

    assert world.get(NDB_CLUSTERS, "db") is None
    assert stored(world).keys() == before


def test_a_cluster_that_goes_back_to_retain_needs_no_operator_to_be_deleted():
    world = running(volumeRetention="Delete")

    world.change(volumeRetention="Retain")

    assert not world.get(NDB_CLUSTERS, "db").finalizers


def test_pods_that_are_orphaned_keep_their_volumes():
    world = running(volumeRetention="Delete")
    before = stored(world).keys()

    delete(world, propagation="Orphan")

    assert world.get(NDB_CLUSTERS, "db") is None
    assert stored(world).keys() == before


def test_what_the_go_operator_owned_is_released_even_while_paused():
    world = FakeNdbCluster.made_by_upstream("full")
    world.edit(PAUSED)
    before = stored(world)
    assert any(obj.owners for obj in before.values())
    world.settle()

    delete(world)

    assert stored(world).keys() == before.keys()


def test_a_takeover_needs_the_right_to_delete_secrets():
    (controller,) = ndb.controllers(ndb.Settings())
    rules = [
        rule._replace(verbs=("get", "create", "patch")) if rule.resource == SECRETS else rule
        for rule in controller.rules
    ]
    world = FakeNdbCluster.made_by_upstream(
        "full", controllers=[dataclasses.replace(controller, rules=rules)]
    )

    with pytest.raises(AssertionError, match="must grant delete on secrets"):
        world.settle()


def refuse_secrets(world):
    world.fail("patch", SECRETS, REFUSAL, times=float("inf"))


def lose_the_operators_password(world):
    world.delete(SECRETS, "db-ndb-operator-password")
    world.delete(SECRETS, "db-ndb-applied-passwords")


def refuse_budgets(world):
    world.delete(POD_DISRUPTION_BUDGETS, "db-pdb-mgmd")
    world.fail("create", POD_DISRUPTION_BUDGETS, REFUSAL, times=float("inf"))


@pytest.mark.parametrize("trouble", [refuse_secrets, lose_the_operators_password, refuse_budgets])
def test_retained_volumes_outlive_a_cluster_whose_other_objects_cannot_be_written(trouble):
    world = running(volumeRetention="Delete")
    claims = [claim.uid for claim in world.list(PERSISTENT_VOLUME_CLAIMS)]
    trouble(world)

    world.edit(volumeRetention="Retain")
    world.run_for(10)
    delete(world)

    assert [claim.uid for claim in world.list(PERSISTENT_VOLUME_CLAIMS)] == claims


def test_a_minimal_cluster_of_the_same_name_starts_on_the_kept_data():
    world = deleted_with_its_volumes_kept(dataNode={"pvcSpec": {"storageClassName": "fast"}})
    steps = preview(world.context("db", proposed=ndb_cluster()))

    world.apply(ndb_cluster())
    world.settle()

    assert "start on the data in ndbmtd-data-vol-db-ndbmtd-0" in steps[1].reason
    assert world.up_to_date, world.status
    assert ("my-app", "items") in world.site.cluster.database.tables


@pytest.mark.parametrize(
    "later",
    [{}, {"annotations": THROWAWAY}, {"annotations": THROWAWAY, "tdeSecretName": "key-b"}],
    ids=["no key", "throwaway", "throwaway with another key"],
)
def test_a_later_cluster_neither_drops_the_key_of_kept_volumes_nor_deletes_them(later):
    world = deleted_with_its_volumes_kept(tdeSecretName="key-a")
    world.delete(SECRETS, "key-a")
    before, first_keys = stored(world).keys(), keys(world)

    world.apply(ndb_cluster(volumeRetention="Delete", **later))
    world.run_for(200)
    assert world.up_to_date == bool(later)
    delete(world)

    assert world.get(NDB_CLUSTERS, "db") is None
    assert stored(world).keys() >= before
    assert keys(world).items() >= first_keys.items() != {}.items()


def test_a_key_that_no_files_use_is_dropped_with_an_event():
    world = running(tdeSecretName="key-a")

    world.change(tdeSecretName="key-b")

    assert keys(world) == {"key-2": "second key"}
    assert [event.message[-5:] for event in world.events if event.reason == "KeyDropped"] == ["key-1"]


def test_a_takeover_does_not_overwrite_a_stored_key():
    world = FakeNdbCluster.made_by_upstream("full")
    name = f"{world.name}-ndb-applied-passwords"
    labels = {CLUSTER_LABEL: world.name, "mysql.oracle.com/resource-type": "ndb-applied-passwords-secret"}
    metadata = {"name": name, "labels": labels}
    world.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key-1": "older"}}
    )
    world.keep_down("mysqld-0")
    world.crash("mysqld-0")

    world.run_for(20)

    values = passwords.values_of(world.get(SECRETS, name))
    assert values["key-1"].reveal() == "older"
    assert world.context(world.name).plan.files.key == "key-2"


def test_added_nodes_do_not_wipe_the_claims_of_an_earlier_cluster():
    world = deleted_with_its_volumes_kept(dataNode={"nodeCount": 4})
    for ordinal in (0, 1):
        world.delete(PERSISTENT_VOLUME_CLAIMS, f"ndbmtd-data-vol-db-ndbmtd-{ordinal}")
    world.apply(ndb_cluster())
    world.settle()
    world.clear()

    world.change(dataNode={"nodeCount": 4})

    assert "the new nodes would wipe ndbmtd-data-vol-db-ndbmtd-2" in world.condition()["message"]
    assert world.started == []


def test_a_cluster_made_again_with_more_data_nodes_puts_them_to_use():
    world = deleted_with_its_volumes_kept()

    world.apply(ndb_cluster(dataNode={"nodeCount": 4}))
    world.settle()

    assert world.up_to_date, world.status
    assert [node["nodeGroup"] for node in world.status["nodes"] if "ndbmtd" in node["pod"]] == [0, 0, 1, 1]
    assert world.site.cluster.database.tables["my-app", "items"] == {0, 1}
