"""`--initial` is granted once, to one pod, while its partner is started. No failure turns it into lost data."""

import json

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS, STATEFUL_SETS
from tests.support.ndb.fake_cluster import PVC_SPEC
from tests.support.ndb.scenarios import DATA, ENCRYPTED, VOLUMES, planned_steps, running

ORDER = "kubestage.io/start"


def order_of(cluster, pod):
    found = cluster.get(PODS, f"db-{pod}")
    return found.annotations.get(ORDER, "") if found else ""


def wipes(cluster):
    return [daemon.partition(" ")[0] for daemon in cluster.started if daemon.endswith("--initial")]


def file_passwords(cluster):
    return [password for _, password, _ in cluster.servers()["data nodes"].values()]


def assert_rekeyed(cluster):
    assert cluster.up_to_date, cluster.status
    assert file_passwords(cluster) == ["second key"] * len(file_passwords(cluster))
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def rekeying(until, **options):
    cluster = running(**ENCRYPTED, **options)
    cluster.edit(tdeSecretName="key-b")
    cluster.settle(until=lambda: until(cluster))
    return cluster


def test_no_template_ever_holds_the_flag_and_no_pod_spec_or_report_a_password():
    cluster = running(**VOLUMES, mysqlNode={"rootPasswordSecretName": "root"})

    cluster.change(tdeSecretName="key-b")

    assert_rekeyed(cluster)
    secrets = ["second key", "it's", cluster.password("db-ndb-operator-password")]
    written = [
        json.dumps(change.new.to_dict()) for change in cluster.api.history if change.new.resource != SECRETS
    ]
    for text in written + [event.message for event in cluster.events]:
        assert not any(secret in text for secret in secrets)
    for change in cluster.api.history:
        if change.new.resource == STATEFUL_SETS and change.new.name == "db-ndbmtd":
            assert "initial" not in json.dumps(change.new.to_dict()["spec"]).replace("initializer", "")


def test_the_old_key_is_kept_only_as_long_as_a_node_needs_it():
    cluster = rekeying(lambda cluster: wipes(cluster))
    assert sorted(cluster.manifest(SECRETS, "db-ndb-filesystem-keys")["data"]) == ["key-1", "key-2"]

    cluster.settle()

    assert list(cluster.manifest(SECRETS, "db-ndb-filesystem-keys")["data"]) == ["key-2"]
    assert "key-1" not in cluster.manifest(SECRETS, "db-ndb-applied-passwords")["data"]


MOMENTS = {
    "before any grant": lambda cluster: order_of(cluster, "ndbmtd-0") == "wait",
    "with the first grant unused": lambda cluster: order_of(cluster, "ndbmtd-0").startswith("initial"),
    "during the first wipe": lambda cluster: wipes(cluster) == ["ndbmtd-0"],
    "between the wipes": lambda cluster: order_of(cluster, "ndbmtd-1") == "wait",
    "during the second wipe": lambda cluster: wipes(cluster) == DATA,
}


@pytest.mark.parametrize("failure", ["crash", "evict"])
@pytest.mark.sweep("moment", MOMENTS, every=3)
def test_both_pods_of_a_group_dying_at_any_moment_loses_no_data(moment, failure):
    cluster = rekeying(MOMENTS[moment])
    cluster.tolerates_outage = True

    for pod in DATA:
        if failure == "evict" or cluster.node.runs(cluster.get(PODS, f"db-{pod}")):
            getattr(cluster, failure)(pod)
    cluster.settle(400)

    assert_rekeyed(cluster)


@pytest.mark.parametrize("failure", ["crash", "evict"])
@pytest.mark.parametrize("edit", [{"tdeSecretName": "key-b"}, {"tdeSecretName": None}])
def test_a_pod_that_dies_before_its_turn_comes_back(edit, failure):
    cluster = running(**ENCRYPTED)
    cluster.edit(**edit)
    cluster.settle(until=lambda: cluster.writes and cluster.condition()["status"] == "False")

    getattr(cluster, failure)("ndbmtd-1")
    cluster.settle(400)

    assert cluster.up_to_date
    assert sorted(wipes(cluster)) == DATA


def down_while_encryption_is_turned_on(moment):
    cluster = running(**VOLUMES)
    cluster.edit(tdeSecretName="key-b")
    cluster.settle(until=lambda: MOMENTS[moment](cluster))
    cluster.tolerates_outage = True
    for pod in DATA:
        cluster.evict(pod)
    cluster.run_for(200)
    assert cluster.condition()["reason"] == "SyncError"
    return cluster


