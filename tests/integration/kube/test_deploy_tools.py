"""What the real Helm makes of our resources with `--wait`. Their pods, NDB and Datadog are simulated."""

import re
import subprocess

import pytest
import yaml

from controller import collaset, ndb, slo
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.pods import PodIpAccess
from controller.kube.resources import PODS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.sandbox.datadog.server import DatadogServer
from controller.slo.api.spec import DATADOG_SLOS
from deploy.generate import helm
from tests.support.collaset import manifests as m
from tests.support.ndb.fake_cluster import ndb_cluster
from tests.support.ndb.sandbox_cluster import WAIT_TIMEOUT, Running
from tests.support.slo.fake_cluster import manifest as slo_manifest

KINDS = ("CollaSet", "NdbCluster", "DatadogSLO")
GOOD_QUERY = {"numerator": "sum:good{*}.as_count()", "denominator": "sum:all{*}.as_count()"}


def release(tag, target, query=GOOD_QUERY):
    return [
        m.colla_set(2, m.image(tag), m.NO_WAITS),
        ndb_cluster(image=f"mysql/{tag}:9.7.0"),
        slo_manifest(targetThreshold=str(target), query=query),
    ]


@pytest.fixture
def deploy(sandbox, namespace, tmp_path):
    """Runs `helm upgrade --wait` on a chart of these manifests. Returns the state of each kind that it blames."""
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (tmp_path / "templates").mkdir()

    def run(manifests, timeout=WAIT_TIMEOUT):
        (tmp_path / "templates/all.yaml").write_text(yaml.safe_dump_all(manifests))
        command = [helm(), f"--kubeconfig={sandbox.kubeconfig}", f"--namespace={namespace}", "upgrade"]
        command += ["--install", "--wait", f"--timeout={timeout}s", "shop", tmp_path]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        print(finished.stderr)
        blamed = dict(re.findall(rf"({'|'.join(KINDS)})/\S+ not ready\. status: (\w+)", finished.stderr))
        assert bool(blamed) == bool(finished.returncode), finished.stderr
        return blamed

    return run


def test_helm_waits_for_a_good_rollout_and_fails_a_bad_one(sandbox, client, namespace, operator, deploy):
    cluster = Running(sandbox, namespace)

    def assert_rolled_out(tag, target, set_tags):
        pods = [Pod(obj) for obj in client.list(PODS, namespace, names.CONTROLLED)]
        assert sorted((pod.containers[0].image, pod.serving) for pod in pods) == [
            (f"app:{each}", True) for each in set_tags
        ]
        nodes = [pod["status"]["containerStatuses"][0] for pod in cluster.pods().values()]
        assert [(f"mysql/{tag}:" in node["image"], node["ready"]) for node in nodes] == [(True, True)] * 5
        assert [stored["thresholds"][0]["target"] for stored in datadog.slos()] == [target]

    # No operator runs yet, so only the CRDs' default status can hold Helm back.
    assert deploy(release("one", 91), timeout=3).keys() == set(KINDS)
    for resource in (names.COLLA_SETS, NDB_CLUSTERS, DATADOG_SLOS):
        (obj,) = client.list(resource, namespace)
        assert obj.to_dict()["status"]["observedGeneration"] == 0

    with DatadogServer() as datadog:
        controllers = [
            *collaset.controllers(collaset.Settings()),
            *ndb.controllers(ndb.Settings()),
            *slo.controllers(slo.Settings()),
        ]
        operator(controllers, {**ndb.ports(PodIpAccess()), **slo.ports(datadog.environment)})
        assert deploy(release("one", 91)) == {}
        assert_rolled_out("one", 91, ["one", "one"])

        bad = release("unpullable", 92, query=GOOD_QUERY | {"numerator": "not a query"})
        assert deploy(bad) == dict.fromkeys(KINDS, "Failed")

        # The last deploy's failure must not fail this one.
        assert deploy(release("two", 93)) == {}
        assert_rolled_out("two", 93, ["two", "two"])

        *_, database, objective = release("two", 93)
        for hold, tag in ((m.partition(1), "up"), (m.PAUSED, "paused")):
            assert deploy([m.colla_set(2, m.image(tag), m.NO_WAITS, hold), database, objective]) == {}
            assert_rolled_out("two", 93, ["two", "up"])
