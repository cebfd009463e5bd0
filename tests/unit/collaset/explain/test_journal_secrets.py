"""A journal holds nothing of a pod template that could be a password, and still replays exactly."""

import contextlib
import copy
import json

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.templates import hashing, render
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Journal
from controller.testing import Incident
from informers import Forbidden, Invalid
from tests.support import canaries
from tests.support.canaries import assert_hidden_and_exact, canary
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster
from tests.support.collaset.scenarios import CHANGES
from tests.support.paths import RELEASED

CONTROLLERS = controllers(Settings())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


@contextlib.contextmanager
def recorded(path, objects=(), **options):
    with contextlib.closing(Journal(path, CONTROLLERS, **options)) as journal:
        yield CollaSetCluster(objects=objects, recorder=journal)


def plant_secrets(request, new):
    """Adds secrets to every set and decoration, as if kubectl had applied them so."""
    if request.resource not in (names.COLLA_SETS, names.POD_DECORATIONS) or request.subresource:
        return
    new["spec"] = copy.deepcopy(new["spec"])
    template = new["spec"]["template"]
    for container in template.get("spec", template).get("containers", ()):
        fields = canaries.container_fields()
        own = [variable for variable in container.get("env", ()) if variable not in fields["env"]]
        container |= fields | {"env": own + fields["env"]}
    if request.resource == names.COLLA_SETS:
        for holder in (template, *new["spec"].get("volumeClaimTemplates", ())):
            metadata = holder["metadata"]
            metadata["annotations"] = metadata.get("annotations", {}) | canaries.annotations()
    if request.verb == "create":
        given = new["metadata"].get("annotations", {})
        new["metadata"]["annotations"] = given | canaries.last_applied(new["spec"])


def with_secrets(tag="v1", secrets=""):
    container = m.image(tag, **canaries.container_fields(secrets))
    return m.merged(container, m.template_metadata(annotations=canaries.annotations(secrets)))


@pytest.mark.sweep("name", CHANGES, every=4)
def test_every_change_replays_with_its_secrets_hidden(name, path):
    change = CHANGES[name]
    with recorded(path) as cluster:
        cluster.api.admission.append(plant_secrets)
        for manifest in change.before:
            cluster.apply(manifest)
        cluster.settle()
        change.make(cluster)
        cluster.settle()
    assert "DB_URL" in path.read_text()
    assert_hidden_and_exact(path)


def live_through_a_rollback(cluster):
    """Runs an update and a rollback, and returns the pod's revision after each step."""
    cluster.apply(m.colla_set(1, with_secrets()))
    revisions = []
    for edit in ({}, with_secrets("v2"), with_secrets("v2", "-new"), with_secrets()):
        cluster.change(edit)
        revisions.append(cluster.pod(0).version.revision)
    return revisions


def test_an_update_a_new_password_and_a_rollback_replay_under_the_usual_names(path):
    with recorded(path) as cluster:
        revisions = live_through_a_rollback(cluster)
    assert revisions == live_through_a_rollback(CollaSetCluster())
    assert len(set(revisions)) == 3 and revisions[0] == revisions[3]
    assert_hidden_and_exact(path)


def test_each_file_and_each_run_replays_by_itself(path):
    with recorded(path, max_bytes=600_000) as cluster:
        live_through_a_rollback(cluster)
    with recorded(path, [obj.to_dict() for obj in cluster.api.objects()]) as restarted:
        restarted.change(m.replicas(2))
    files = list(path.parent.iterdir())
    assert len(files) > 1
    for file in files:
        assert_hidden_and_exact(file)


def test_only_digests_that_the_cluster_shows_are_recorded(path):
    with recorded(path) as cluster:
        live_through_a_rollback(cluster)
        hashing.digest({"env": [{"name": "A", "value": canary("alone")}]})
        cluster.change(m.replicas(2))
    records = map(json.loads, path.read_text().splitlines())
    digests = {
        real for record in records if record["record"] == "digests" for real in record["pairs"].values()
    }
    stored = json.dumps([obj.to_dict() for obj in cluster.api.objects()])
    assert len(digests) >= 6 and all(digest in stored for digest in digests)


