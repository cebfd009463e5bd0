import base64

from examples.tenant.tenants import CONTROLLER, CRD, TENANTS
from kubestage import resources
from kubestage.testing import (
    FakeCluster,
    Scenario,
    crash_sweep,
    enforce_rights,
    garbage_collector,
    recreated_owner,
    stale_reads,
    unobserved_states,
)


def tenant(**spec):
    return {"kind": "Tenant", "metadata": {"name": "acme"}, "spec": {"adminGroup": "old-team", **spec}}


def registry(text):
    metadata = {"name": "registry", "namespace": "platform"}
    return {"kind": "Secret", "metadata": metadata, "stringData": {".dockerconfigjson": text}}


def running():
    cluster = FakeCluster(CONTROLLER, [tenant(), registry("old")], crds=[CRD], actors=[garbage_collector])
    enforce_rights(cluster)
    cluster.settle()
    return cluster


def change_everything(cluster):
    cluster.apply(tenant(adminGroup="new-team", cpu=16))
    cluster.apply(registry("new"))


def admins(cluster):
    binding = cluster.manifest(resources.ROLE_BINDINGS, "acme/tenant-admins")
    return [subject["name"] for subject in binding["subjects"]]


def test_every_child_follows_a_change():
    cluster = running()
    change_everything(cluster)
    cluster.settle()
    assert admins(cluster) == ["new-team"]
    assert cluster.manifest(resources.RESOURCE_QUOTAS, "acme/tenant")["spec"]["hard"] == {
        "requests.cpu": "16"
    }
    copy = cluster.manifest(resources.SECRETS, "acme/registry")["data"][".dockerconfigjson"]
    assert base64.b64decode(copy) == b"new"


def test_an_administrator_who_was_added_by_hand_is_removed():
    cluster = running()
    binding = cluster.manifest(resources.ROLE_BINDINGS, "acme/tenant-admins")
    subjects = [*binding["subjects"], {"kind": "User", "name": "guest"}]
    cluster.patch(resources.ROLE_BINDINGS, "acme/tenant-admins", {"subjects": subjects})
    cluster.settle()
    assert admins(cluster) == ["old-team"]


def test_a_tenant_cannot_take_an_existing_namespace():
    taken = {"kind": "Namespace", "metadata": {"name": "acme"}}
    cluster = FakeCluster(CONTROLLER, [tenant(), taken], crds=[CRD])
    assert cluster.sync("acme").reason == "ResourceExists"
    assert cluster.list(resources.ROLE_BINDINGS) == []


def test_deleting_a_tenant_ends_the_access_and_keeps_the_namespace():
    cluster = running()
    cluster.delete(TENANTS, "acme")
    cluster.settle()
    assert cluster.list(resources.ROLE_BINDINGS) == []
    assert cluster.get(resources.NAMESPACES, "acme") is not None


def test_it_sends_nothing_at_rest():
    cluster = running()
    cluster.clear()
    cluster.resync()
    cluster.settle()
    assert cluster.outcomes and cluster.requests == []


def test_a_change_survives_every_fault():
    scenario = Scenario(start=running, change=change_everything)
    for sweep in (crash_sweep, stale_reads, recreated_owner, unobserved_states):
        assert sweep(scenario) > 0
