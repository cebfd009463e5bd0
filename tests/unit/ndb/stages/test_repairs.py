"""Deleted and edited children are repaired with no restart, accounts follow the spec, and deletion keeps data."""

import pytest

from controller.kube.resources import (
    CONFIG_MAPS,
    PERSISTENT_VOLUME_CLAIMS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.ndb.clients.sql.port import SqlUnreachable
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, ndb_cluster, secret
from tests.support.ndb.scenarios import ENCRYPTED, SINGLE, THROWAWAY, VOLUMES, running

UNLABELLED = {"metadata": {"labels": None}}
ANOTHER_IMAGE = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "other"}]
DAMAGE = [
    (SERVICES, "mysqld", None),
    (SERVICES, "mgmd", {"spec": {"type": "NodePort", "selector": {"extra": "label"}}}),
    (SERVICES, "mysqld-ready", {"spec": {"publishNotReadyAddresses": True, "ports": [{"port": 1}]}}),
    (SERVICE_ACCOUNTS, "sa", None),
    (POD_DISRUPTION_BUDGETS, "pdb-ndbmtd", None),
    (POD_DISRUPTION_BUDGETS, "pdb-ndbmtd", {"spec": {"minAvailable": None, "maxUnavailable": 2}}),
    (CONFIG_MAPS, "config", None),
    (CONFIG_MAPS, "config", UNLABELLED),
    (CONFIG_MAPS, "config", {"data": {"config.ini": "", "config.ini.2": "", "ndb.generation": "99"}}),
    (CONFIG_MAPS, "config", {"data": {"plan.json": "{", "v1.ndbmtd-start.sh": None}}),
    (SECRETS, "ndb-operator-password", None),
    (SECRETS, "ndb-operator-password", {"stringData": {"password": "edited"}}),
    (SECRETS, "mysqld-root-password", None),
    (SECRETS, "ndb-filesystem-keys", None),
    (SECRETS, "ndb-applied-passwords", None),
    (STATEFUL_SETS, "mgmd", "orphan"),
    (STATEFUL_SETS, "ndbmtd", "orphan"),
    (STATEFUL_SETS, "mysqld", "orphan"),
    (STATEFUL_SETS, "ndbmtd", UNLABELLED),
    (STATEFUL_SETS, "ndbmtd", ANOTHER_IMAGE),
    (STATEFUL_SETS, "ndbmtd", {"spec": {"template": {"spec": {"nodeSelector": {"added": "by hand"}}}}}),
]


def contents(world):
    kinds = {resource for resource, _, _ in DAMAGE}
    kept = ("spec", "data")
    return {
        (obj.resource.kind, obj.name): (
            dict(obj.labels),
            obj.owners,
            [obj.to_dict().get(key) for key in kept],
        )
        for kind in kinds
        for obj in world.list(kind)
    }


@pytest.fixture(scope="module")
def changed_once():
    world = running(**ENCRYPTED)
    world.change(freeAPISlots=3)
    return world, contents(world)


@pytest.mark.parametrize(("resource", "suffix", "damage"), DAMAGE, ids=lambda value: str(value)[:30])
def test_a_damaged_child_is_put_back_exactly(changed_once, resource, suffix, damage):
    world, before = changed_once
    world.clear()

    if damage in (None, "orphan"):
        world.delete(resource, f"db-{suffix}", propagation="Orphan" if damage else "Background")
    else:
        world.patch(resource, f"db-{suffix}", damage)
    world.settle(35)

    assert contents(world) == before
    assert world.up_to_date
    assert world.started == []


def test_servers_scaled_by_hand_come_back():
    world = running()

    world.patch(STATEFUL_SETS, "db-mysqld", {"spec": {"replicas": 1}})
    world.actors[0](world)
    world.settle(until=lambda: not world.up_to_date)
    world.settle()

    assert world.up_to_date
    assert world.started == ["mysqld-1"]


def test_with_the_plan_and_its_copy_both_gone_the_config_number_still_rises():
    world = running(**ENCRYPTED)
    world.change(freeAPISlots=3)
    world.clear()

    world.patch(STATEFUL_SETS, "db-mgmd", {"metadata": {"annotations": {"kubestage.io/plan": None}}})
    world.delete(CONFIG_MAPS, "db-config")
    world.settle()
    assert world.up_to_date
    assert world.started == []

    world.change(freeAPISlots=4)
    assert "ConfigGenerationNumber=3\n" in world.manifest(CONFIG_MAPS, "db-config")["data"]["config.ini"]


def test_a_secret_that_lost_its_labels_keeps_its_passwords():
    world = running()
    before = world.manifest(SECRETS, "db-ndb-applied-passwords")

    world.patch(SECRETS, "db-ndb-applied-passwords", UNLABELLED)
    world.settle()

    after = world.manifest(SECRETS, "db-ndb-applied-passwords")
    assert (after["data"], after["metadata"]["labels"]) == (before["data"], before["metadata"]["labels"])
    assert world.up_to_date


def test_a_password_is_never_invented_for_an_account_that_exists():
    world = running()
    password = world.password("db-ndb-operator-password")

    world.delete(SECRETS, "db-ndb-operator-password")
    world.delete(SECRETS, "db-ndb-applied-passwords")
    world.settle()
    assert world.get(SECRETS, "db-ndb-operator-password") is None
    assert "create the Secret again" in world.condition()["message"]

    world.apply(secret("db-ndb-operator-password", password))
    world.settle()
    assert world.up_to_date, world.status


