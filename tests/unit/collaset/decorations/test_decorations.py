"""PodDecorations: how they patch a pod, and how they roll out."""

import msgspec
import pytest

from controller.collaset.api import names
from controller.collaset.api.decoration_spec import DecorationTemplate
from controller.collaset.templates.decorating import decorate
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running

PD = names.POD_DECORATIONS
EVERY_SET = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}


def decorated(template, metadata=None, **spec):
    pod = {
        "metadata": {"labels": {}, "annotations": {}, **(metadata or {})},
        "spec": {"containers": [{"name": "a", "image": "a"}, {"name": "b", "image": "b"}], **spec},
    }
    decorate(pod, msgspec.convert(template, DecorationTemplate), ("a", "b"))
    return pod


def term(*keys):
    return {"matchExpressions": [{"key": key, "operator": "Exists"} for key in keys]}


def requiring(*terms):
    return {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [*terms]}}
    }


def held_back(count):
    return {"updateStrategy": {"rollingUpdate": {"partition": count}}}


def redecorate(cluster, *arguments, **spec):
    cluster.apply(m.decoration(*arguments, **spec))
    cluster.settle()


def test_metadata_is_retained_overwritten_or_merged():
    patches = [
        {"labels": {"kept": "new", "added": "new"}},
        {"patchPolicy": "Overwrite", "labels": {"lost": "new"}},
        {"patchPolicy": "MergePatchJson", "annotations": {"json": '{"a":null,"c":{"d":1}}'}},
    ]
    before = {"labels": {"kept": "old", "lost": "old"}, "annotations": {"json": '{"a":1,"b":2}'}}
    assert decorated({"metadata": patches}, before)["metadata"] == {
        "labels": {"kept": "old", "added": "new", "lost": "new"},
        "annotations": {"json": '{"b":2,"c":{"d":1}}'},
    }


@pytest.mark.parametrize(
    ("target", "images"),
    [
        ({"name": "a"}, "xb"),
        ({"targetPolicy": "First", "name": "b"}, "ax"),
        ({"targetPolicy": "First"}, "xb"),
        ({"targetPolicy": "Last"}, "ax"),
        ({"targetPolicy": "ByName", "name": "b"}, "ax"),
    ],
)
def test_primary_containers_are_chosen_by_policy(target, images):
    containers = decorated({"primaryContainers": [{**target, "image": "x"}]})["spec"]["containers"]
    assert "".join(container["image"] for container in containers) == images


def test_sidecars_go_first_or_last():
    sidecars = [{"name": "y"}, {"name": "z", "injectPolicy": "AfterPrimaryContainer"}]
    assert decorated({"containers": sidecars})["spec"]["containers"] == [
        *({"name": "y"}, {"name": "a", "image": "a"}, {"name": "b", "image": "b"}, {"name": "z"})
    ]


def test_lists_are_merged_by_name_in_a_stable_order_and_the_runtime_class_applies():
    template = {
        "initContainers": [{"name": "init", "image": "new"}, {"name": "more"}],
        "primaryContainers": [{"targetPolicy": "First", "env": [{"name": "A", "value": "1"}]}],
        "volumes": [{"name": "z"}, {"name": "v", "emptyDir": {}}, {"name": "y"}],
        "tolerations": [{"key": "z"}, {"key": "t", "value": "new"}, {"key": "y"}],
        "runtimeClassName": "gvisor",
    }
    before = {"initContainers": [{"name": "init"}], "volumes": [{"name": "v"}], "tolerations": [{"key": "t"}]}
    spec = decorated(template, **before)["spec"]
    assert spec["initContainers"] == [{"name": "init"}, {"name": "more"}]
    assert spec["volumes"] == [{"name": "v", "emptyDir": {}}, {"name": "z"}, {"name": "y"}]
    assert spec["tolerations"] == [{"key": "t", "value": "new"}, {"key": "z"}, {"key": "y"}]
    assert (spec["containers"][0]["env"], spec["runtimeClassName"]) == (
        [{"name": "A", "value": "1"}],
        "gvisor",
    )


def test_affinity_is_replaced_and_then_narrowed():
    patch = {"overrideAffinity": requiring(term("x")), "nodeSelectorTerms": [term("y")]}
    affinity = decorated({"affinity": patch}, affinity={"podAffinity": {}})["spec"]["affinity"]
    assert affinity == requiring(term("x", "y"))


