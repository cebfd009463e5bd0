"""`apply`, `prune` and `ensure`: children stay as their manifests say."""

import base64
from dataclasses import replace

import pytest

from controller.kube.resources import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    NAMESPACES,
    PODS,
    ROLE_BINDINGS,
    SECRETS,
    SERVICES,
)
from controller.runtime import (
    Continue,
    Controller,
    NameTaken,
    Sensitive,
    custom_resource_definition,
    owns,
    references,
)
from controller.testing import FakeCluster, enforce_rights
from informers import Resource

pytest_plugins = ["controller.testing.fixtures"]

SITES = Resource("example.com", "v1", "sites", "Site")
TENANTS = Resource("example.com", "v1", "tenants", "Tenant", namespaced=False)
OURS = {"made-by": "sites"}
KINDS = (CONFIG_MAPS, DEPLOYMENTS, PODS, ROLE_BINDINGS, SECRETS)


def child(name="a", **body):
    return {"metadata": {"name": name, "labels": OURS}, **body}


def site(**spec):
    return {"kind": "Site", "metadata": {"name": "s"}, "spec": spec}


def keep_maps(ctx):
    spec = ctx.object.to_dict()["spec"]
    ctx.prune(
        CONFIG_MAPS, keep=[ctx.apply(CONFIG_MAPS, child(name, data=data)) for name, data in spec.items()]
    )
    return Continue()


SITE = Controller(name="sites", resource=SITES, stages=[keep_maps], watches=[owns(k, OURS) for k in KINDS])


@pytest.fixture
def cluster(fake_cluster):
    cluster = fake_cluster(SITE, [site(a={"x": "1", "y": "2"})])
    enforce_rights(cluster)
    cluster.settle()
    return cluster


def data(cluster, name="a"):
    return cluster.manifest(CONFIG_MAPS, name).get("data")


def requests_at_rest(cluster):
    cluster.settle()
    cluster.clear()
    cluster.resync()
    cluster.settle()
    assert cluster.outcomes
    return cluster.requests


def test_apply_corrects_its_own_fields_and_leaves_others(cluster):
    cluster.patch(CONFIG_MAPS, "a", {"data": {"x": "edited", "y": None, "theirs": "stays"}})
    cluster.settle()
    assert data(cluster) == {"x": "1", "y": "2", "theirs": "stays"}


def test_apply_removes_a_dropped_field_even_after_a_restart(cluster):
    cluster.restart()
    cluster.apply(site(a={"x": "1"}))
    cluster.settle()
    assert data(cluster) == {"x": "1"}


def test_apply_sends_nothing_at_rest_or_after_a_restart(cluster):
    assert requests_at_rest(cluster) == []
    cluster.restart()
    cluster.settle()
    assert cluster.requests == []


def test_apply_sends_nothing_at_rest_although_a_webhook_rewrites_the_child(cluster):
    def shout(request, new):
        if request.resource == CONFIG_MAPS:
            new["data"]["x"] = new["data"]["x"].upper()

    cluster.api.admission.append(shout)
    for text in ("quiet", "soft"):
        cluster.apply(site(a={"x": text}))
        assert requests_at_rest(cluster) == []
        assert data(cluster) == {"x": text.upper()}


def test_apply_restores_a_deleted_child_and_one_that_lost_its_labels(cluster):
    cluster.delete(CONFIG_MAPS, "a")
    cluster.settle()
    cluster.patch(CONFIG_MAPS, "a", {"metadata": {"labels": None}})
    cluster.settle()
    assert (data(cluster), cluster.get(CONFIG_MAPS, "a").labels) == ({"x": "1", "y": "2"}, OURS)


def test_apply_leaves_an_object_of_somebody_elses_alone(cluster):
    cluster.load({"kind": "ConfigMap", "metadata": {"name": "b"}, "data": {"x": "theirs"}})
    with pytest.raises(NameTaken):
        cluster.context("s").apply(CONFIG_MAPS, child("b", data={"x": "ours"}))
    assert data(cluster, "b") == {"x": "theirs"}


def test_prune_deletes_only_our_unwanted_children(cluster):
    cluster.load({"kind": "ConfigMap", **child("theirs")})
    cluster.apply(site(b={"x": "1"}))
    cluster.settle()
    assert [found.name for found in cluster.list(CONFIG_MAPS)] == ["b", "theirs"]


