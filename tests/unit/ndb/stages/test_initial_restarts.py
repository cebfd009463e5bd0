"""`--initial` is granted once, to one pod, while its partner is started. No failure turns it into lost data."""

import json

import pytest

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS, STATEFUL_SETS
from tests.support.ndb.fake_cluster import PVC_SPEC
from tests.support.ndb.scenarios import DATA, ENCRYPTED, VOLUMES, planned_steps, running

ORDER = "kubestage.io/start"


def order_of(world, pod):
    found = world.get(PODS, f"db-{pod}")
    return found.annotations.get(ORDER, "") if found else ""


def wipes(world):
    return [daemon.partition(" ")[0] for daemon in world.started if daemon.endswith("--initial")]


def file_passwords(world):
    return [password for _, password, _ in world.servers()["data nodes"].values()]


def assert_rekeyed(world):
    assert world.up_to_date, world.status
    assert file_passwords(world) == ["second key"] * len(file_passwords(world))
    assert ("my-app", "items") in world.site.cluster.database.tables


def rekeying(until, **options):
    world = running(**ENCRYPTED, **options)
    world.edit(tdeSecretName="key-b")
    world.settle(until=lambda: until(world))
    return world


def test_no_template_ever_holds_the_flag_and_no_pod_spec_or_report_a_password():
    world = running(**VOLUMES, mysqlNode={"rootPasswordSecretName": "root"})

    world.change(tdeSecretName="key-b")

    assert_rekeyed(world)
    secrets = ["second key", "it's", world.password("db-ndb-operator-password")]
    written = [
        json.dumps(change.new.to_dict()) for change in world.api.history if change.new.resource != SECRETS
    ]
    for text in written + [event.message for event in world.events]:
        assert not any(secret in text for secret in secrets)
    for change in world.api.history:
        if change.new.resource == STATEFUL_SETS and change.new.name == "db-ndbmtd":
            assert "initial" not in json.dumps(change.new.to_dict()["spec"]).replace("initializer", "")


def test_the_old_key_is_kept_only_as_long_as_a_node_needs_it():
    world = rekeying(lambda world: wipes(world))
    assert sorted(world.manifest(SECRETS, "db-ndb-filesystem-keys")["data"]) == ["key-1", "key-2"]

    world.settle()

    assert list(world.manifest(SECRETS, "db-ndb-filesystem-keys")["data"]) == ["key-2"]
    assert "key-1" not in world.manifest(SECRETS, "db-ndb-applied-passwords")["data"]


MOMENTS = {
    "before any grant": lambda world: order_of(world, "ndbmtd-0") == "wait",
    "with the first grant unused": lambda world: order_of(world, "ndbmtd-0").startswith("initial"),
    "during the first wipe": lambda world: wipes(world) == ["ndbmtd-0"],
    "between the wipes": lambda world: order_of(world, "ndbmtd-1") == "wait",
    "during the second wipe": lambda world: wipes(world) == DATA,
}


