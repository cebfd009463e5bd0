"""PodDecorations: how they patch a pod, and how they roll out."""

import msgspec
import pytest

from controller.collaset.api import names
from controller.collaset.api.decoration_spec import DecorationTemplate
from controller.collaset.templates.decorating import decorate
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import Fleet, running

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


def redecorate(fleet, *arguments, **spec):
    fleet.apply(m.decoration(*arguments, **spec))
    fleet.settle()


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
    fleet = running(m.colla_set(2), m.colla_set(1, name="api"))
    plain = fleet.uids()
    redecorate(fleet, selector=EVERY_SET)
    uids, owners = fleet.uids(), fleet.get(PODS, fleet.pod(0).name).owners
    assert not set(uids) & set(plain)
    assert [(owner.kind, bool(owner.controller)) for owner in owners] == [
        ("CollaSet", True),
        ("PodDecoration", False),
    ]
    redecorate(fleet, tag="v2", selector=EVERY_SET)
    assert (fleet.uids(), fleet.tags("proxy"), fleet.tags("proxy", "api")) == (uids, ["v2"] * 2, ["v2"])
    status = fleet.status("proxy", PD)
    assert [status[count] for count in ("matchedPods", "injectedPods", "updatedAvailablePods")] == [3] * 3
    assert (
        status["currentRevision"]
        == status["updatedRevision"]
        == fleet.pod(0).labels[names.DECORATION_LABEL_PREFIX + "proxy"]
    )
    assert [(each["collaSet"], len(each["pods"])) for each in status["details"]] == [("api", 1), ("web", 2)]
    fleet.delete(PD, "proxy")
    fleet.settle()
    assert (fleet.tags("proxy"), fleet.get(PD, "proxy")) == ([None] * 2, None)
    fleet.assert_whole()


def test_pods_wait_for_a_decoration_applied_with_their_set_and_are_made_once():
    fleet = Fleet(m.colla_set(3), m.decoration(**held_back(0)))
    fleet.settle()
    assert (fleet.tags("proxy"), fleet.created(PODS)) == (["v1"] * 3, 3)


def test_new_pods_under_a_decorations_partition_are_made_once():
    fleet = Fleet(m.colla_set(3), m.decoration(**held_back(1)))
    fleet.settle()
    assert (fleet.tags("proxy").count("v1"), fleet.created(PODS)) == (2, 3)


def test_each_decoration_reaches_the_pods_it_selects_and_the_heavier_wins():
    def colour(value):
        return {"metadata": [{"patchPolicy": "Overwrite", "labels": {"colour": value}}]}

    fleet = running(m.colla_set(2))
    uids = fleet.uids()
    fleet.apply(
        m.decoration(
            "a-heavy", weight=11, template=colour("red"), selector={"matchLabels": {names.INSTANCE_ID: "1"}}
        )
    )
    redecorate(fleet, "b-light", weight=10, template=colour("blue"))
    assert ([pod.labels["colour"] for pod in fleet.pods()], fleet.uids()) == (["blue", "red"], uids)


def test_a_decoration_without_a_selector_is_refused_and_injects_nothing():
    manifest = m.decoration()
    del manifest["spec"]["selector"]
    fleet = running(manifest, m.colla_set(1))
    assert (fleet.tags("proxy"), fleet.verdict("Synced", "proxy", PD)) == ([None], ("False", "InvalidSpec"))
    assert "spec.selector is missing" in fleet.condition("Synced", "proxy", PD)["message"]


def test_a_decorations_partition_and_its_sets_advance_each_on_its_own():
    fleet = running(m.decoration(), m.colla_set(3))
    fleet.edit(m.merged(m.image("v2"), m.partition(3)))
    for decoration_held, set_held in ((2, 3), (2, 2), (1, 2), (1, 0), (0, 0)):
        fleet.edit(m.partition(set_held))
        redecorate(fleet, tag="v2", **held_back(decoration_held))
        assert (fleet.tags("proxy").count("v1"), fleet.tags().count("v1")) == (decoration_held, set_held)