@pytest.mark.parametrize("spelling", [{}, {"separators": (",", ":")}])
def test_decorations_that_set_variables_and_merge_json_replay(path, spelling):
    def decoration(tag, **spelt):
        merged = {"example.org/login": json.dumps({"more": canary(tag), "password": None}, **spelt)}
        variable = {"name": "API_KEY", "value": canary(tag)}
        template = {
            "metadata": [{"patchPolicy": "MergePatchJson", "annotations": merged}],
            "primaryContainers": [{"targetPolicy": "All", "env": [variable]}],
            "containers": [{"name": "early", "image": "early:v1", "injectPolicy": "BeforePrimaryContainer"}],
            "initContainers": [{"name": "first", "image": "first:v1", **canaries.container_fields(tag)}],
        }
        return m.decoration(template=template)

    with recorded(path) as cluster:
        cluster.apply(m.colla_set(1, with_secrets()))
        for each in (decoration("a"), decoration("a", **spelling), decoration("b&"), decoration("a")):
            cluster.apply(each)
            cluster.settle()
            assert "more" in json.loads(cluster.pod(0).annotations["example.org/login"])
    assert_hidden_and_exact(path)


@pytest.mark.parametrize(
    "error",
    [
        Invalid(
            f'Pod "web-x" is invalid: env[0].name: Invalid value: "KEY={canary("name")}": no "="', code=422
        ),
        Invalid(
            f'Pod "x" is invalid: [a: Invalid value: []string{{"b: c", "{canary("x")}"}}: bad]', code=422
        ),
        Forbidden(f"the webhook denied the request: {canary('argument')} is too weak", code=403),
    ],
)
def test_a_refusal_that_quotes_a_secret_is_hidden_in_status_and_events(path, error):
    with recorded(path) as cluster:
        cluster.refuse_pods("v1", error)
        cluster.apply(m.colla_set(1, with_secrets()))
        cluster.settle()
        assert canaries.MARK in json.dumps(cluster.status())
    with recorded(path, [obj.to_dict() for obj in cluster.api.objects()]) as restarted:
        restarted.refuse_pods("v1", error)
        restarted.settle()
        restarted.change(with_secrets("v2", "-new"))
        assert restarted.available() == 1
    assert_hidden_and_exact(path)


def test_the_correction_of_a_retention_policy_that_0_1_0_stored_replays(path):
    lines = map(json.loads, (RELEASED / "stored-0.1.0.jsonl").read_text().splitlines())
    objects = [line["object"] for line in lines if line["case"] == "half a policy"]
    applied = m.colla_set(2, m.DATA, m.retention(whenDeleted="Retain"), with_secrets())
    with contextlib.closing(Journal(path, CONTROLLERS)) as journal:
        cluster = CollaSetCluster(objects=objects, seed=1, recorder=journal)
        cluster.annotate(*canaries.last_applied(applied).popitem())
        cluster.clock.advance(3600)
        cluster.settle()
    assert "RetentionCorrected" in cluster.reasons()
    assert_hidden_and_exact(path)


UNKNOWN = {
    "envs": [{"name": "PASSWORD", "value": canary("variable")}],
    "arg": [canary("argument")],
    "secret": canary("known elsewhere"),
    "pin": canaries.PIN,
    "resource": {"limits": {"cpu": 0.5}, "note": canary("nested")},
}
PROBE = {"livenessProbe": {"exec": {"comand": [canary("probe")]}}, "lifecycle": {"preStop": canary("hook")}}
SIDECAR = {"name": "agent", "image": "agent", **UNKNOWN}
MISSPELT = {
    "container": m.colla_set(1, m.image("v1", **UNKNOWN)),
    "probe": m.colla_set(1, m.image("v1", livenessProbe=PROBE["livenessProbe"])),
    "hook": m.colla_set(1, m.image("v1", lifecycle=PROBE["lifecycle"])),
    "pod": m.colla_set(1, {"template": {"spec": UNKNOWN}}),
    "template": m.colla_set(1, {"template": UNKNOWN}),
    "metadata": m.colla_set(1, m.template_metadata(**UNKNOWN)),
    "volume": m.colla_set(1, m.volume(emptyDir=UNKNOWN)),
    "claim": m.colla_set(1, m.claims(m.claim(**UNKNOWN))),
    "claim template": m.colla_set(1, m.claims(m.claim() | UNKNOWN)),
    "sidecar": m.decoration(template={"containers": [SIDECAR]}),
    "init container": m.decoration(template={"initContainers": [SIDECAR]}),
    "toleration": m.decoration(template={"tolerations": [UNKNOWN]}),
    "mount": m.decoration(
        template={"primaryContainers": [{"volumeMounts": [{"name": "a", "mountPath": "/a", **UNKNOWN}]}]}
    ),
}


