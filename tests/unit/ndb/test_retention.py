"""Who owns a cluster's volumes and Secrets, and so what goes when the cluster is deleted."""

import dataclasses

import pytest

from controller import ndb
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, POD_DISRUPTION_BUDGETS, SECRETS
from controller.ndb.names import CLUSTER_LABEL
from informers import Forbidden
from tests.unit.ndb.scenarios import VOLUMES, running
from tests.unit.ndb.world import NDB_CLUSTERS, World

REFUSAL = Forbidden("denied by a policy", code=403)


def owned(world, resource):
    return {bool(each.owners) for each in world.list(resource) if CLUSTER_LABEL in each.labels}


def without_delete_on_secrets():
    (controller,) = ndb.controllers(ndb.Settings())
    rules = [
        rule._replace(verbs=("get", "create", "patch")) if rule.resource == SECRETS else rule
        for rule in controller.rules
    ]
    return [dataclasses.replace(controller, rules=rules)]


def test_claims_and_secrets_follow_the_retention_both_ways():
    world = running(**VOLUMES, volumeRetention="Delete")

    for retention, is_owned in [("Retain", False), ("Delete", True)]:
        world.change(volumeRetention=retention)

        assert world.up_to_date, world.status
        assert owned(world, PERSISTENT_VOLUME_CLAIMS) == owned(world, SECRETS) == {is_owned}
    assert world.started == []


@pytest.mark.parametrize(("before", "after"), [("Delete", "Retain"), ("Retain", "Delete")])
def test_a_change_of_retention_needs_the_right_to_delete_secrets(before, after):
    options = {"controllers": without_delete_on_secrets()}
    world = World.running(options=options, **VOLUMES, volumeRetention=before)

    with pytest.raises(AssertionError, match="must grant delete on secrets"):
        world.change(volumeRetention=after)


def test_a_takeover_needs_the_right_to_delete_secrets():
    world = World.made_by_upstream("full", controllers=without_delete_on_secrets())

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
    world = running(**VOLUMES, volumeRetention="Delete")
    world.tolerates_outage = True
    claims = [each.uid for each in world.list(PERSISTENT_VOLUME_CLAIMS)]
    trouble(world)

    world.edit(volumeRetention="Retain")
    world.run_for(10)
    assert "ensure resources" in world.condition("Synced")["message"]
    assert not world.up_to_date
    world.delete(NDB_CLUSTERS, "db")
    world.settle()

    assert [each.uid for each in world.list(PERSISTENT_VOLUME_CLAIMS)] == claims