def test_a_partition_spans_sets_and_a_deleted_pod_keeps_its_place():
    fleet = running(m.decoration(selector=EVERY_SET), m.colla_set(2), m.colla_set(2, name="api"))
    redecorate(fleet, tag="v2", selector=EVERY_SET, **held_back(3))
    before = fleet.tags("proxy"), fleet.tags("proxy", "api")
    assert sorted(before[0] + before[1]) == ["v1", "v1", "v1", "v2"]
    for pod in fleet.all_pods():
        fleet.delete_pod(pod)
    fleet.settle()
    assert (fleet.tags("proxy"), fleet.tags("proxy", "api")) == before


def test_a_rollout_selector_updates_its_pods_and_new_ones_get_the_current_revision():
    fleet = running(m.decoration(), m.colla_set(2))
    rolling = {"rollingUpdate": {"selector": {"matchLabels": {names.INSTANCE_ID: "1"}}, "partition": 9}}
    redecorate(fleet, tag="v2", updateStrategy=rolling, disablePodDetail=True)
    fleet.change(m.replicas(3))
    assert fleet.tags("proxy") == ["v1", "v2", "v1"]
    assert fleet.status("proxy", PD)["details"] == [{"collaSet": "web", "affectedReplicas": 3}]


def test_the_main_container_is_updated_in_place_beside_a_sidecar():
    fleet = running(
        m.decoration(template={"containers": [{"name": "proxy", "image": "proxy:v1"}]}), m.colla_set(1)
    )
    before = fleet.pod(0)
    fleet.change(m.image("v2"))
    assert fleet.uids() == [before.uid]
    assert [(each.name, each.restart_count) for each in fleet.pod(0).status.container_statuses] == [
        ("proxy", 0),
        ("app", 1),
    ]
    fleet.assert_whole()


def test_a_decoration_that_makes_pods_invalid_fails_creation_until_it_is_corrected():
    fleet = Fleet(m.decoration(tag="bad"), m.colla_set(2))
    fleet.refuse_pods("bad")
    fleet.run_for(10)
    assert (fleet.pods(), fleet.verdict("Scale")) == ([], ("False", "ScaleOutFailed"))
    assert "CollaSet web cannot make its pods" in fleet.condition("Synced", "proxy", PD)["message"]
    redecorate(fleet, tag="v2")
    assert (fleet.tags("proxy"), fleet.verdict("Scale")) == (["v2"] * 2, ("True", "ScaleOut"))


def test_a_decoration_that_takes_pods_out_of_their_sets_selector_creates_none():
    template = {"metadata": [{"patchPolicy": "Overwrite", "labels": {"app": "other"}}]}
    fleet = Fleet(m.decoration(selector={}, template=template), m.colla_set(1, m.DATA))
    fleet.run_for(10)
    assert (fleet.all_pods(), fleet.claims()) == ([], [])
    assert "would not match the selector" in fleet.condition("Scale")["message"]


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
    fleet = running(m.decoration(), m.colla_set(1))
    redecorate(fleet, template=template)
    assert word in fleet.condition("Synced", "proxy", PD)["message"]
    assert (fleet.tags("proxy"), fleet.count("patch", PODS)) == (["v1"], 0)


def test_a_decorations_revisions_are_pruned_but_not_those_in_use():
    fleet = running(m.decoration(historyLimit=0), m.colla_set(2))
    redecorate(fleet, tag="v2", historyLimit=0, **held_back(1))
    for tag in ("v3", "v4"):
        redecorate(fleet, tag=tag, historyLimit=0, **held_back(2))
    kept = {obj.name for obj in fleet.list(CONTROLLER_REVISIONS) if obj.name.startswith("proxy-")}
    in_use = {revision for pod in fleet.pods() for _, revision in pod.version.decorations}
    assert kept == in_use | {fleet.status("proxy", PD)["updatedRevision"]} and len(kept) == 3
