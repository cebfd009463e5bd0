"""Taking over a cluster that the Go operator made, in whatever state it was left."""

import json

import pytest

from controller.kube.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS, STATEFUL_SETS
from controller.ndb import Settings
from controller.ndb.decide.restarts import stops_itself
from controller.ndb.state.observed import read_pod
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, FakeNdbCluster, secret
from tests.support.ndb.scenarios import DATA, MANAGEMENT, SQL, planned_steps, restarts_of

WAVES = ["ndbmtd-0", "ndbmtd-2", "ndbmtd-1", "ndbmtd-3"]
COMMAND = "/spec/template/spec/containers/0/command/2"


def inheritance(cluster):
    """The pods, and all that they mount."""
    data = cluster.manifest(CONFIG_MAPS, f"{cluster.name}-config")["data"]
    files = {
        key: text
        for key, text in data.items()
        if key in ("config.ini", "my.cnf") or (key[0] in "mn" and ".sh" in key)
    }
    return [pod.uid for pod in cluster.list(PODS)], files


def data_command(cluster):
    return cluster.manifest(STATEFUL_SETS, f"{cluster.name}-ndbmtd")["spec"]["template"]["spec"][
        "containers"
    ][0]["command"][2]


@pytest.mark.parametrize("scenario", ["minimal", "full", "add-data-nodes", "single-secure"])
def test_nothing_restarts_then_or_at_a_change_that_needs_no_restart(scenario):
    cluster = FakeNdbCluster.made_by_upstream(scenario)
    before = inheritance(cluster)
    assert planned_steps(cluster) == []

    cluster.settle()
    assert cluster.up_to_date, cluster.status
    assert {repr(call) for call in cluster.calls if call.is_effect} == {"Sql.ensure_own_accounts"}
    cluster.change(mysqlNode={"rootHost": "192.168.%", "enableLoadBalancer": True})

    assert cluster.up_to_date, cluster.status
    assert inheritance(cluster) == before
    assert sorted(host for user, host in cluster.accounts if user == "root") == ["192.168.%", "localhost"]


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        ({"mysqlNode": {"myCnf": None}}, SQL),
        ({"dataNode": {"config": {"DataMemory": "600M"}}}, MANAGEMENT + WAVES),
        ({"tdeSecretName": None}, MANAGEMENT + [f"{pod} --initial" for pod in WAVES]),
    ],
)
def test_a_spec_that_changed_while_no_operator_ran_is_rolled_out(edit, restarts):
    cluster = FakeNdbCluster.made_by_upstream("full")
    steps = planned_steps(cluster, **edit)

    cluster.change(**edit)

    assert cluster.up_to_date, cluster.status
    assert cluster.started == restarts == restarts_of(steps)
    assert ("shop", "items") in cluster.site.cluster.database.tables


@pytest.mark.parametrize("scenario", ["minimal", "full", "add-data-nodes"])
@pytest.mark.parametrize("pod", ["mgmd-0", "ndbmtd-0", "mysqld-0"])
def test_a_pod_that_is_evicted_comes_back_as_ours_among_the_go_operators(scenario, pod):
    cluster = FakeNdbCluster.made_by_upstream(scenario)
    cluster.settle()
    servers = cluster.servers()

    cluster.evict(pod)
    cluster.settle()

    assert cluster.up_to_date, cluster.status
    assert cluster.started == [pod]
    assert [pod.name for pod in cluster.list(PODS) if read_pod(pod).inputs] == [f"{cluster.name}-{pod}"]
    after = cluster.servers()
    # A SQL pod with no volume also makes the operator's account for any host, as in a new cluster.
    assert set(after.pop("accounts")) - {("ndb-operator-user", "%")} == set(servers.pop("accounts"))
    assert after == servers


def test_only_the_first_eviction_of_a_data_pod_is_a_crash():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.settle()

    for _ in range(2):
        cluster.evict("ndbmtd-0")
        cluster.settle()

    assert cluster.site.cluster.aborts == ["full-ndbmtd-0"]
    assert "example-tde-password" not in json.dumps(cluster.manifest(PODS, "full-ndbmtd-0"))