@pytest.mark.parametrize(("spec", "available"), [({}, (1, 1, 1)), (SINGLE, (0, 1, 1))])
def test_budgets_cover_every_node_type_and_never_give_up_a_whole_group(spec, available):
    world = running(**spec)

    budgets = [
        world.manifest(POD_DISRUPTION_BUDGETS, f"db-pdb-{node_type}")
        for node_type in ("mgmd", "ndbmtd", "mysqld")
    ]

    assert tuple(budget["spec"]["minAvailable"] for budget in budgets) == available


def root_accounts(world):
    return {host: password for (user, host), password in world.accounts.items() if user == "root"}


def test_exactly_one_root_host_remains_whatever_was_rolled_out_in_between():
    world = running()

    world.change(mysqlNode={"myCnf": "max-connections=300", "pvcSpec": None})
    world.delete(STATEFUL_SETS, "db-mysqld", propagation="Orphan")
    world.change(mysqlNode={"rootHost": "10.%"})
    assert sorted(root_accounts(world)) == ["10.%", "localhost"]
    world.change(mysqlNode={"rootHost": "it's.%"})

    assert sorted(root_accounts(world)) == ["it's.%", "localhost"]


def test_root_follows_its_secret_with_no_restart():
    world = running()

    world.apply(secret("db-mysqld-root-password", "edited"))
    world.settle()
    assert set(root_accounts(world).values()) == {"edited"}
    world.change(mysqlNode={"rootPasswordSecretName": "root"})

    assert set(root_accounts(world).values()) == {"it's \\ root"}
    assert "generatedRootPasswordSecretName" not in world.status
    assert world.started == []


def test_any_ready_server_will_do_for_the_root_account():
    def first_is_deaf(act):
        if repr(act) == "Sql.ensure_root" and act.args[0].pod.name == "db-mysqld-0":
            raise SqlUnreachable("no reply")

    world = running()
    world.injector.interceptors.append(first_is_deaf)

    world.change(mysqlNode={"rootHost": "10.%"})

    assert world.up_to_date
    assert "10.%" in root_accounts(world)


def left_over(world):
    kinds = (PERSISTENT_VOLUME_CLAIMS, SECRETS, CONFIG_MAPS, SERVICES, STATEFUL_SETS, PODS)
    return sorted(obj.name for kind in kinds for obj in world.list(kind, "mysql.oracle.com/v1"))


def test_deleting_a_cluster_keeps_its_data_and_a_new_one_of_its_name_opens_it():
    world = running(**ENCRYPTED)
    password = world.password("db-mysqld-root-password")

    world.delete(NDB_CLUSTERS, "db", propagation="Foreground")
    world.settle()
    assert world.get(NDB_CLUSTERS, "db") is None
    assert {request.subresource for request in world.writes} <= {"status"}
    assert left_over(world) == [
        "db-mysqld-root-password",
        "db-ndb-applied-passwords",
        "db-ndb-filesystem-keys",
        "db-ndb-operator-password",
        "mysqld-data-vol-db-mysqld-0",
        "mysqld-data-vol-db-mysqld-1",
        "ndbmtd-data-vol-db-ndbmtd-0",
        "ndbmtd-data-vol-db-ndbmtd-1",
    ]

    world.apply(ndb_cluster(**ENCRYPTED, mysqlNode={"rootHost": "10.%"}))
    world.settle()
    assert world.up_to_date
    assert ("my-app", "items") in world.site.cluster.database.tables
    assert root_accounts(world) == {"10.%": password, "localhost": password}


def test_nothing_is_left_of_a_throwaway_cluster_even_with_no_operator():
    world = running(annotations=THROWAWAY)
    world.operators.clear()

    world.delete(NDB_CLUSTERS, "db")
    world.settle()

    assert left_over(world) == []


def test_nothing_is_made_again_for_a_cluster_whose_deletion_the_cache_has_not_shown():
    world = running(annotations=THROWAWAY)
    world.hold(NDB_CLUSTERS, 10)

    world.delete(NDB_CLUSTERS, "db", propagation="Foreground")
    world.settle(20)

    assert [request for request in world.writes if request.verb == "create"] == []
    assert left_over(world) == []


def test_asking_to_keep_the_volumes_does_not_wait_for_a_rollout():
    world = running(**VOLUMES, volumeRetention="Delete")
    world.keep_down("mgmd-1")
    world.edit(freeAPISlots=3)
    world.run_for(10)

    world.edit(volumeRetention="Retain")
    world.run_for(1)

    assert [claim.owners for claim in world.list(PERSISTENT_VOLUME_CLAIMS)] == [()] * 4
    assert not world.get(NDB_CLUSTERS, "db").finalizers


def test_a_cluster_deleted_without_its_children_is_adopted_by_the_next():
    world = running(**VOLUMES)

    world.delete(NDB_CLUSTERS, "db", propagation="Orphan")
    world.settle()
    world.apply(ndb_cluster(**VOLUMES, mysqlNode={"nodeCount": 2}))
    world.settle()

    assert world.up_to_date
    assert world.started == []
    assert world.get(STATEFUL_SETS, "db-ndbmtd").controller.uid == world.get(NDB_CLUSTERS, "db").uid
