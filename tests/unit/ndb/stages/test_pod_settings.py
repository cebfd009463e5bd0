"""The user's pod and Service settings: what they restart, what is refused, and what a journal shows of them."""

import contextlib

import pytest

from controller import ndb
from controller.kube.resources import PODS, SERVICES, STATEFUL_SETS
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import PodSpec
from controller.ndb.decide import reserved
from controller.ndb.manifests import pod_template
from controller.runtime.journal.writer import Journal
from informers import Forbidden, Invalid
from tests.support.canaries import assert_hidden_and_exact, canary
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.scenarios import DATA, POD_ADDITIONS, deleted, planned_steps, released, running

SIDECAR = {"name": "agent", "image": "agent:1"}


def sql_pods(**settings):
    return {"mysqlNode": {"ndbPodSpec": settings}}


def sql_service(enabled=True, **settings):
    return {"mysqlNode": {"enableLoadBalancer": enabled, "service": settings}}


def refusal(cluster, **spec):
    return "\n".join(step.reason for step in planned_steps(cluster, **spec) if step.action == "refuse")


@pytest.fixture(scope="module")
def unchanged():
    return running(mysqlNode={"myCnf": "max-connections=300"})


def test_labels_and_annotations_come_and_go_on_running_pods_and_others_stay():
    cluster = released("objects-0.1.0.jsonl")
    cluster.settle()
    cluster.patch(PODS, "db-mysqld-0", {"metadata": {"labels": {"by-hand": "1"}}})
    before = cluster.get(PODS, "db-mysqld-0")
    edit = sql_pods(labels={"team": "a"}, annotations={"example.com/scrape": "yes"})

    steps = planned_steps(cluster, **edit)
    cluster.change(**edit)

    assert {step.action for step in steps} == {"update"}
    assert "db-mysqld-0" in [step.name for step in steps]
    pod = cluster.get(PODS, "db-mysqld-0")
    assert (pod.labels["team"], pod.annotations["example.com/scrape"]) == ("a", "yes")
    assert (
        cluster.manifest(STATEFUL_SETS, "db-mysqld")["spec"]["template"]["metadata"]["labels"]["team"] == "a"
    )
    assert "team" not in cluster.get(PODS, "db-ndbmtd-0").labels

    cluster.change(**sql_pods(labels=None, annotations=None))

    pod = cluster.get(PODS, "db-mysqld-0")
    assert (pod.labels, pod.annotations) == (before.labels, before.annotations)
    assert (cluster.up_to_date, cluster.started) == (True, [])


def test_additions_reach_the_server_and_its_setup_but_not_the_initializer():
    pod = running(**sql_pods(**POD_ADDITIONS)).manifest(PODS, "db-mysqld-0")["spec"]
    (initializer, setup), (server, sidecar) = pod["initContainers"], pod["containers"]

    for container in (setup, server):
        assert container["env"][-1:] == POD_ADDITIONS["env"]
        assert container["volumeMounts"][-1:] == POD_ADDITIONS["volumeMounts"]
    assert POD_ADDITIONS["env"][0] not in initializer["env"]
    assert sidecar["securityContext"]["allowPrivilegeEscalation"] is False
    assert pod["priorityClassName"] == "database"
    assert pod["topologySpreadConstraints"] == POD_ADDITIONS["topologySpreadConstraints"]


def test_a_longer_grace_period_restarts_nothing_and_counts_in_the_next_restart():
    cluster = running()
    cluster.change(**sql_pods(terminationGracePeriodSeconds=600))
    assert deleted(cluster) == []

    cluster.change({"kubestage.io/restart-mysqld": "now"})

    assert [write.body["gracePeriodSeconds"] for write in cluster.writes if write.verb == "delete"] == [
        600
    ] * 2
    assert cluster.manifest(PODS, "db-mysqld-0")["spec"]["terminationGracePeriodSeconds"] == 600


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"labels": {"kubestage.io/serving": "false"}}, "labels: 'kubestage.io/serving' is reserved"),
        ({"labels": {"controller-revision-hash": "x"}}, "is reserved"),
        ({"annotations": {"kubestage.io/start": "initial 3"}}, "is reserved"),
        ({"env": [{"name": "MYSQL_PWD", "value": "x"}]}, "relies on MYSQL_PWD"),
        ({"env": [{"name": "HOSTNAME", "value": "x"}]}, "relies on HOSTNAME"),
        ({"env": [{"name": "A=secret"}]}, "env[0].name: is required, and may hold only"),
        ({"env": [{"name": "A"}, {"name": "A"}]}, "A is given twice"),
        ({"volumes": [{"emptyDir": {}}]}, "volumes[0].name: is required"),
        ({"volumeMounts": [{"name": "a", "mountPath": "//var/lib/x/../ndb"}]}, "overlaps /var/lib/ndb/"),
        ({"sidecars": [{"name": "agent"}]}, "image: is required"),
        ({"volumeMounts": [{"name": "a", "mountPath": "/var/lib/ndb/data/shop"}]}, "overlaps"),
        ({"volumeMounts": [{"name": "a", "mountPath": "/etc"}]}, "overlaps /etc/my.cnf"),
        ({"volumeMounts": [{"name": "a"}]}, "must be an absolute path"),
        ({"sidecars": [SIDECAR | {"ports": [{"containerPort": 3306}]}]}, "the node listens on 3306"),
        ({"sidecars": [SIDECAR | {"ports": 3306}]}, "must be a list of objects"),
        ({"sidecars": [SIDECAR | {"readinessProbe": {"tcpSocket": {"port": 1}}}]}, "remove the probe"),
        ({"sidecars": [SIDECAR | {"volumeMounts": [{"name": "mysqld-data-vol"}]}]}, "with readOnly: true"),
        ({"sidecars": [SIDECAR | {"comand": ["x"]}]}, "comand"),
        ({"terminationGracePeriodSeconds": 0}, "must be at least 60"),
    ],
)
def test_a_setting_that_would_break_the_node_is_refused(unchanged, settings, cause):
    assert cause in refusal(unchanged, **sql_pods(**settings))


