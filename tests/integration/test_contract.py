"""One suite for the fake API and the real API server, so that the fake cannot drift."""

from typing import Annotated, Any

import msgspec
import pytest

from controller.kube.client import Client
from controller.kube.resources import CONFIG_MAPS, CUSTOM_RESOURCE_DEFINITIONS, PODS, SECRETS, STATEFUL_SETS
from controller.runtime.manifests.crd import custom_resource_definition
from controller.testing.server.api import FakeApi
from informers import AlreadyExists, BadRequest, Conflict, Invalid, NotFound, Resource, ServerError, View
from tests.support.sandbox.polling import eventually
from tests.support.sandbox.versions import needs_kubernetes

GADGETS = Resource("contract.example.com", "v1", "gadgets", "Gadget")


class Spec(View, frozen=True):
    size: int = 3
    parts: tuple[str, ...] = ()
    free: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


class Status(View, frozen=True):
    note: Annotated[str, msgspec.Meta(description="Anything.")] = ""


CRD = custom_resource_definition(GADGETS, description="For tests.", spec=Spec, status=Status)
# No scheduler has this name and no node the other, so on the real cluster too nobody else touches these pods.
POD_SPEC = {"schedulerName": "nobody", "containers": [{"name": "app", "image": "app:1"}]}


@pytest.fixture(scope="module")
def real(client):
    client.create(CUSTOM_RESOURCE_DEFINITIONS, CRD)
    eventually(lambda: client.list(GADGETS) == [])
    yield client
    client.delete(CUSTOM_RESOURCE_DEFINITIONS, "", CRD["metadata"]["name"])


class Api:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    def create(self, resource=GADGETS, metadata=None, dry_run=False, **body):
        metadata = {"name": "a", "namespace": self.namespace, **(metadata or {})}
        defaults = {"spec": {}} if resource == GADGETS else {}
        return self.client.create(resource, {"metadata": metadata, **defaults, **body}, dry_run=dry_run)

    def get(self, obj):
        return self.client.get(obj.resource, obj.namespace, obj.name)

    def patch(self, obj, patch, **options):
        return self.client.patch(obj.resource, obj.namespace, obj.name, patch, **options)

    def delete(self, obj, **options):
        return self.client.delete(obj.resource, obj.namespace, obj.name, **options)


@pytest.fixture(params=["fake", "real"])
def api(request):
    if request.param == "fake":
        return Api(Client(FakeApi(crds=[CRD])), "default")
    return Api(request.getfixturevalue("real"), request.getfixturevalue("namespace"))


def test_a_create_is_defaulted_pruned_and_stamped_and_happens_once(api):
    made = api.create(spec={"typo": 1, "free": {"any": [1]}}, status={"note": "dropped"})
    assert (made.generation, bool(made.uid), made.created is not None) == (1, True, True)
    assert msgspec.json.decode(made.body) == {"spec": {"size": 3, "free": {"any": [1]}}}
    with pytest.raises(AlreadyExists):
        api.create()
    with pytest.raises(ServerError, match="resourceVersion should not"):
        api.create(metadata={"name": "b", "resourceVersion": made.resource_version})


def test_generated_names_differ_and_keep_their_prefix(api):
    names = {api.create(metadata={"name": "", "generateName": "part-"}).name for _ in range(2)}
    assert [(name[:5], len(name)) for name in names] == [("part-", 10)] * 2


@pytest.mark.parametrize(
    "metadata", [{"name": "Upper"}, {"labels": {"a": "with space"}}, {"labels": {"a/b/c": ""}}]
)
def test_bad_names_and_labels_are_invalid(api, metadata):
    with pytest.raises(Invalid):
        api.create(CONFIG_MAPS, metadata)


def test_a_dry_run_answers_and_stores_nothing(api):
    assert api.get(api.create(dry_run=True)) is None
    made = api.create()
    tried = api.patch(made, {"spec": {"size": 9}}, dry_run=True)
    assert (tried.generation, tried.resource_version) == (2, made.resource_version)
    assert api.get(made).generation == 1


@pytest.mark.parametrize(
    ("resource", "spec", "path"),
    [
        (GADGETS, {"sise": 1, "free": {"any": 1}}, "spec.sise"),
        (PODS, {**POD_SPEC, "nodeselector": {"any": "label"}}, "spec.nodeselector"),
        (
            PODS,
            {"containers": [{"name": "app", "image": "app:1", "resources": {"limit": {"cpu": 1}}}]},
            "spec.containers[0].resources.limit",
        ),
    ],
)
def test_only_a_strict_create_refuses_an_unknown_field_and_names_it(api, resource, spec, path):
    manifest = {"metadata": {"name": "a", "namespace": api.namespace}, "spec": spec}
    with pytest.raises(BadRequest) as refusal:
        api.client.create(resource, manifest, dry_run=True, strict=True)
    assert str(refusal.value).endswith(f'strict decoding error: unknown field "{path}"')
    assert api.client.create(resource, manifest, dry_run=True).name == "a"


def test_only_the_spec_moves_the_generation_and_only_a_change_the_version(api):
    states = [api.create()]
    for patch, subresource in [
        ({"spec": {"size": 3}}, ""),
        ({"metadata": {"labels": {"a": "b"}}}, ""),
        ({"status": {"note": "x"}, "spec": {"size": 8}}, "status"),
        ({"status": {"note": "ignored"}}, ""),
        ({"spec": {"size": 4}}, ""),
    ]:
        states.append(api.patch(states[0], patch, subresource=subresource))
    versions = sorted({int(state.resource_version) for state in states})
    assert [versions.index(int(state.resource_version)) for state in states] == [0, 0, 1, 2, 2, 3]
    assert [state.generation for state in states] == [1, 1, 1, 1, 1, 2]
    assert msgspec.json.decode(states[-1].body) == {"spec": {"size": 4}, "status": {"note": "x"}}
    assert api.create(CONFIG_MAPS).generation == 0


