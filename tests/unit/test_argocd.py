"""The Argo CD health checks, run in Lua 5.1 on the statuses that the controllers write."""

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from controller.collaset.api import names
from controller.ndb.api.schedule_spec import NDB_BACKUP_SCHEDULES
from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import DATADOG_SLOS
from kubestage.cli.registry import all_crds
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, FakeNdbCluster
from tests.support.ndb.fake_schedule import ScheduledCluster
from tests.support.ndb.upstream_crd import UPSTREAM_CRD
from tests.support.paths import REPOSITORY
from tests.support.readiness import versions
from tests.support.slo.fake_cluster import SloCluster, manifest

CHECKS = yaml.safe_load((REPOSITORY / "deploy/argocd/argocd-cm.yaml").read_text())["data"]
PASSES, FAILS = ["Progressing", "Healthy"], ["Progressing", "Degraded"]


def health(resource, obj):
    lua = LuaRuntime()
    # Argo CD does not open these libraries, unless a setting asks for it.
    lua.execute("getmetatable('').__index = nil; string, math, io, os, debug, coroutine = nil")
    lua.globals().obj = lua.table_from(obj, recursive=True)
    result = lua.execute(CHECKS[f"resource.customizations.health.{resource.group}_{resource.kind}"])
    assert result.message
    return result.status


def seen(cluster, resource):
    """The health of each stored state of the latest generation, without repeats."""
    latest = versions(cluster, resource)[-1]["metadata"]["generation"]
    found = [health(resource, obj) for obj in versions(cluster, resource, latest)]
    return [status for place, status in enumerate(found) if found[place - 1 : place] != [status]]


def test_each_kind_with_a_status_has_a_check():
    specs = [crd["spec"] for crd in all_crds() if "subresources" in crd["spec"]["versions"][0]]
    assert set(CHECKS) == {f"resource.customizations.health.{s['group']}_{s['names']['kind']}" for s in specs}


def test_a_set_with_its_decoration_and_rule():
    cluster = running(m.colla_set(2), m.decoration(), m.transition_rule(m.budget(maxUnavailableValue=1)))
    assert seen(cluster, names.COLLA_SETS) == seen(cluster, names.POD_TRANSITION_RULES) == PASSES
    for edit, expected in (
        (m.image("crashing"), FAILS),
        (m.image("v2"), PASSES),
        (m.PAUSED | m.image("v3"), PASSES),
    ):
        cluster.change(edit)
        assert seen(cluster, names.COLLA_SETS) == expected
    cluster.change({"paused": False})
    for tag, expected in (("v2", PASSES), ("unpullable", FAILS)):
        cluster.apply(m.decoration(tag=tag))
        cluster.settle()
        assert seen(cluster, names.POD_DECORATIONS) == expected
    cluster.apply(m.transition_rule({"name": "hook", "webhook": {}}))
    cluster.settle()
    assert seen(cluster, names.POD_TRANSITION_RULES) == FAILS


@pytest.mark.parametrize("crds", [None, [UPSTREAM_CRD]], ids=["our CRD", "Oracle's CRD"])
def test_a_cluster(crds):
    cluster = FakeNdbCluster.running(options={"crds": crds})
    assert seen(cluster, NDB_CLUSTERS) == PASSES
    cluster.edit(image="mysql/unpullable:9.7.1")
    cluster.run_for(60)
    assert seen(cluster, NDB_CLUSTERS) == FAILS


def test_a_cluster_that_is_down():
    cluster = FakeNdbCluster.running()
    cluster.tolerates_outage = True
    for pod in ("ndbmtd-0", "ndbmtd-1"):
        cluster.keep_down(pod)
        cluster.evict(pod)
    cluster.run_for(120)
    assert cluster.condition("Reconciling")["status"] == "True"
    assert seen(cluster, NDB_CLUSTERS)[-1] == "Degraded"


def test_a_backup_schedule():
    cluster = ScheduledCluster.running()
    assert seen(cluster, NDB_BACKUP_SCHEDULES) == PASSES
    cluster.backups_end = "Failed"
    cluster.run_days(1)
    assert seen(cluster, NDB_BACKUP_SCHEDULES) == [*PASSES, "Degraded"]


def test_an_slo():
    cluster = SloCluster.with_slo()
    assert seen(cluster, DATADOG_SLOS) == PASSES
    cluster.datadog.stage(Fault("PUT", status=400))
    cluster.apply(manifest(targetThreshold="95"))
    cluster.run_for(60)
    assert seen(cluster, DATADOG_SLOS) == FAILS
