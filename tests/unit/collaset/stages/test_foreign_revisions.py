"""Other controllers' revisions are cached by name alone, and still count where they can matter."""

from controller.kube.resources import CONTROLLER_REVISIONS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running


def cached_revisions(cluster):
    (operator,) = cluster.operators
    informers = (each for each in operator.informers.values() if each.scope.resource == CONTROLLER_REVISIONS)
    (informer,) = informers
    return {obj.name: obj for obj in informer.store.all()}


def controlled_by_a_config_map(cluster):
    holder = cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}})
    return [{"apiVersion": "v1", "kind": "ConfigMap", "name": "web", "uid": holder.uid, "controller": True}]


def test_a_foreign_revision_keeps_its_name_but_not_its_data():
    name = running(m.colla_set(1)).status()["updatedRevision"]
    cluster = CollaSetCluster()
    metadata = {"name": name, "ownerReferences": controlled_by_a_config_map(cluster)}
    cluster.api.load(
        CONTROLLER_REVISIONS, {"metadata": {**metadata, "namespace": "default"}, "data": {"a": 1}}
    )
    cluster.apply(m.colla_set(1))
    cluster.settle()
    cluster.assert_whole()
    status, cached = cluster.status(), cached_revisions(cluster)
    assert status["collisionCount"] == 1
    assert cached[name].body == b"{}" and b"template" in cached[status["updatedRevision"]].body


def test_a_revision_that_its_controller_lets_go_is_cached_whole_and_adopted():
    cluster = running(m.colla_set(2))
    name, uids = cluster.status()["updatedRevision"], cluster.uids()
    cluster.patch(
        CONTROLLER_REVISIONS, name, {"metadata": {"ownerReferences": controlled_by_a_config_map(cluster)}}
    )
    cluster.operators[0].catch_up(lambda resource: False)
    assert cached_revisions(cluster)[name].body == b"{}"
    cluster.patch(CONTROLLER_REVISIONS, name, {"metadata": {"ownerReferences": None}})
    cluster.settle()
    assert cluster.get(CONTROLLER_REVISIONS, name).controller.kind == "CollaSet"
    assert (cluster.status()["updatedRevision"], cluster.uids()) == (name, uids)