def test_a_secrets_dropped_key_goes_and_its_annotation_does_not_depend_on_the_values(cluster):
    def stored(**values):
        cluster.context("s").apply(SECRETS, child(stringData=values))
        secret = cluster.manifest(SECRETS, "a")
        return {key: base64.b64decode(text) for key, text in secret["data"].items()}, secret["metadata"]

    stored(old="1", key="2")
    first, second = stored(key=Sensitive("one")), stored(key="two")
    assert (first[0], second[0]) == ({"key": b"one"}, {"key": b"two"})
    assert first[1]["annotations"] == second[1]["annotations"]


def test_a_child_that_its_watch_would_miss_or_the_collector_would_delete_is_refused(cluster):
    ctx = cluster.context("s")
    with pytest.raises(ValueError, match="labels that its watch selects: made-by=sites"):
        ctx.apply(CONFIG_MAPS, {"metadata": {"name": "b"}})
    for write in (ctx.apply, ctx.create):
        with pytest.raises(ValueError, match="owned=False"):
            write(CONFIG_MAPS, {"metadata": {"name": "b", "namespace": "other", "labels": OURS}})


def test_a_cluster_scoped_object_reads_by_namespace_and_wakes_for_its_reference():
    seen = []

    def look(ctx):
        seen.append(ctx.secret("pull", "key", namespace="platform").reveal())
        return Continue()

    watches = [references(SECRETS, lambda tenant: ["platform/pull"]), owns(CONFIG_MAPS), owns(NAMESPACES)]
    metadata = {"name": "pull", "namespace": "platform"}
    cluster = FakeCluster(
        Controller(name="tenants", resource=TENANTS, stages=[look], watches=watches),
        [
            {"kind": "Tenant", "metadata": {"name": "t"}},
            {"kind": "Secret", "metadata": metadata, "stringData": {"key": "old"}},
            {"kind": "ConfigMap", "metadata": metadata},
        ],
    )
    cluster.settle()
    cluster.patch(SECRETS, "platform/pull", {"stringData": {"key": "new"}})
    cluster.settle()
    assert (seen[0], seen[-1]) == ("old", "new")
    ctx = cluster.context("t")
    for read in (ctx.get, ctx.read):
        assert read(CONFIG_MAPS, "pull", namespace="platform").key == "platform/pull"
        with pytest.raises(ValueError, match="give that of ConfigMap pull"):
            read(CONFIG_MAPS, "pull")


def binding(*groups):
    return child(subjects=[{"kind": "Group", "name": group} for group in groups])


def after_ensuring(resource, *manifests, then=lambda ctx, found: None, **options):
    """The outcome of the last of several syncs, each of which ensures the next manifest."""
    wanted = iter(manifests)

    def stage(ctx):
        then(ctx, ctx.ensure(resource, next(wanted), **options))
        return Continue()

    cluster = FakeCluster(replace(SITE, stages=[stage]), [site()])
    cluster.api.admission.append(as_kubernetes_does)
    return [cluster.sync("s") for _ in manifests][-1]


def as_kubernetes_does(request, pod):
    if request.resource == PODS:
        pod["spec"]["volumes"].insert(0, {"name": "token"})
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1"
        del pod["spec"]["hostNetwork"]


@pytest.mark.parametrize(
    ("resource", "old", "new", "field"),
    [
        (ROLE_BINDINGS, binding("old"), binding("new"), "subjects[0]"),
        (ROLE_BINDINGS, binding("kept", "revoked"), binding("kept"), "subjects"),
        (SECRETS, child(stringData={"key": "old"}), child(stringData={"key": "new"}), "data.key"),
        (SECRETS, child(stringData={"a": "1", "b": "2"}), child(stringData={"a": "1"}), "data.b"),
    ],
)
def test_a_sync_fails_if_ensure_leaves_a_child_with_old_content(resource, old, new, field):
    outcome = after_ensuring(resource, old, new)
    assert outcome.reason == "ChildOutdated" and f"in {field}:" in outcome.message
    assert after_ensuring(resource, old, new, keep_existing=True).converged


def test_a_sync_may_still_update_an_ensured_child_itself():
    def update(ctx, found):
        ctx.patch(found, {"data": {"x": "new"}})

    assert after_ensuring(
        CONFIG_MAPS, child(data={"x": "old"}), child(data={"x": "newer"}), then=update
    ).converged