@pytest.mark.parametrize(
    ("present", "added", "result"),
    [
        ([], [term("x"), term("y")], [term("x"), term("y")]),
        ([term("a"), term("b")], [term("x"), term("y")], [term(*pair) for pair in ("ax", "ay", "bx", "by")]),
        ([{"matchFields": [{"key": "f"}]}], [term("x")], [{"matchFields": [{"key": "f"}], **term("x")}]),
        ([{}, term("a")], [term("x")], [{}, term("a", "x")]),
    ],
)
def test_a_node_must_match_both_the_pods_terms_and_the_decorations(present, added, result):
    pod = decorated({"affinity": {"nodeSelectorTerms": added}}, affinity=requiring(*present))
    assert pod["spec"]["affinity"] == requiring(*result)


def test_a_sidecar_is_added_by_recreating_changed_in_place_and_removed_with_its_decoration():
    cluster = running(m.colla_set(2), m.colla_set(1, name="api"))
    plain = cluster.uids()
    redecorate(cluster, selector=EVERY_SET)
    uids, owners = cluster.uids(), cluster.get(PODS, cluster.pod(0).name).owners
    assert not set(uids) & set(plain)
    assert [(owner.kind, bool(owner.controller)) for owner in owners] == [
        ("CollaSet", True),
        ("PodDecoration", False),
    ]
    redecorate(cluster, tag="v2", selector=EVERY_SET)
    assert (cluster.uids(), cluster.tags("proxy"), cluster.tags("proxy", "api")) == (uids, ["v2"] * 2, ["v2"])
    status = cluster.status("proxy", PD)
    assert [status[count] for count in ("matchedPods", "injectedPods", "updatedAvailablePods")] == [3] * 3
    assert (
        status["currentRevision"]
        == status["updatedRevision"]
        == cluster.pod(0).labels[names.DECORATION_LABEL_PREFIX + "proxy"]
    )
    assert [(detail["collaSet"], len(detail["pods"])) for detail in status["details"]] == [
        ("api", 1),
        ("web", 2),
    ]
    cluster.delete(PD, "proxy")
    cluster.settle()
    assert (cluster.tags("proxy"), cluster.get(PD, "proxy")) == ([None] * 2, None)
    cluster.assert_whole()


def test_pods_wait_for_a_decoration_applied_with_their_set_and_are_made_once():
    cluster = CollaSetCluster(m.colla_set(3), m.decoration(**held_back(0)))
    cluster.settle()
    assert (cluster.tags("proxy"), cluster.created(PODS)) == (["v1"] * 3, 3)


def test_new_pods_under_a_decorations_partition_are_made_once():
    cluster = CollaSetCluster(m.colla_set(3), m.decoration(**held_back(1)))
    cluster.settle()
    assert (cluster.tags("proxy").count("v1"), cluster.created(PODS)) == (2, 3)


def test_each_decoration_reaches_the_pods_it_selects_and_the_heavier_wins():
    def colour(value):
        return {"metadata": [{"patchPolicy": "Overwrite", "labels": {"colour": value}}]}

    cluster = running(m.colla_set(2))
    uids = cluster.uids()
    cluster.apply(
        m.decoration(
            "a-heavy", weight=11, template=colour("red"), selector={"matchLabels": {names.INSTANCE_ID: "1"}}
        )
    )
    redecorate(cluster, "b-light", weight=10, template=colour("blue"))
    assert ([pod.labels["colour"] for pod in cluster.pods()], cluster.uids()) == (["blue", "red"], uids)


def test_a_decoration_without_a_selector_is_refused_and_injects_nothing():
    manifest = m.decoration()
    del manifest["spec"]["selector"]
    cluster = running(manifest, m.colla_set(1))
    assert (cluster.tags("proxy"), cluster.verdict("Synced", "proxy", PD)) == (
        [None],
        ("False", "InvalidSpec"),
    )
    assert "spec.selector is missing" in cluster.condition("Synced", "proxy", PD)["message"]


def test_a_decorations_partition_and_its_sets_advance_each_on_its_own():
    cluster = running(m.decoration(), m.colla_set(3))
    cluster.edit(m.merged(m.image("v2"), m.partition(3)))
    for decoration_held, set_held in ((2, 3), (2, 2), (1, 2), (1, 0), (0, 0)):
        cluster.edit(m.partition(set_held))
        redecorate(cluster, tag="v2", **held_back(decoration_held))
        assert (cluster.tags("proxy").count("v1"), cluster.tags().count("v1")) == (decoration_held, set_held)


