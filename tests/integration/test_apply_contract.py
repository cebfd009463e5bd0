"""Server-side apply gives the same results on the fake API as on the real API server."""

import pytest

from controller.kube.client import Client
from controller.kube.resources import CONFIG_MAPS, DEPLOYMENTS, ROLE_BINDINGS, SERVICES
from controller.testing.server.api import FakeApi
from informers import Conflict, Invalid


class Applier:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    def apply(self, resource, metadata=None, manager="ours", **body):
        metadata = {"name": "a", "namespace": self.namespace, **(metadata or {})}
        return self.client.apply(resource, {"metadata": metadata, **body}, manager=manager).to_dict()

    def edit(self, resource, patch, **options):
        return self.client.patch(resource, self.namespace, "a", patch, **options).to_dict()


@pytest.fixture(params=["fake", "real"])
def api(request):
    if request.param == "fake":
        return Applier(Client(FakeApi()), "default")
    return Applier(request.getfixturevalue("client"), request.getfixturevalue("namespace"))


def test_it_corrects_and_removes_only_its_own_fields(api):
    api.apply(CONFIG_MAPS, {"labels": {"old": "1"}}, data={"kept": "1", "dropped": "1", "taken": "1"})
    api.edit(CONFIG_MAPS, {"data": {"kept": "2", "taken": "2", "theirs": "2"}})
    stored = api.apply(CONFIG_MAPS, data={"kept": "1"})
    assert stored["data"] == {"kept": "1", "taken": "2", "theirs": "2"}
    assert "labels" not in stored["metadata"]


def test_the_same_manifest_again_changes_nothing(api):
    first, second = (api.apply(CONFIG_MAPS, data={"a": "1"}) for _ in range(2))
    assert first == second


def test_containers_and_variables_merge_by_name(api):
    def deployment(*variables):
        app = {"name": "app", "image": "app:1", "env": [{"name": name, "value": "1"} for name in variables]}
        template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [app]}}
        return {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": template}

    api.apply(DEPLOYMENTS, spec=deployment("KEPT", "DROPPED"))
    theirs = [
        {"name": "app", "env": [{"name": "THEIRS", "value": "1"}]},
        {"name": "proxy", "image": "proxy:1"},
    ]
    api.edit(DEPLOYMENTS, {"spec": {"template": {"spec": {"containers": theirs}}}}, type="strategic")
    containers = api.apply(DEPLOYMENTS, spec=deployment("KEPT"))["spec"]["template"]["spec"]["containers"]
    variables = {item["name"]: {variable["name"] for variable in item.get("env", ())} for item in containers}
    assert variables == {"app": {"KEPT", "THEIRS"}, "proxy": set()}


def test_subjects_and_selectors_are_replaced_whole(api):
    def groups(*names):
        return [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": name} for name in names]

    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
    api.apply(ROLE_BINDINGS, roleRef=role, subjects=groups("ours"))
    api.edit(ROLE_BINDINGS, {"subjects": groups("ours", "added")})
    assert api.apply(ROLE_BINDINGS, roleRef=role, subjects=groups("ours"))["subjects"] == groups("ours")

    spec = {"selector": {"app": "a"}, "ports": [{"port": 80}]}
    api.apply(SERVICES, spec=spec)
    api.edit(SERVICES, {"spec": {"selector": {"added": "1"}}})
    assert api.apply(SERVICES, spec=spec)["spec"]["selector"] == {"app": "a"}


def test_a_uid_stops_it_from_creating_the_object_or_changing_another(api):
    uid = {"uid": "00000000-0000-0000-0000-000000000000"}
    with pytest.raises(Conflict):
        api.apply(CONFIG_MAPS, uid)
    api.apply(CONFIG_MAPS)
    with pytest.raises(Invalid) as refusal:
        api.apply(CONFIG_MAPS, uid)
    assert "metadata.uid" in refusal.value.fields