def test_ensure_accepts_what_the_server_adds_to_a_pod():
    container = {"name": "app", "image": "app:1", "resources": {"limits": {"cpu": "1000m"}}}
    pod = child(spec={"containers": [container], "volumes": [{"name": "data"}], "hostNetwork": False})
    assert after_ensuring(PODS, pod, pod).converged


def test_a_kind_without_a_status_syncs_and_is_tried_only_once():
    crd = custom_resource_definition(SITES, description="No status.", spec=dict[str, dict[str, str]])
    cluster = FakeCluster(SITE, [site(a={"x": "1"})], crds=[crd])
    assert cluster.sync("s").converged
    assert requests_at_rest(cluster) == []


SERVICE = child(spec={"selector": {"app": "a"}, "ports": [{"name": "web", "port": 80}]})


def keep_service(ctx):
    exact = ("spec.selector", "spec.ports.port", "spec.externalName")
    ctx.apply(SERVICES, SERVICE, exact=exact, adopt=True)
    return Continue()


STRICT = replace(SITE, stages=[keep_service], watches=[owns(SERVICES, OURS)])


def test_exact_fields_lose_what_others_add_and_the_rest_keep_it(fake_cluster):
    cluster = fake_cluster(STRICT, [site()])
    cluster.settle()
    port = {"name": "web", "port": 80, "appProtocol": "http"}
    edit = {"selector": {"more": "1"}, "ports": [port], "externalName": "x", "sessionAffinity": "ClientIP"}

    cluster.patch(SERVICES, "a", {"spec": edit})
    cluster.settle()
    expected = {"selector": {"app": "a"}, "ports": [port], "sessionAffinity": "ClientIP"}
    assert cluster.manifest(SERVICES, "a")["spec"] == expected

    cluster.patch(SERVICES, "a", {"spec": {"ports": [{"name": "web", "port": 81}]}})
    cluster.settle()
    assert cluster.manifest(SERVICES, "a")["spec"]["ports"] == SERVICE["spec"]["ports"]
    assert requests_at_rest(cluster) == []


@pytest.mark.parametrize(("labels", "is_adopted"), [(OURS, True), ({"made-by": "hand"}, False)])
def test_only_an_orphan_with_the_watched_labels_is_adopted(fake_cluster, labels, is_adopted):
    orphan = SERVICE | {"kind": "Service", "metadata": {"name": "a", "labels": labels}}
    cluster = fake_cluster(STRICT, [site(), orphan])
    cluster.settle()
    assert (cluster.get(SERVICES, "a").controller is not None) == is_adopted


def deployment(*variables):
    container = {"name": "app", "image": "app:1", "env": [{"name": name, "value": "1"} for name in variables]}
    return child(spec={"template": {"spec": {"containers": [container]}}})


def keep_deployment(ctx):
    ctx.apply(DEPLOYMENTS, deployment(*ctx.object.to_dict()["spec"]["names"]))
    return Continue()


def variables(cluster):
    (container,) = cluster.manifest(DEPLOYMENTS, "a")["spec"]["template"]["spec"]["containers"]
    return [variable["name"] for variable in container["env"]]


def test_an_item_that_another_program_adds_to_a_merged_list_stays_and_fails_nothing(fake_cluster):
    cluster = fake_cluster(replace(SITE, stages=[keep_deployment]), [site(names=["A", "B"])])
    cluster.settle()
    cluster.patch(DEPLOYMENTS, "a", {"spec": deployment("A", "B", "THEIRS")["spec"]})
    assert cluster.sync("s").converged
    cluster.apply(site(names=["A"]))
    assert requests_at_rest(cluster) == []
    cluster.restart()
    assert cluster.sync("s").converged
    assert variables(cluster) == ["A", "THEIRS"]


def test_an_update_that_admission_undoes_fails_even_beside_an_item_of_another_program():
    def keep_old_variables(request, new):
        if request.verb == "patch" and request.resource == DEPLOYMENTS:
            new["spec"] = deployment("A", "THEIRS")["spec"]

    cluster = FakeCluster(replace(SITE, stages=[keep_deployment]), [site(names=["A"])])
    cluster.settle()
    cluster.patch(DEPLOYMENTS, "a", {"spec": deployment("A", "THEIRS")["spec"]})
    cluster.api.admission.append(keep_old_variables)
    cluster.apply(site(names=["B"]))
    assert cluster.sync("s").reason == "Rewritten"