def test_a_partition_spans_sets_and_a_deleted_pod_keeps_its_place():
    cluster = running(m.decoration(selector=EVERY_SET), m.colla_set(2), m.colla_set(2, name="api"))
    redecorate(cluster, tag="v2", selector=EVERY_SET, **held_back(3))
    before = cluster.tags("proxy"), cluster.tags("proxy", "api")
    assert sorted(before[0] + before[1]) == ["v1", "v1", "v1", "v2"]
    for pod in cluster.all_pods():
        cluster.delete_pod(pod)
    cluster.settle()
    assert (cluster.tags("proxy"), cluster.tags("proxy", "api")) == before


def test_a_rollout_selector_updates_its_pods_and_new_ones_get_the_current_revision():
    cluster = running(m.decoration(), m.colla_set(2))
    rolling = {"rollingUpdate": {"selector": {"matchLabels": {names.INSTANCE_ID: "1"}}, "partition": 9}}
    redecorate(cluster, tag="v2", updateStrategy=rolling, disablePodDetail=True)
    cluster.change(m.replicas(3))
    assert cluster.tags("proxy") == ["v1", "v2", "v1"]
    assert cluster.status("proxy", PD)["details"] == [{"collaSet": "web", "affectedReplicas": 3}]


def test_the_main_container_is_updated_in_place_beside_a_sidecar():
    cluster = running(
        m.decoration(template={"containers": [{"name": "proxy", "image": "proxy:v1"}]}), m.colla_set(1)
    )
    before = cluster.pod(0)
    cluster.change(m.image("v2"))
    assert cluster.uids() == [before.uid]
    assert [(status.name, status.restart_count) for status in cluster.pod(0).status.container_statuses] == [
        ("proxy", 0),
        ("app", 1),
    ]
    cluster.assert_whole()


def test_a_decoration_that_makes_pods_invalid_fails_creation_until_it_is_corrected():
    cluster = CollaSetCluster(m.decoration(tag="bad"), m.colla_set(2))
    cluster.refuse_pods("bad")
    cluster.run_for(10)
    assert (cluster.pods(), cluster.verdict("Scale")) == ([], ("False", "ScaleOutFailed"))
    assert "CollaSet web cannot make its pods" in cluster.condition("Synced", "proxy", PD)["message"]
    redecorate(cluster, tag="v2")
    assert (cluster.tags("proxy"), cluster.verdict("Scale")) == (["v2"] * 2, ("True", "ScaleOut"))


def test_a_decoration_that_takes_pods_out_of_their_sets_selector_creates_none():
    template = {"metadata": [{"patchPolicy": "Overwrite", "labels": {"app": "other"}}]}
    cluster = CollaSetCluster(m.decoration(selector={}, template=template), m.colla_set(1, m.DATA))
    cluster.run_for(10)
    assert (cluster.all_pods(), cluster.claims()) == ([], [])
    assert "would not match the selector" in cluster.condition("Scale")["message"]


@pytest.mark.parametrize(
    ("template", "word"),
    [
        ({"primaryContainers": [{"targetPolicy": "ByName"}]}, "ByName"),
        (
            {"primaryContainers": [{"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "../x"}]}]},
            "relative",
        ),
        ({"containers": [{"image": "nameless"}]}, "name"),
        ({"metadata": [{"patchPolicy": "MergePatchJson", "annotations": {"a": "{"}}]}, "not JSON"),
        ({"metadata": [{"patchPolicy": "Overwrite", "labels": {"app": "other"}}]}, "deselect"),
        ({"metadata": [{"labels": {names.TO_DELETE: "1"}}]}, "remove"),
    ],
)
def test_an_invalid_decoration_says_why_and_changes_no_pod(template, word):
    cluster = running(m.decoration(), m.colla_set(1))
    redecorate(cluster, template=template)
    assert word in cluster.condition("Synced", "proxy", PD)["message"]
    assert (cluster.tags("proxy"), cluster.count("patch", PODS)) == (["v1"], 0)


def test_a_decorations_revisions_are_pruned_but_not_those_in_use():
    cluster = running(m.decoration(historyLimit=0), m.colla_set(2))
    redecorate(cluster, tag="v2", historyLimit=0, **held_back(1))
    for tag in ("v3", "v4"):
        redecorate(cluster, tag=tag, historyLimit=0, **held_back(2))
    kept = {obj.name for obj in cluster.list(CONTROLLER_REVISIONS) if obj.name.startswith("proxy-")}
    in_use = {revision for pod in cluster.pods() for _, revision in pod.version.decorations}
    assert kept == in_use | {cluster.status("proxy", PD)["updatedRevision"]} and len(kept) == 3
