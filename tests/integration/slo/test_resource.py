"""DatadogSLO as a user meets it, on the real API server."""

import json
import math
import subprocess
from pathlib import Path

import pytest

from controller import slo
from controller.sandbox.datadog.api import API_KEY, APP_KEY, Fault
from controller.slo.datadog.address import api_address
from controller.slo.datadog.client import DatadogClient
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import Datadog
from controller.slo.datadog.transport import HttpTransport
from informers import Invalid
from tests.support.sandbox.operators import KUBESTAGE, clean_environment
from tests.support.sandbox.polling import consistently, eventually
from tests.support.slo.fake_cluster import manifest
from tests.support.slo.sandbox_resource import Resource
from tests.support.slo.wiring import TIME_SLICE, payload, spec_dict

EXAMPLES = Path(__file__).parents[3] / "examples" / "datadogslo"


def test_the_examples_sync_show_in_kubectl_and_are_deleted(
    run_slo, datadog, apply, kubectl, client, namespace
):
    run_slo()
    apply(EXAMPLES)
    names = kubectl("get", "ddslo", "-o", "jsonpath={.items[*].metadata.name}").split()
    ids = [Resource(client, namespace, name).synced() for name in names]
    assert sorted(stored["type"] for stored in datadog.slos()) == ["metric", "monitor", "time_slice"]
    header, *rows = kubectl("get", "ddslo").splitlines()
    assert header.split() == ["NAME", "ID", "SYNC", "STATUS", "AGE"]
    assert [row.split()[1:3] for row in rows] == [[slo_id, "OK"] for slo_id in ids]
    assert kubectl("diff", "-f", EXAMPLES) == ""
    kubectl("delete", "-f", EXAMPLES, "--timeout=90s")
    assert datadog.slos() == []


def test_the_spec_is_never_written_and_at_rest_nothing_happens(run_slo, datadog, resource):
    operator = run_slo()
    created = resource.create()
    resource.synced()
    assert (resource.get().generation, resource.get().to_dict()["spec"]) == (1, created.to_dict()["spec"])
    (event,) = eventually(resource.events)
    told = (event["type"], event["reason"], event["note"])
    assert told == ("Normal", "Create DatadogSLO", f"{resource.namespace}/checkout")
    # A sync would correct this. If it stays wrong, a status write starts no sync.
    consistently(lambda: len(datadog.calls()) == 2, 0.5)
    version = resource.patch("status", status={"syncStatus": "by hand"}).resource_version
    consistently(lambda: resource.get().resource_version == version and len(datadog.calls()) == 2, 1)
    assert not any(request.verb == "update" for request in operator.requests())


def test_edits_in_datadog_are_undone_and_a_deleted_slo_is_made_again(run_slo, datadog, resource):
    run_slo(force_sync_period=2, settle_window=2)
    resource.create()
    first = resource.synced()
    with datadog.model() as model:
        model.edit(first, name="Renamed in the UI")
    eventually(lambda: datadog.slos()[0]["name"] == "Checkout")
    with datadog.model() as model:
        model.remove(first)
    eventually(lambda: resource.status["id"] != first)
    assert [stored["id"] for stored in datadog.slos()] == [resource.synced()]


def test_a_resource_that_upstream_synced_keeps_its_id(run_slo, datadog, resource):
    tags = ["env:prod", "generated:kubernetes"]
    with datadog.model() as model:
        slo_id = model.add(payload() | {"tags": tags})["id"]
    created = resource.create(
        spec_dict(tags=tags, targetThreshold="99900m"), finalizers=["finalizer.slo.datadoghq.com"]
    )
    resource.patch("status", status={"id": slo_id, "syncStatus": "OK", "currentHash": "0" * 32})
    run_slo()
    assert resource.synced() == slo_id
    assert datadog.calls("POST") == []
    assert datadog.slos()[0]["tags"] == [*tags, f"kubestage_uid:{created.uid}"]
    assert resource.get().finalizers == created.finalizers


def test_a_resource_restored_without_its_status_finds_the_slo_that_was_retained(run_slo, datadog, resource):
    run_slo()
    resource.create(annotations={"kubestage.io/deletion-policy": "Retain"})
    slo_id = resource.synced()
    backup = dict(resource.get().annotations)
    resource.delete()
    resource.gone()
    assert [stored["tags"] for stored in datadog.slos()] == [["env:prod", "generated:kubernetes"]]
    uid = resource.create(annotations=backup).uid
    assert (resource.synced(), len(datadog.calls("POST"))) == (slo_id, 1)
    assert f"kubestage_uid:{uid}" in datadog.slos()[0]["tags"]