def test_a_cluster_that_goes_down_before_any_wipe_comes_back_when_encryption_is_undone():
    cluster = down_while_encryption_is_turned_on("before any grant")
    assert wipes(cluster) == []

    cluster.edit(tdeSecretName=None)
    cluster.settle(400, until=lambda: cluster.up_to_date)

    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_one_that_goes_down_between_the_wipes_waits_until_the_user_gives_up_the_old_files():
    cluster = down_while_encryption_is_turned_on("between the wipes")
    assert wipes(cluster) == ["ndbmtd-0"]
    assert "The others wait for db-ndbmtd-1" in cluster.condition("Healthy")["message"]

    cluster.delete(PERSISTENT_VOLUME_CLAIMS, "ndbmtd-data-vol-db-ndbmtd-1")
    cluster.evict("ndbmtd-1")
    cluster.settle(400, until=lambda: cluster.up_to_date)

    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_a_container_that_restarts_does_not_use_its_grant_again():
    cluster = rekeying(MOMENTS["during the first wipe"])

    cluster.crash("ndbmtd-0")
    cluster.settle(400)

    assert_rekeyed(cluster)
    assert wipes(cluster) == DATA


def test_a_grant_is_not_used_once_the_partner_has_died_even_with_no_operator():
    cluster = running(**ENCRYPTED)
    cluster.keep_down("ndbmtd-0")
    cluster.edit(tdeSecretName="key-b")
    cluster.settle(until=lambda: MOMENTS["with the first grant unused"](cluster))
    cluster.operators.clear()
    cluster.tolerates_outage = True
    cluster.crash("ndbmtd-1")
    cluster.run_for(3)

    cluster.let_start("ndbmtd-0")
    cluster.keep_down("ndbmtd-1")
    cluster.run_for(60)
    assert wipes(cluster) == []

    cluster.let_start("ndbmtd-1")
    cluster.add_operator()
    cluster.settle(400)
    assert_rekeyed(cluster)


def test_stale_mounts_only_slow_it_down():
    cluster = rekeying(lambda cluster: True, options={"mount_lag": 45})

    cluster.settle()

    assert_rekeyed(cluster)
    assert wipes(cluster) == DATA


def test_with_three_copies_two_waiting_nodes_are_wiped_in_turn():
    cluster = rekeying(MOMENTS["before any grant"], redundancyLevel=3)
    cluster.tolerates_outage = True  # The eviction is a risk, and not of the operator's making.
    cluster.evict("ndbmtd-1")
    most = 0

    def count_grants():
        nonlocal most
        most = max(
            most, sum(order_of(cluster, f"ndbmtd-{ordinal}").startswith("initial") for ordinal in range(3))
        )
        return cluster.up_to_date

    cluster.settle(until=count_grants)

    assert most == 1
    assert not cluster.site.cluster.outages
    assert_rekeyed(cluster)


def test_a_groups_last_old_files_stay_until_every_group_has_new_ones():
    cluster = running(dataNode={"nodeCount": 4, "pvcSpec": PVC_SPEC})
    cluster.keep_down("ndbmtd-2")
    cluster.change(tdeSecretName="key-b")
    cluster.tolerates_outage = True  # The eviction is a risk, and not of the operator's making.

    cluster.evict("ndbmtd-1")
    cluster.run_for(60)
    assert wipes(cluster) == ["ndbmtd-0"]

    cluster.let_start("ndbmtd-2")
    cluster.settle()
    assert wipes(cluster) == ["ndbmtd-0", "ndbmtd-2", "ndbmtd-1", "ndbmtd-3"]
    assert_rekeyed(cluster)


def test_going_back_wipes_only_the_node_that_had_moved():
    cluster = running(**ENCRYPTED)
    before = file_passwords(cluster)
    cluster.keep_down("ndbmtd-0")
    cluster.change(tdeSecretName="key-b")
    cluster.edit(tdeSecretName="key-a")
    cluster.run_for(300)

    cluster.let_start("ndbmtd-0")
    cluster.settle()

    assert cluster.up_to_date
    assert cluster.started == ["ndbmtd-0 --initial"]
    assert file_passwords(cluster) == before


def test_the_users_secret_is_not_needed_for_a_pod_to_come_back():
    cluster = running(**ENCRYPTED)
    cluster.delete(SECRETS, "key-a")

    cluster.evict("ndbmtd-0")
    cluster.settle()

    assert cluster.started == ["ndbmtd-0"]
    assert cluster.status["readyDataNodes"] == "Ready:2/2"
    assert "there is no Secret 'key-a'" in cluster.condition()["message"]


def test_the_plan_counts_dropping_a_key_as_a_risk_to_data():
    steps = planned_steps(running(tdeSecretName="key-a"), tdeSecretName="key-b")

    assert [step.risk for step in steps if step.kind == "Secret"] == ["data"]