@pytest.mark.parametrize("failure", ["crash", "evict"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_both_pods_of_a_group_dying_at_any_moment_loses_no_data(moment, failure):
    world = rekeying(MOMENTS[moment])
    world.tolerates_outage = True

    for pod in DATA:
        if failure == "evict" or world.node.runs(world.get(PODS, f"db-{pod}")):
            getattr(world, failure)(pod)
    world.settle(400)

    assert_rekeyed(world)


@pytest.mark.parametrize("failure", ["crash", "evict"])
@pytest.mark.parametrize("edit", [{"tdeSecretName": "key-b"}, {"tdeSecretName": None}])
def test_a_pod_that_dies_before_its_turn_comes_back(edit, failure):
    world = running(**ENCRYPTED)
    world.edit(**edit)
    world.settle(until=lambda: world.writes and world.condition()["status"] == "False")

    getattr(world, failure)("ndbmtd-1")
    world.settle(400)

    assert world.up_to_date
    assert sorted(wipes(world)) == DATA


def down_while_encryption_is_turned_on(moment):
    world = running(**VOLUMES)
    world.edit(tdeSecretName="key-b")
    world.settle(until=lambda: MOMENTS[moment](world))
    world.tolerates_outage = True
    for pod in DATA:
        world.evict(pod)
    world.run_for(200)
    assert world.condition()["reason"] == "SyncError"
    return world


def test_a_cluster_that_goes_down_before_any_wipe_comes_back_when_encryption_is_undone():
    world = down_while_encryption_is_turned_on("before any grant")
    assert wipes(world) == []

    world.edit(tdeSecretName=None)
    world.settle(400, until=lambda: world.up_to_date)

    assert ("my-app", "items") in world.site.cluster.database.tables


def test_one_that_goes_down_between_the_wipes_waits_until_the_user_gives_up_the_old_files():
    world = down_while_encryption_is_turned_on("between the wipes")
    assert wipes(world) == ["ndbmtd-0"]
    assert "The others wait for db-ndbmtd-1" in world.condition("Healthy")["message"]

    world.delete(PERSISTENT_VOLUME_CLAIMS, "ndbmtd-data-vol-db-ndbmtd-1")
    world.evict("ndbmtd-1")
    world.settle(400, until=lambda: world.up_to_date)

    assert ("my-app", "items") in world.site.cluster.database.tables


def test_a_container_that_restarts_does_not_use_its_grant_again():
    world = rekeying(MOMENTS["during the first wipe"])

    world.crash("ndbmtd-0")
    world.settle(400)

    assert_rekeyed(world)
    assert wipes(world) == DATA


def test_a_grant_is_not_used_once_the_partner_has_died_even_with_no_operator():
    world = running(**ENCRYPTED)
    world.keep_down("ndbmtd-0")
    world.edit(tdeSecretName="key-b")
    world.settle(until=lambda: MOMENTS["with the first grant unused"](world))
    world.operators.clear()
    world.tolerates_outage = True
    world.crash("ndbmtd-1")
    world.run_for(3)

    world.let_start("ndbmtd-0")
    world.keep_down("ndbmtd-1")
    world.run_for(60)
    assert wipes(world) == []

    world.let_start("ndbmtd-1")
    world.add_operator()
    world.settle(400)
    assert_rekeyed(world)


def test_stale_mounts_only_slow_it_down():
    world = rekeying(lambda world: True, options={"mount_lag": 45})

    world.settle()

    assert_rekeyed(world)
    assert wipes(world) == DATA


def test_with_three_copies_two_waiting_nodes_are_wiped_in_turn():
    world = rekeying(MOMENTS["before any grant"], redundancyLevel=3)
    world.tolerates_outage = True  # The eviction is a risk, and not of the operator's making.
    world.evict("ndbmtd-1")
    most = 0

    def count_grants():
        nonlocal most
        most = max(
            most, sum(order_of(world, f"ndbmtd-{ordinal}").startswith("initial") for ordinal in range(3))
        )
        return world.up_to_date

    world.settle(until=count_grants)

    assert most == 1
    assert not world.site.cluster.outages
    assert_rekeyed(world)


def test_a_groups_last_old_files_stay_until_every_group_has_new_ones():
    world = running(dataNode={"nodeCount": 4, "pvcSpec": PVC_SPEC})
    world.keep_down("ndbmtd-2")
    world.change(tdeSecretName="key-b")
    world.tolerates_outage = True  # The eviction is a risk, and not of the operator's making.

    world.evict("ndbmtd-1")
    world.run_for(60)
    assert wipes(world) == ["ndbmtd-0"]

    world.let_start("ndbmtd-2")
    world.settle()
    assert wipes(world) == ["ndbmtd-0", "ndbmtd-2", "ndbmtd-1", "ndbmtd-3"]
    assert_rekeyed(world)


def test_going_back_wipes_only_the_node_that_had_moved():
    world = running(**ENCRYPTED)
    before = file_passwords(world)
    world.keep_down("ndbmtd-0")
    world.change(tdeSecretName="key-b")
    world.edit(tdeSecretName="key-a")
    world.run_for(300)

    world.let_start("ndbmtd-0")
    world.settle()

    assert world.up_to_date
    assert world.started == ["ndbmtd-0 --initial"]
    assert file_passwords(world) == before


def test_the_users_secret_is_not_needed_for_a_pod_to_come_back():
    world = running(**ENCRYPTED)
    world.delete(SECRETS, "key-a")

    world.evict("ndbmtd-0")
    world.settle()

    assert world.started == ["ndbmtd-0"]
    assert world.status["readyDataNodes"] == "Ready:2/2"
    assert "there is no Secret 'key-a'" in world.condition()["message"]


def test_the_plan_counts_dropping_a_key_as_a_risk_to_data():
    steps = planned_steps(running(tdeSecretName="key-a"), tdeSecretName="key-b")

    assert [step.risk for step in steps if step.kind == "Secret"] == ["data"]
