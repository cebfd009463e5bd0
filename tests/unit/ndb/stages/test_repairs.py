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


def contents(cluster):
    kinds = {resource for resource, _, _ in DAMAGE}
    kept = ("spec", "data")
    return {
        (obj.resource.kind, obj.name): (
            dict(obj.labels),
            obj.owners,
            [obj.to_dict().get(key) for key in kept],
        )
        for kind in kinds
        for obj in cluster.list(kind)
    }


@pytest.fixture(scope="module")
def changed_once():
    cluster = running(**ENCRYPTED)
    cluster.change(freeAPISlots=3)
    return cluster, contents(cluster)


@pytest.mark.parametrize(("resource", "suffix", "damage"), DAMAGE, ids=lambda value: str(value)[:30])
def test_a_damaged_child_is_put_back_exactly(changed_once, resource, suffix, damage):
    cluster, before = changed_once
    cluster.clear()

    if damage in (None, "orphan"):
        cluster.delete(resource, f"db-{suffix}", propagation="Orphan" if damage else "Background")
    else:
        cluster.patch(resource, f"db-{suffix}", damage)
    cluster.settle(35)

    assert contents(cluster) == before
    assert cluster.up_to_date
    assert cluster.started == []


def test_servers_scaled_by_hand_come_back():
    cluster = running()

    cluster.patch(STATEFUL_SETS, "db-mysqld", {"spec": {"replicas": 1}})
    cluster.actors[0](cluster)
    cluster.settle(until=lambda: not cluster.up_to_date)
    cluster.settle()

    assert cluster.up_to_date
    assert cluster.started == ["mysqld-1"]


def test_with_the_plan_and_its_copy_both_gone_the_config_number_still_rises():
    cluster = running(**ENCRYPTED)
    cluster.change(freeAPISlots=3)
    cluster.clear()

    cluster.patch(STATEFUL_SETS, "db-mgmd", {"metadata": {"annotations": {"kubestage.io/plan": None}}})
    cluster.delete(CONFIG_MAPS, "db-config")
    cluster.settle()
    assert cluster.up_to_date
    assert cluster.started == []

    cluster.change(freeAPISlots=4)
    assert "ConfigGenerationNumber=3\n" in cluster.manifest(CONFIG_MAPS, "db-config")["data"]["config.ini"]


def test_a_secret_that_lost_its_labels_keeps_its_passwords():
    cluster = running()
    before = cluster.manifest(SECRETS, "db-ndb-applied-passwords")

    cluster.patch(SECRETS, "db-ndb-applied-passwords", UNLABELLED)
    cluster.settle()

    after = cluster.manifest(SECRETS, "db-ndb-applied-passwords")
    assert (after["data"], after["metadata"]["labels"]) == (before["data"], before["metadata"]["labels"])
    assert cluster.up_to_date


def test_a_password_is_never_invented_for_an_account_that_exists():
    cluster = running()
    password = cluster.password("db-ndb-operator-password")

    cluster.delete(SECRETS, "db-ndb-operator-password")
    cluster.delete(SECRETS, "db-ndb-applied-passwords")
    cluster.settle()
    assert cluster.get(SECRETS, "db-ndb-operator-password") is None
    assert "create the Secret again" in cluster.condition()["message"]

    cluster.apply(secret("db-ndb-operator-password", password))
    cluster.settle()
    assert cluster.up_to_date, cluster.status


@pytest.mark.parametrize(("spec", "available"), [({}, (1, 1, 1)), (SINGLE, (0, 1, 1))])
def test_budgets_cover_every_node_type_and_never_give_up_a_whole_group(spec, available):
    cluster = running(**spec)

    budgets = [
        cluster.manifest(POD_DISRUPTION_BUDGETS, f"db-pdb-{node_type}")
        for node_type in ("mgmd", "ndbmtd", "mysqld")
    ]

    assert tuple(budget["spec"]["minAvailable"] for budget in budgets) == available


def root_accounts(cluster):
    return {host: password for (user, host), password in cluster.accounts.items() if user == "root"}


def test_exactly_one_root_host_remains_whatever_was_rolled_out_in_between():
    cluster = running()

    cluster.change(mysqlNode={"myCnf": "max-connections=300", "pvcSpec": None})
    cluster.delete(STATEFUL_SETS, "db-mysqld", propagation="Orphan")
    cluster.change(mysqlNode={"rootHost": "10.%"})
    assert sorted(root_accounts(cluster)) == ["10.%", "localhost"]
    cluster.change(mysqlNode={"rootHost": "it's.%"})

    assert sorted(root_accounts(cluster)) == ["it's.%", "localhost"]


