"""A real API server names the misspelt fields of what the controllers build from their users' templates."""

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.ndb.sandbox_cluster import VOLUME, Running, start_operator
from tests.support.sandbox.polling import eventually


def conditions(client, resource, namespace, name):
    status = client.get(resource, namespace, name).to_dict().get("status", {})
    return {each["type"]: each for each in status.get("conditions", ())}


def test_a_sets_misspelt_fields_are_refused_by_name_and_touch_no_pod(client, namespace, operator, apply):
    def synced():
        return conditions(client, names.COLLA_SETS, namespace, "web").get("Synced", {})

    def uids():
        return [pod.uid for pod in client.list(PODS, namespace)]

    operator(controllers(Settings()))
    apply(m.colla_set(1))
    eventually(lambda: synced().get("status") == "True")
    before = uids()
    sidecar = {"name": "proxy", "image": "proxy:v1", "comand": ["run"]}
    for manifests, path in [
        ([m.colla_set(1, m.image("v1", volumeMount=[{"name": "data"}]))], "spec.containers[0].volumeMount"),
        ([m.colla_set(1, m.claims(m.claim(storageClass="fast")))], "spec.storageClass"),
        ([m.colla_set(1), m.decoration(template={"containers": [sidecar]})], "spec.containers[0].comand"),
    ]:
        apply(manifests)
        eventually(lambda path=path: f'unknown field "{path}"' in synced()["message"], what=path)
        assert uids() == before


@pytest.mark.parametrize(
    ("section", "field"),
    [
        ({"ndbPodSpec": {"affinity": {"nodeAfinity": {}}}}, "spec.affinity.nodeAfinity"),
        ({"ndbPodSpec": {"tolerations": [{"key": "a", "efect": "NoSchedule"}]}}, "spec.tolerations[0].efect"),
        ({"pvcSpec": {**VOLUME, "storageClass": "fast"}}, "volumeClaimTemplates[0].spec.storageClass"),
    ],
)
def test_a_clusters_misspelt_fields_are_refused_by_name(sandbox, namespace, operator_process, section, field):
    start_operator(operator_process)
    cluster = Running(sandbox, namespace).create(dataNode={"nodeCount": 2, **section})
    cluster.fails_with(field)
    assert sandbox.client.list(PODS, namespace) == []
