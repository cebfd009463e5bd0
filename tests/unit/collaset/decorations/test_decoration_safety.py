"""A decoration patches only the container that it names, and never hides the app's data."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.decorated import (
    LINUX,
    REQUIRED,
    TOKEN,
    ZONE,
    agent,
    app_set,
    containers_of,
    mounting,
    planned,
    pod_writes,
    scratch,
    spec_of,
    told,
)
from tests.support.collaset.fake_cluster import running

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
SIDECAR = {"name": "agent", "image": "agent:v1"}
REFUSED = {
    "the path of a claim": (mounting("/var/data"), "volumeMounts[0].mountPath"),
    "that path with a slash": (mounting("/var/data/"), "volumeMounts[0].mountPath"),
    "that path by a detour": (mounting("//var/log/../data/."), "volumeMounts[0].mountPath"),
    "that path, relative": (mounting("var/data"), "volumeMounts[0].mountPath"),
    "a path inside a claim": (mounting("/var/data/db"), "volumeMounts[0].mountPath"),
    "a path inside a volume": (mounting("/files/new"), "volumeMounts[0].mountPath"),
    "the path of a ConfigMap": (mounting("/etc/app"), "volumeMounts[0].mountPath"),
    "the name of a mount": (mounting("/var/agent", "data"), "volumeMounts[0].name"),
    "the name of a volume": ({"volumes": [scratch("files")]}, "volumes[0].name"),
    "the name of a claim template": ({"volumes": [scratch("data")]}, "volumes[0].name"),
    "the name of a container": ({"containers": [{**SIDECAR, "name": "app"}]}, "containers[0].name"),
    "the name of an init container": ({"containers": [{**SIDECAR, "name": "setup"}]}, "containers[0].name"),
    "an init container named as the app": (
        {"initContainers": [{**SIDECAR, "name": "app"}]},
        "initContainers[0].name",
    ),
    "an image for all": ({"primaryContainers": [{"image": "app:v2"}]}, "primaryContainers[0].image"),
    "a misspelt container": (
        {"primaryContainers": [{"name": "ap", "env": [TOKEN]}]},
        "primaryContainers[0].name",
    ),
    "a misspelt field": ({"containers": [{**SIDECAR, "comand": ["run"]}]}, "containers[0].comand"),
    "a misspelt variable": ({"primaryContainers": [{"env": [{"name": "A", "vaule": "1"}]}]}, "env[0].vaule"),
    "what admission rejects": ({"containers": [{**SIDECAR, "image": "bad:v1"}]}, "bad is not allowed"),
}


def apply(cluster, *manifests):
    for manifest in manifests:
        cluster.apply(manifest)
    cluster.run_for(120)


@pytest.mark.parametrize(("template", "field"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_is_planned_and_told_twice_and_the_set_still_heals_and_scales(template, field):
    cluster = running(app_set())
    cluster.refuse_pods("bad")
    before = containers_of(cluster)
    cluster.apply(agent(template))
    (step,) = planned(cluster)
    assert step.action == "refuse" and "PodDecoration agent" in step.reason and field in step.reason

    cluster.run_for(120)
    assert pod_writes(cluster) == []
    assert "PodDecoration agent" in told(cluster) and field in told(cluster)
    assert field in told(cluster, "agent")

    cluster.delete_pod(cluster.pod(0))
    apply(cluster, app_set(3))
    assert [containers_of(cluster, instance) for instance in range(3)] == [before] * 3
    cluster.assert_whole()

    apply(cluster, agent({"containers": [SIDECAR]}))
    assert (cluster.tags("agent"), told(cluster), told(cluster, "agent")) == (["v1"] * 3, "", "")


def test_a_set_that_is_made_with_a_clashing_decoration_starts_without_it():
    cluster = running(app_set(), agent(mounting("/var/data")))
    assert (cluster.available(), [pod.version.decorations for pod in cluster.pods()]) == (2, [(), ()])
    assert "mountPath" in told(cluster) and "mountPath" in told(cluster, "agent")
    cluster.assert_at_rest()


@pytest.mark.parametrize("case", ["the name of a volume", "a misspelt field", "what admission rejects"])
def test_after_a_refused_edit_old_and_new_pods_have_the_earlier_revision_and_the_app_is_updated(case):
    cluster = running(app_set(), agent({"containers": [SIDECAR]}))
    cluster.refuse_pods("bad")
    uids = cluster.uids()
    apply(cluster, agent(REFUSED[case][0]))
    apply(cluster, app_set(3, "v2"))
    assert (cluster.tags("agent"), cluster.tags(), cluster.uids()[:2]) == (["v1"] * 3, ["v2"] * 3, uids)


def test_a_decoration_that_loses_its_selector_stays_in_old_and_new_pods():
    manifest = agent({"containers": [SIDECAR]})
    cluster = running(app_set(), manifest)
    del manifest["spec"]["selector"]
    apply(cluster, manifest)
    assert pod_writes(cluster) == []
    assert "PodDecoration agent is refused: spec.selector is missing" in told(cluster)
    apply(cluster, app_set(3))
    assert (cluster.tags("agent"), cluster.created(PODS)) == (["v1"] * 3, 1)


def test_a_template_that_clashes_with_a_decoration_in_use_is_held_back():
    cluster = running(app_set(), agent(mounting("/scratch")))
    clashing = [{"name": "scratch", "persistentVolumeClaim": {"claimName": "new"}}]
    apply(cluster, app_set(2, "v2", clashing))
    assert pod_writes(cluster) == []
    assert "volumes[0].name" in told(cluster) and "volumes[0].name" in told(cluster, "agent")
    apply(cluster, app_set(3, "v2", clashing))
    assert len({pod.version for pod in cluster.pods()}) == 1 and cluster.available() == 3
    cluster.delete(names.POD_DECORATIONS, "agent")
    cluster.settle()
    assert (cluster.tags(), told(cluster)) == (["v2"] * 3, "")


def test_one_sets_refusal_does_not_keep_a_decoration_from_another():
    cluster = running(app_set(), m.colla_set(1, name="api"))
    apply(cluster, agent({"containers": [SIDECAR], "volumes": [scratch("files")]}, selector={}))
    assert (cluster.tags("agent"), cluster.tags("agent", "api"), told(cluster, "api")) == (
        [None] * 2,
        ["v1"],
        "",
    )
    assert "CollaSet web refuses it" in told(cluster, "agent")


@pytest.mark.parametrize(
    "template",
    [
        mounting("/var/database"),
        mounting("/var"),
        mounting("/etc/app/extra"),
        {"primaryContainers": [{"volumeMounts": [{"name": "data", "mountPath": "/var/data"}]}]},
        {"volumes": [{"name": "config", "configMap": {"name": "config"}}]},
        {"containers": [{**SIDECAR, "volumeMounts": [{"name": "data", "mountPath": "/var/data"}]}]},
        {"primaryContainers": [{"targetPolicy": "ByName", "name": "absent", "env": [TOKEN]}]},
    ],
)
def test_what_hides_nothing_is_applied(template):
    cluster = running(app_set(1), agent(template))
    assert (told(cluster), told(cluster, "agent"), len(cluster.pod(0).version.decorations)) == ("", "", 1)
    assert {"name": "data", "mountPath": "/var/data"} in containers_of(cluster)["app"]["volumeMounts"]


@pytest.mark.parametrize("newcomer", ["a", "z"])
@pytest.mark.parametrize(
    "template",
    [
        {"containers": [{**SIDECAR, "image": "agent:v2"}]},
        {"volumes": [{"name": "scratch", "hostPath": {"path": "/tmp"}}]},
        {**mounting("/scratch/", "other"), "volumes": [scratch("other")]},
    ],
)
def test_of_two_decorations_that_clash_the_newcomer_is_refused(newcomer, template):
    cluster = running(app_set(1), agent({**mounting("/scratch"), "containers": [SIDECAR]}, "first"))
    apply(cluster, agent(template, newcomer))
    assert (pod_writes(cluster), told(cluster, "first")) == ([], "")
    assert f"PodDecoration {newcomer} is refused" in told(cluster)
    assert "PodDecoration first" in told(cluster, newcomer)


def test_a_heavier_decoration_may_replace_a_lighter_ones_sidecar():
    heavy = agent({"containers": [{**SIDECAR, "image": "agent:v2"}]}, "a-heavy", weight=1)
    cluster = running(app_set(1), agent({"containers": [SIDECAR]}), heavy)
    assert (cluster.tags("agent"), told(cluster)) == (["v2"], "")


@pytest.mark.parametrize("target", [{"name": "app"}, {"targetPolicy": "First"}])
def test_a_patch_reaches_only_the_container_that_it_means(target):
    patch = agent({"primaryContainers": [{**target, "image": "app:v2", "env": [TOKEN]}]}, "patch")
    found = containers_of(running(app_set(1), agent({"containers": [SIDECAR]}), patch))
    assert {name: (container["image"], container.get("env")) for name, container in found.items()} == {
        "agent": ("agent:v1", None),
        "app": ("app:v2", [TOKEN]),
        "cache": ("cache:v1", None),
    }


def test_a_decoration_narrows_the_apps_placement():
    cluster = running(app_set(1), agent({"affinity": {"nodeSelectorTerms": [{"matchExpressions": [LINUX]}]}}))
    required = spec_of(cluster)["affinity"]["nodeAffinity"][REQUIRED]
    assert required == {"nodeSelectorTerms": [{"matchExpressions": [ZONE, LINUX]}]}


@pytest.mark.parametrize(("chosen", "default"), [({}, "app"), ({DEFAULT_CONTAINER: "cache"}, "cache")])
def test_a_sidecar_does_not_become_kubectls_default_container(chosen, default):
    cluster = running(app_set(1), agent({"containers": [SIDECAR], "metadata": [{"annotations": chosen}]}))
    assert cluster.pod(0).annotations[DEFAULT_CONTAINER] == default


def test_a_decoration_says_why_a_set_does_not_roll_it_out():
    cluster = running(m.colla_set(2, m.policy("InPlaceOnly")))
    apply(cluster, m.decoration())
    assert "CollaSet web has yet to give it to 2 of its pods" in told(cluster, "proxy")
    assert "InPlaceOnly cannot change" in told(cluster, "proxy")


@pytest.mark.parametrize(
    "rolling", [{"partition": 1}, {"selector": {"matchLabels": {names.INSTANCE_ID: "0"}}}]
)
def test_a_decoration_that_holds_pods_back_itself_is_in_sync(rolling):
    cluster = running(m.colla_set(2), m.decoration())
    apply(cluster, m.decoration(tag="v2", updateStrategy={"rollingUpdate": rolling}))
    assert (sorted(cluster.tags("proxy")), told(cluster, "proxy")) == (["v1", "v2"], "")
