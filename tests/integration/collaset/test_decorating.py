"""Decorations against a real API server and scheduler. The kubelet is simulated."""

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.kube.resources import NODES, PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.decorated import LINUX, REQUIRED, agent, mounting
from tests.support.sandbox.polling import eventually

ZONE = "topology.kubernetes.io/zone"


@pytest.fixture
def synced(client, namespace, operator):
    operator(controllers(Settings()))

    def condition(resource, name):
        status = client.get(resource, namespace, name).to_dict().get("status", {})
        return next(
            (condition for condition in status.get("conditions", ()) if condition["type"] == "Synced"), {}
        )

    return condition


def test_decorated_pods_stay_in_the_zone_that_their_set_requires(client, namespace, apply, synced):
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["zone-a"]}]}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    apply(agent({"affinity": {"nodeSelectorTerms": [{"matchExpressions": [LINUX]}]}}))
    apply(m.colla_set(6, {"template": {"spec": {"affinity": affinity}}}))
    eventually(lambda: synced(names.COLLA_SETS, "web").get("status") == "True")
    pods = client.list(PODS, namespace)
    assert [names.DECORATION_LABEL_PREFIX + "agent" in pod.labels for pod in pods] == [True] * 6
    nodes = {pod.to_dict()["spec"]["nodeName"] for pod in pods}
    assert {client.get(NODES, "", node).labels[ZONE] for node in nodes} == {"zone-a"}


def test_a_refused_decoration_says_so_and_its_set_scales_out_without_it(client, namespace, apply, synced):
    def web(replicas):
        return m.colla_set(
            replicas, m.DATA, m.image("v1", volumeMounts=[{"name": "data", "mountPath": "/data"}])
        )

    def refused(field, replicas):
        for told in (synced(names.COLLA_SETS, "web"), synced(names.POD_DECORATIONS, "agent")):
            assert told.get("status") == "False" and field in told["message"], told
        return len(client.list(PODS, namespace)) == replicas

    apply(web(1))
    eventually(lambda: synced(names.COLLA_SETS, "web").get("status") == "True")
    (first,) = client.list(PODS, namespace)
    sidecar = {"name": "agent", "image": "agent:v1"}
    cases = {
        "volumeMounts[0].mountPath": mounting("/data/"),
        "containers[0].comand": {"containers": [{**sidecar, "comand": ["run"]}]},
        "volumeMounts[0].name: Not found": {
            "containers": [{**sidecar, "volumeMounts": [{"name": "absent", "mountPath": "/a"}]}]
        },
    }
    for replicas, (field, template) in enumerate(cases.items(), 2):
        apply([agent(template), web(replicas)])
        eventually(lambda field=field, replicas=replicas: refused(field, replicas), what=field)
    pods = client.list(PODS, namespace)
    assert first.uid in {pod.uid for pod in pods}
    assert not any(pod.deleting or names.DECORATION_LABEL_PREFIX + "agent" in pod.labels for pod in pods)