def test_a_refused_delete_shows_why_until_it_is_forced(run_slo, datadog, resource):
    run_slo()
    resource.create()
    slo_id = resource.synced()
    with datadog.model() as model:
        model.dashboards[slo_id] = "Shop overview"
    resource.delete()
    assert "Shop overview" in resource.stopped("DeleteRefused")
    resource.patch(metadata={"annotations": {"kubestage.io/force-delete": "true"}})
    resource.gone()
    assert datadog.slos() == []


@pytest.mark.parametrize(
    "spec",
    [
        spec_dict(targetThreshold=99.9),
        spec_dict(targetThreshold="99%"),
        spec_dict(timeframe=None),
        spec_dict(tags=["a", "a"]),
        spec_dict(TIME_SLICE, timeSlice=TIME_SLICE["timeSlice"] | {"comparator": "="}),
    ],
)
def test_the_api_server_refuses_what_upstreams_schema_does(resource, spec):
    with pytest.raises(Invalid):
        resource.create(spec)


def test_it_recovers_from_a_datadog_that_is_silent_and_then_talks_garbage(operator, datadog, resource):
    datadog.stage(Fault(stall=True, times=math.inf))
    transport = HttpTransport(api_address(datadog.environment), deadline=1)
    operator(
        slo.controllers(slo.Settings()),
        {Datadog: DatadogClient(transport, KeySource(datadog.environment, None))},
    )
    resource.create()
    assert "did not answer within 1 s" in resource.stopped("NoAnswer")
    with datadog.model() as model:
        model.recover()
        model.stage(Fault(garbage=b"\x00\xffSSH-2.0\r\n", times=math.inf))
    resource.patch(metadata={"labels": {"wake": "up"}})
    eventually(lambda: "lost or broken" in resource.condition("Error")["message"])
    with datadog.model() as model:
        model.recover()
    resource.patch(metadata={"labels": {"wake": "again"}})
    resource.synced()
    assert len(datadog.slos()) == 1


def test_the_real_process_takes_rotated_keys_and_never_shows_one(
    operator_process, datadog, resource, tmp_path
):
    keys = tmp_path / "keys"
    keys.mkdir()
    environment = {"DD_URL": datadog.url, "KUBESTAGE_DATADOG_KEYS_DIR": str(keys)}
    process = operator_process("--controllers=slo", "--log-level=debug", env=environment)
    resource.create()
    assert "DD_API_KEY and DD_APP_KEY" in resource.stopped("NoKeys")
    assert datadog.calls() == []

    (keys / "api-key").write_text(API_KEY)
    (keys / "app-key").write_text(f"{APP_KEY}\n")
    datadog.stage(
        Fault("PUT", status=403, body=f"{API_KEY} and {APP_KEY} are revoked".encode(), times=math.inf)
    )
    resource.patch(metadata={"labels": {"wake": "up"}})
    resource.synced()
    resource.patch(spec={"name": "Second"})
    assert "[key] and [key] are revoked" in resource.stopped("KeysRefused")
    shown = json.dumps([resource.status, resource.events()])

    with datadog.model() as model:
        model.recover()
        model.users = {"rotated-app-key": model.users[APP_KEY]}
    (keys / "app-key").write_text("rotated-app-key")
    resource.patch(spec={"name": "Third"})
    resource.synced()
    assert datadog.slos()[0]["name"] == "Third"
    assert process.terminate() == 0
    assert [key for key in (API_KEY, APP_KEY, "rotated-app-key") if key in shown + process.log()] == []


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"DD_DD_URL": "127.0.0.1:1"}, "DD_DD_URL is not an http:// or https:// URL"),
        ({"DD_APP_KEY": "ENC[app]"}, "secret backends"),
    ],
)
def test_the_real_process_refuses_to_start_with_a_bad_setting(operator_process, datadog, setting, complaint):
    process = operator_process("--controllers=slo", env=datadog.environment | setting)
    assert process.wait() != 0
    assert complaint in process.log() and "Traceback" not in process.log()


def test_the_plan_and_status_commands_need_no_keys(run_slo, datadog, resource, sandbox):
    def kubestage(*arguments, input=None):
        command = [KUBESTAGE, *arguments, "-n", resource.namespace, "--kubeconfig", sandbox.kubeconfig]
        environment = clean_environment() | {"DD_URL": datadog.url}
        done = subprocess.run(
            command, input=input, env=environment, text=True, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    run_slo()
    resource.create()
    slo_id = resource.synced()
    planned = kubestage("plan", "-f", "-", "-o", "json", input=json.dumps(manifest(targetThreshold=99)))
    calls = [
        (step["name"], step["reason"]) for step in json.loads(planned)["steps"] if step["action"] == "call"
    ]
    assert calls == [(f"PUT /api/v1/slo/{slo_id}", "changes thresholds")]
    assert slo_id in kubestage("status", "ddslo/checkout", "-o", "json")
    assert len(datadog.calls()) == 2