def test_a_cluster_that_release_0_1_0_took_over_gets_our_templates_too():
    """That release kept the Go operator's templates, and stored digests of them in the plan."""
    earlier, cluster = FakeNdbCluster.made_by_upstream("full"), FakeNdbCluster.made_by_upstream("full")
    earlier.settle()
    plan = json.loads(earlier.manifest(CONFIG_MAPS, "full-config")["data"]["plan.json"])
    for inherited in plan["inherited"].values():
        inherited |= {"template": "0123456789ab", "sources": "ba9876543210"}
    cluster.operators.clear()
    for name in ("full-ndb-applied-passwords", "full-ndb-filesystem-keys"):
        stored = earlier.manifest(SECRETS, name)
        cluster.apply(stored | {"metadata": {"name": name, "labels": stored["metadata"]["labels"]}})
    cluster.patch(CONFIG_MAPS, "full-config", {"data": {"plan.json": json.dumps(plan | {"marked": False})}})
    cluster.add_operator()

    cluster.settle()
    assert cluster.up_to_date, cluster.status
    assert (cluster.started, [event for event in cluster.events if event.reason == "TakenOver"]) == ([], [])
    cluster.evict("ndbmtd-0")
    cluster.settle()

    assert stops_itself(read_pod(cluster.get(PODS, "full-ndbmtd-0")))
    assert cluster.started == ["ndbmtd-0"]


def test_an_inherited_pod_keeps_its_option_file_until_it_is_replaced():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.change(mysqlNode={"myCnf": "bogus=1"})

    cluster.crash("mysqld-0")
    cluster.settle()

    assert cluster.status["readyMySQLServers"] == "Ready:1/2"


def test_a_correction_spares_the_inherited_pods_that_were_not_reached():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    image = cluster.manifest(NDB_CLUSTERS, "minimal")["spec"]["image"]
    cluster.change(image="unpullable:1")

    cluster.change(image=image)

    assert cluster.up_to_date
    assert cluster.started == ["mgmd-1"]


def test_a_rollout_that_the_go_operator_left_half_done_is_finished():
    cluster = FakeNdbCluster.made_by_upstream("minimal")
    version = {"mysql.oracle.com/last-applied-mysql-cluster-config-version": "0"}
    cluster.operators.clear()
    cluster.patch(
        STATEFUL_SETS, "minimal-ndbmtd", {"spec": {"template": {"metadata": {"annotations": version}}}}
    )
    cluster.settle()
    cluster.add_operator()

    cluster.settle()

    assert cluster.up_to_date
    assert cluster.started == DATA


def test_a_cluster_in_the_go_operators_initial_round_is_not_touched():
    cluster = FakeNdbCluster.made_by_upstream("full")
    wiping = [{"op": "replace", "path": COMMAND, "value": data_command(cluster) + " --initial"}]
    cluster.patch(STATEFUL_SETS, "full-ndbmtd", wiping)

    cluster.settle()

    assert "in the middle of an initial restart" in cluster.condition()["message"]
    # The claims and Secrets are only released from their owner.
    assert {request.resource for request in cluster.writes} == {
        NDB_CLUSTERS,
        PERSISTENT_VOLUME_CLAIMS,
        SECRETS,
    }
    assert all(
        request.body.keys() == {"metadata"} for request in cluster.writes if request.resource != NDB_CLUSTERS
    )


def test_a_key_that_was_edited_under_the_go_operator_is_a_key_change():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.apply(secret("full-tde", "edited"))

    cluster.settle()

    assert cluster.started == [f"{pod} --initial" for pod in WAVES]
    assert "password" not in data_command(cluster)


def test_a_password_that_the_go_operators_shell_cut_short_is_kept_as_it_was_cut():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.operators.clear()
    cluster.apply(secret("full-tde", "example-tde-password;rest"))
    cluster.patch(
        STATEFUL_SETS,
        "full-ndbmtd",
        [{"op": "replace", "path": COMMAND, "value": data_command(cluster) + ";rest"}],
    )
    cluster.settle()
    cluster.add_operator()

    cluster.change({"kubestage.io/restart-ndbmtd": "now"})

    assert cluster.up_to_date, cluster.status
    assert cluster.started == WAVES


def test_a_deleted_config_map_takes_the_old_scripts_with_it_but_restarts_nothing():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.settle()

    cluster.delete(CONFIG_MAPS, "full-config")
    cluster.settle()
    assert cluster.started == []
    cluster.evict("ndbmtd-1")
    cluster.settle()

    assert cluster.up_to_date
    assert cluster.started == ["ndbmtd-1"]


def test_the_go_operators_secrets_are_kept_with_the_volumes():
    cluster = FakeNdbCluster.made_by_upstream("full")

    cluster.settle()

    assert cluster.get(SECRETS, "full-ndb-operator-password").owners == ()


def test_a_refused_login_names_the_host_that_the_old_account_wants():
    cluster = FakeNdbCluster.made_by_upstream("minimal", settings=Settings(operator_namespace="elsewhere"))
    cluster.site.client_name = "somewhere"

    cluster.change(mysqlNode={"rootHost": "10.%"})

    assert "ndb-operator-pod.ndb-operator-svc" in cluster.condition()["message"]
    assert "this one runs in elsewhere" in cluster.condition()["message"]