def test_a_merge_patch_replaces_lists_and_removes_by_null(api):
    made = api.create(
        metadata={"labels": {"a": "b"}}, spec={"size": 5, "parts": ["x", "y"], "free": {"k": 1, "l": 2}}
    )
    patched = api.patch(
        made,
        {"metadata": {"labels": {"a": None}}, "spec": {"size": None, "parts": ["z"], "free": {"k": None}}},
    )
    assert patched.to_dict()["spec"] == {"size": 3, "parts": ["z"], "free": {"l": 2}}
    assert "labels" not in patched.to_dict()["metadata"]


def test_a_json_patch_applies_whole_or_not_at_all(api):
    made = api.create(spec={"parts": ["x"]})
    append = {"op": "add", "path": "/spec/parts/-", "value": "y"}
    with pytest.raises(Invalid):
        api.patch(made, [append, {"op": "test", "path": "/spec/size", "value": 0}], type="json")
    assert api.patch(made, [append], type="json").to_dict()["spec"]["parts"] == ["x", "y"]


@pytest.mark.parametrize("resource", [GADGETS, CONFIG_MAPS], ids=str)
def test_writes_on_an_old_version_or_uid_are_refused(api, resource):
    old = api.create(resource)
    api.delete(old)
    new = api.create(resource)
    version = old.resource_version
    for write in (
        lambda: api.patch(old, {"metadata": {"resourceVersion": version, "labels": {"a": "b"}}}),
        lambda: api.patch(
            old, [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}], type="json"
        ),
        lambda: api.client.replace(resource, old.to_dict()),
        lambda: api.delete(old, uid=old.uid),
        lambda: api.delete(old, resource_version=version),
    ):
        with pytest.raises(Conflict):
            write()
    with pytest.raises(Invalid):
        api.patch(old, {"metadata": {"uid": old.uid, "labels": {"a": "b"}}})
    assert api.get(new).resource_version == new.resource_version


def test_what_is_gone_is_not_found(api):
    gone = api.create()
    assert api.delete(gone) is None
    assert api.get(gone) is None
    for write in (
        lambda: api.delete(gone),
        lambda: api.patch(gone, {}),
        lambda: api.patch(gone, {}, subresource="status"),
    ):
        with pytest.raises(NotFound):
            write()


def test_a_finalizer_holds_a_deletion_and_its_removal_answers_with_the_old_version(api):
    held = api.delete(api.create(metadata={"finalizers": ["example.com/a"]}))
    assert (held.deleting, held.generation) == (True, 2)
    with pytest.raises(Invalid):
        api.patch(held, {"metadata": {"finalizers": ["example.com/a", "example.com/b"]}})
    last = api.patch(held, {"metadata": {"finalizers": []}})
    assert (last.resource_version, last.finalizers, last.deleting) == (held.resource_version, (), True)
    assert api.get(held) is None


def test_a_list_is_by_name_within_the_namespace_and_the_selector(api):
    for name, tier in (("c", "db"), ("a", "db"), ("b", "web")):
        api.create(metadata={"name": name, "labels": {"tier": tier}})
    assert [obj.name for obj in api.client.list(GADGETS, api.namespace, "tier notin (web)")] == ["a", "c"]
    assert api.client.list(GADGETS, "elsewhere") == []


def test_string_data_becomes_data(api):
    secret = api.create(SECRETS, stringData={"password": "pé"}).to_dict()
    assert (secret["data"], "stringData" in secret) == ({"password": "cMOp"}, False)


def test_a_pods_image_may_change_and_its_command_may_not(api):
    pod = api.create(PODS, spec=POD_SPEC)
    assert pod.to_dict()["status"]["phase"] == "Pending"
    patched = api.patch(pod, {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}, type="strategic")
    assert patched.to_dict()["spec"]["containers"][0]["image"] == "app:2"
    with pytest.raises(Invalid):
        api.patch(pod, {"spec": {"containers": [{"name": "app", "command": ["x"]}]}}, type="strategic")


@needs_kubernetes("1.33", "A pod's generation")
def test_a_new_image_moves_a_pods_generation(api):
    image = {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}
    assert api.patch(api.create(PODS, spec=POD_SPEC), image, type="strategic").generation == 2


def test_only_a_pod_on_a_node_is_deleted_gracefully(api):
    unscheduled = api.create(PODS, spec=POD_SPEC)
    api.delete(unscheduled)
    assert api.get(unscheduled) is None
    running = api.create(PODS, spec={**POD_SPEC, "nodeName": "nowhere"})
    assert api.delete(running).deleting
    assert api.get(running).deleting
    api.delete(running, grace_seconds=0)
    assert api.get(running) is None


def test_a_stateful_sets_claim_templates_are_frozen(api):
    labels = {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": POD_SPEC}
    made = api.create(
        STATEFUL_SETS, spec={"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    )
    assert api.patch(made, {"spec": {"minReadySeconds": 1}}).generation == 2
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    with pytest.raises(Invalid):
        api.patch(made, {"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}})