@pytest.mark.parametrize("node_type", NodeType)
def test_every_name_in_the_operators_own_pod_is_reserved(unchanged, node_type):
    ctx = unchanged.context("db")
    own = pod_template.build(ctx.names, ctx.plan, node_type, ctx.settings)["spec"]
    containers = [*own["initContainers"], *own["containers"]]
    names = {
        "sidecars": {each["name"] for each in containers},
        "env": {entry["name"] for each in containers for entry in each["env"]},
        "volumes": {entry["name"] for each in containers for entry in each["volumeMounts"]},
    }
    given = {field: tuple({"name": name, "image": "x"} for name in taken) for field, taken in names.items()}
    spec = ctx.plan.spec.with_pod_spec(node_type, PodSpec(**given))

    assert len(reserved.refusals(ctx.names, ctx.plan.but(spec=spec), ctx.settings)) == sum(
        map(len, given.values())
    )


@pytest.mark.parametrize("is_quota_full", [False, True])
def test_a_pod_that_is_forbidden_for_its_settings_is_refused_before_a_restart(is_quota_full):
    def admit(request, new):
        if (
            request.resource == PODS
            and not request.writes
            and (is_quota_full or "priorityClassName" in new["spec"])
        ):
            raise Forbidden("no such class, or no room", code=403)

    cluster = running()
    cluster.api.admission.append(admit)
    cluster.change(**sql_pods(priorityClassName="missing"))

    assert cluster.up_to_date == bool(deleted(cluster)) == is_quota_full
    assert is_quota_full or "no such class" in cluster.condition()["message"]


def test_an_annotation_that_a_running_pod_cannot_take_is_refused():
    cluster = running()
    cluster.fail("patch", PODS, Invalid("may not add AppArmor annotations", code=422))
    assert "AppArmor" in refusal(cluster, **sql_pods(annotations={"profile": "x"}))


def test_a_failing_sidecar_stops_the_rollout_at_one_data_pod_and_can_be_taken_back():
    cluster = running()
    cluster.change(dataNode={"ndbPodSpec": {"sidecars": [SIDECAR | {"command": ["missing"]}]}})
    assert cluster.started == DATA[:1]
    assert "agent exited with code 127" in cluster.condition()["message"]

    cluster.change(dataNode={"ndbPodSpec": None})

    assert cluster.up_to_date, cluster.status
    assert cluster.started == DATA[:1] * 2


def test_a_load_balancer_is_never_without_its_settings_and_loses_those_that_are_dropped():
    cluster = running()
    cluster.patch(SERVICES, "db-mysqld-ready", {"metadata": {"annotations": {"by-hand": "1"}}})
    settings = {"loadBalancerClass": "example.com/lb", "loadBalancerSourceRanges": ["192.0.2.0/24"]}
    cluster.change(**sql_service(annotations={"internal": "true"}, labels={"team": "a"}, **settings))

    versions = [change.new for change in cluster.api.history if change.new.name == "db-mysqld-ready"]
    first = next(service for service in versions if service.to_dict()["spec"]["type"] == "LoadBalancer")
    assert first.to_dict()["spec"].items() >= settings.items()
    assert (first.annotations["internal"], first.labels["team"]) == ("true", "a")
    assert "enableLoadBalancer" in refusal(cluster, **sql_service(loadBalancerClass="example.com/other"))

    cluster.change(**sql_service(enabled=False, annotations=None))

    service = cluster.get(SERVICES, "db-mysqld-ready")
    assert service.to_dict()["spec"].keys().isdisjoint(settings)
    assert service.annotations.keys() == {"by-hand", "kubestage.io/fields"}
    assert (cluster.up_to_date, cluster.started) == (True, [])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loadBalancerSourceRanges": ["192.0.2.1"]}, "is not a range"),
        ({"labels": {"mysql.oracle.com/v1": "other"}}, "is reserved"),
    ],
)
def test_a_wrong_service_setting_is_refused(unchanged, settings, cause):
    assert cause in refusal(unchanged, **sql_service(**settings))


def test_a_journal_hides_the_users_values_and_replays_alike(tmp_path):
    def settings(version):
        sidecar = SIDECAR | {
            "env": [{"name": "NDB_CONNECTSTRING", "value": canary(f"sidecar{version}")}],
            "lifecycle": {"preStop": {"exec": {"command": ["stop", canary("hook")]}}},
        }
        env = [{"name": "TOKEN", "value": canary(f"env{version}")}]
        pods = {"env": env, "sidecars": [sidecar], "annotations": {"note": canary(f"note{version}")}}
        return {"ndbPodSpec": pods, "service": {"annotations": {"key": canary(f"service{version}")}}}

    path = tmp_path / "journal"
    with contextlib.closing(Journal(path, ndb.controllers(ndb.Settings()))) as journal:
        cluster = FakeNdbCluster.running(options={"recorder": journal}, mysqlNode=settings(1))
        cluster.change(mysqlNode=settings(2))
        assert cluster.started == ["mysqld-0"]
        cluster.change(**sql_pods(sidecars=[SIDECAR | {"args": [canary("arg")], "envs": canary("typo")}]))
        assert "envs" in cluster.condition()["message"]
    assert_hidden_and_exact(path)