@pytest.mark.parametrize("manifest", MISSPELT.values(), ids=MISSPELT)
def test_whatever_stands_under_an_unknown_field_is_hidden(path, manifest):
    with recorded(path) as cluster:
        for each in (m.colla_set(1, m.DATA), manifest):
            cluster.apply(each)
            cluster.settle()
        cluster.change(m.replicas(2))
    assert "app:v1" in path.read_text()
    assert_hidden_and_exact(path)


def test_what_a_container_last_said_is_hidden(path):
    state = {
        "waiting": {"reason": "RunContainerError", "message": f"cannot run {canary('argument')}: no file"}
    }
    ended = {"terminated": {"exitCode": 1, "message": canary("log")}}
    with recorded(path) as cluster:
        cluster.apply(m.colla_set(1, with_secrets()))
        cluster.settle()
        cluster.actors = []
        status = {
            "containerStatuses": [{"name": "app", "state": state, "lastState": ended}],
            "conditions": [{"type": "Ready", "status": "False"}],
        }
        cluster.patch(PODS, cluster.pod(0).name, {"status": status}, subresource="status")
        cluster.settle(1200)
        assert canaries.MARK in json.dumps(cluster.status())
    assert_hidden_and_exact(path)


def _another_hash(monkeypatch):
    monkeypatch.setattr(hashing, "short_hash", lambda data, usual=hashing.short_hash: usual(data + b"!"))


def _editing_containers(edit):
    def change(monkeypatch):
        def rendered(recipe, usual=render.rendered):
            pod = copy.deepcopy(usual(recipe))
            edit(pod["spec"]["containers"][0])
            return pod

        monkeypatch.setattr(render, "rendered", rendered)

    return change


@pytest.mark.parametrize(
    ("change", "flagged"),
    [
        (_another_hash, f"create {CONTROLLER_REVISIONS.kind}"),
        (_editing_containers(lambda container: container["args"].reverse()), ".args[0] was"),
        (_editing_containers(lambda container: container["env"][0].update(value="x")), ".env[0].value was"),
    ],
)
def test_code_that_treats_hidden_values_differently_is_flagged(path, monkeypatch, change, flagged):
    with recorded(path) as cluster:
        cluster.apply(m.colla_set(1, with_secrets()))
        cluster.settle()
    change(monkeypatch)
    differences = Incident(path, CONTROLLERS).differences()
    assert any(flagged in text for texts in differences.values() for text in texts)


def test_syncs_that_read_only_some_pods_replay_exactly_and_give_the_whole_set_as_a_fixture(path):
    with recorded(path) as cluster:
        cluster.apply(m.colla_set(10, m.rolling(maxUnavailable=1), m.NO_WAITS, m.DATA))
        cluster.settle()
        cluster.edit(m.image("v2"))
        cluster.settle(until=lambda: cluster.tags().count("v2") == 7)
    incident = Incident(path, CONTROLLERS)
    assert incident.differences() == {}

    def pods_read(sync):
        return sum(obj.resource == PODS for obj in sync.inputs)

    short = [
        n
        for n, sync in incident.syncs.items()
        if sync.record.controller == "collaset" and pods_read(sync) < 5
    ]
    rebuilt = incident.cluster_at(short[-1])
    assert 0 < pods_read(incident.syncs[short[-1]]) < 5
    assert {pod.uid for pod in rebuilt.list(PODS)} == set(cluster.uids())
    assert len(rebuilt.list(PERSISTENT_VOLUME_CLAIMS)) == 10
