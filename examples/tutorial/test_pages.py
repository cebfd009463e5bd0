from examples.tutorial.pages import CONTROLLER, PAGES, readiness
from kubestage import Continue, Stop, resources
from kubestage.testing import (
    FakeCluster,
    FakeLister,
    Kubelet,
    Scenario,
    crash_sweep,
    garbage_collector,
    recreated_owner,
    stale_reads,
)


def page(html, **more):
    return {"kind": "Page", "metadata": {"name": "home"}, "spec": {"html": html, **more}}


def serving():
    cluster = FakeCluster(CONTROLLER, [page("old")], actors=[Kubelet(), garbage_collector])
    cluster.settle()
    return cluster


def test_readiness_waits_for_a_missing_pod():
    result = FakeCluster(CONTROLLER, [page("old")]).run_stage(readiness, "home")
    assert isinstance(result, Stop) and result.reason == "PodNotReady"


def test_readiness_reports_the_pod_that_is_ready():
    cluster, pods = FakeCluster(CONTROLLER, [page("old")]), FakeLister(resources.PODS)
    ctx = cluster.context("home", listers=[pods])
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    pods.add({"metadata": {"name": ctx.edition, "namespace": "default"}, "status": ready})
    assert readiness(ctx) == Continue() and ctx.status["pod"] == ctx.edition


def test_the_old_pod_serves_until_the_new_one_is_ready():
    cluster = serving()
    (old,) = cluster.list(resources.PODS)
    cluster.apply(page("new", image="unpullable"))
    cluster.settle()
    assert cluster.manifest(PAGES, "home")["status"]["pod"] == old.name
    assert cluster.manifest(resources.SERVICES, "home")["spec"]["selector"] == {"edition": old.name}
    cluster.apply(page("new"))
    cluster.settle()
    (new,) = cluster.list(resources.PODS)
    assert cluster.manifest(PAGES, "home")["status"]["pod"] == new.name != old.name
    assert cluster.manifest(resources.SERVICES, "home")["spec"]["selector"] == {"edition": new.name}


def test_an_edit_survives_a_crash_at_every_write_and_stale_caches():
    edit = Scenario(start=serving, change=lambda cluster: cluster.apply(page("new")))
    assert crash_sweep(edit) > 0
    assert stale_reads(edit) > 0
    assert recreated_owner(edit) > 0