def test_root_follows_its_secret_with_no_restart():
    cluster = running()

    cluster.apply(secret("db-mysqld-root-password", "edited"))
    cluster.settle()
    assert set(root_accounts(cluster).values()) == {"edited"}
    cluster.change(mysqlNode={"rootPasswordSecretName": "root"})

    assert set(root_accounts(cluster).values()) == {"it's \\ root"}
    assert "generatedRootPasswordSecretName" not in cluster.status
    assert cluster.started == []


def test_any_ready_server_will_do_for_the_root_account():
    def first_is_deaf(act):
        if repr(act) == "Sql.ensure_root" and act.args[0].pod.name == "db-mysqld-0":
            raise SqlUnreachable("no reply")

    cluster = running()
    cluster.injector.interceptors.append(first_is_deaf)

    cluster.change(mysqlNode={"rootHost": "10.%"})

    assert cluster.up_to_date
    assert "10.%" in root_accounts(cluster)


def left_over(cluster):
    kinds = (PERSISTENT_VOLUME_CLAIMS, SECRETS, CONFIG_MAPS, SERVICES, STATEFUL_SETS, PODS)
    return sorted(obj.name for kind in kinds for obj in cluster.list(kind, "mysql.oracle.com/v1"))


def test_deleting_a_cluster_keeps_its_data_and_a_new_one_of_its_name_opens_it():
    cluster = running(**ENCRYPTED)
    password = cluster.password("db-mysqld-root-password")

    cluster.delete(NDB_CLUSTERS, "db", propagation="Foreground")
    cluster.settle()
    assert cluster.get(NDB_CLUSTERS, "db") is None
    assert {request.subresource for request in cluster.writes} <= {"status"}
    assert left_over(cluster) == [
        "db-mysqld-authority",
        "db-mysqld-certificate",
        "db-mysqld-root-password",
        "db-ndb-api-certificate",
        "db-ndb-applied-passwords",
        "db-ndb-certificates",
        "db-ndb-certificates-copy",
        "db-ndb-filesystem-keys",
        "db-ndb-operator-password",
        "mysqld-data-vol-db-mysqld-0",
        "mysqld-data-vol-db-mysqld-1",
        "ndbmtd-data-vol-db-ndbmtd-0",
        "ndbmtd-data-vol-db-ndbmtd-1",
    ]

    cluster.apply(ndb_cluster(**ENCRYPTED, mysqlNode={"rootHost": "10.%"}))
    cluster.settle()
    assert cluster.up_to_date
    assert ("my-app", "items") in cluster.site.cluster.database.tables
    assert root_accounts(cluster) == {"10.%": password, "localhost": password}


def test_nothing_is_left_of_a_throwaway_cluster_even_with_no_operator():
    cluster = running(annotations=THROWAWAY)
    cluster.operators.clear()

    cluster.delete(NDB_CLUSTERS, "db")
    cluster.settle()

    assert left_over(cluster) == []


def test_nothing_is_made_again_for_a_cluster_whose_deletion_the_cache_has_not_shown():
    cluster = running(annotations=THROWAWAY)
    cluster.hold(NDB_CLUSTERS, 10)

    cluster.delete(NDB_CLUSTERS, "db", propagation="Foreground")
    cluster.settle(20)

    assert [request for request in cluster.writes if request.verb == "create"] == []
    assert left_over(cluster) == []


def test_asking_to_keep_the_volumes_does_not_wait_for_a_rollout():
    cluster = running(**VOLUMES, volumeRetention="Delete")
    cluster.keep_down("mgmd-1")
    cluster.edit(freeAPISlots=3)
    cluster.run_for(10)

    cluster.edit(volumeRetention="Retain")
    cluster.run_for(1)

    assert [claim.owners for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS)] == [()] * 4
    assert not cluster.get(NDB_CLUSTERS, "db").finalizers


def test_a_cluster_deleted_without_its_children_is_adopted_by_the_next():
    cluster = running(**VOLUMES)

    cluster.delete(NDB_CLUSTERS, "db", propagation="Orphan")
    cluster.settle()
    cluster.apply(ndb_cluster(**VOLUMES, mysqlNode={"nodeCount": 2}))
    cluster.settle()

    assert cluster.up_to_date
    assert cluster.started == []
    assert cluster.get(STATEFUL_SETS, "db-ndbmtd").controller.uid == cluster.get(NDB_CLUSTERS, "db").uid
