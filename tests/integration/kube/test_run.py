"""`kubestage run` as a process. It runs the DatadogSLO controller, against the stand-in for Datadog."""

import json
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS, LEASES
from controller.runtime.manifests.crd import OURS_ANNOTATION
from controller.sandbox.datadog.server import DatadogServer
from controller.slo import Settings, controllers
from tests.support.runtime.sandbox_widgets import fetch, metric
from tests.support.sandbox.operators import KUBESTAGE
from tests.support.sandbox.polling import eventually

SLOS = controllers(Settings())[0].resource
EXAMPLE = yaml.safe_load((Path(__file__).parents[3] / "examples/datadogslo/metric.yaml").read_text())
BEGUN = "controller begins"


@pytest.fixture
def datadog():
    with DatadogServer() as server:
        yield server


@pytest.fixture
def run(operator_process, datadog):
    def start(*flags, controllers=("--controllers=slo",), **options):
        return operator_process(*controllers, *flags, env=datadog.environment, **options)

    return start


@pytest.fixture
def add_slo(client, namespace):
    """Creates a DatadogSLO, and returns a function that says whether it is in sync."""
    names = []

    def add(name):
        names.append(name)
        client.create(SLOS, {**EXAMPLE, "metadata": {"namespace": namespace, "name": name}})
        return lambda: client.get(SLOS, namespace, name).to_dict().get("status", {}).get("syncStatus") == "OK"

    yield add
    for name in names:
        client.patch(SLOS, namespace, name, {"metadata": {"finalizers": None}})


def says(process, phrase):
    eventually(lambda: phrase in process.log(), what=f"the log says {phrase!r}")


def assert_refused(process, *phrases):
    assert process.wait() == 1
    assert len(process.log().splitlines()) <= 2
    for phrase in phrases:
        assert phrase in process.log()


def test_it_serves_probes_and_metrics_logs_json_and_stops_cleanly(run, add_slo, client, namespace):
    addresses = ("--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0")
    process = run("-log-format", "json", "-workers=2", *addresses)
    eventually(add_slo("a"))
    port = int(re.search(r"on port (\d+)", process.log())[1])
    assert fetch(port, "/healthz") == fetch(port, "/readyz") == (200, "ok")
    assert metric(port, "controller_runtime_max_concurrent_reconciles") == 2
    assert process.terminate() == 0
    lines = [json.loads(line) for line in process.log().splitlines()]
    of_syncs = [line for line in lines if "sync" in line]
    assert {(line["controller"], line["key"], "stage" in line) for line in of_syncs} == {
        ("slo", f"{namespace}/a", True)
    }
    assert {line["level"] for line in lines} == {"info"}
    assert client.get(LEASES, namespace, "kubestage").to_dict()["spec"]["holderIdentity"] == ""


def test_a_standby_takes_over_after_a_stop_and_after_a_kill(run, add_slo, datadog, record_property):
    """Records the failover times on default settings. Unit tests check their bounds on a fake clock."""
    leader = run()
    says(leader, BEGUN)
    for ending in ("SIGTERM", "SIGKILL"):
        standby = run()
        says(standby, "Standing by")
        ended = time.monotonic()
        leader.signal(getattr(signal, ending))
        says(standby, BEGUN)
        record_property(f"seconds to take over after {ending}", round(time.monotonic() - ended, 1))
        eventually(add_slo(ending.lower()))
        leader = standby
    assert len(datadog.slos()) == 2


def test_a_leader_paused_past_its_term_writes_nothing_and_exits(run, add_slo, datadog):
    paused = run("--leader-election-lease-duration=6s")
    says(paused, BEGUN)
    paused.signal(signal.SIGSTOP)
    in_sync = add_slo("a")
    successor = run()
    says(successor, "Leading")
    paused.signal(signal.SIGCONT)
    assert paused.wait() == 1
    assert "was not renewed within 4 s" in paused.log()
    eventually(in_sync)
    assert {request.resource for request in paused.requests() if request.writes} == {"leases"}
    assert len(datadog.calls("POST")) == 1


def test_a_second_signal_does_not_wait_for_a_running_sync(operator_process, add_slo, datadog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        process = operator_process("--controllers=slo", env=datadog.environment | {"DD_DD_URL": address})
        add_slo("a")
        with silent.accept()[0]:
            process.signal(signal.SIGINT)
            says(process, "Stopping")
            process.signal(signal.SIGINT)
            assert process.wait() == 128 + signal.SIGINT


def test_a_crd_that_is_not_ours_needs_its_controller_named(run, client):
    def annotate(value):
        client.patch(
            CUSTOM_RESOURCE_DEFINITIONS,
            "",
            str(SLOS),
            {"metadata": {"annotations": {OURS_ANNOTATION: value}}},
        )

    annotate(None)
    try:
        unnamed, named = run("--no-leader-elect", controllers=()), run()
        says(unnamed, f"The slo controller waits: the CRD {SLOS} is not kubestage's")
        says(unnamed, f"The ndb {BEGUN}")
        says(named, f"The slo {BEGUN}")
        assert f"The slo {BEGUN}" not in unnamed.log()
    finally:
        annotate("true")
    says(unnamed, f"The slo {BEGUN}")


def test_the_journal_records_syncs_and_belongs_to_one_process(run, add_slo, namespace, tmp_path):
    journal = tmp_path / "syncs.journal"
    process = run(f"--journal={journal}", "--journal-size=4")
    eventually(add_slo("a"))
    assert_refused(run(f"--journal={journal}"), "another process is writing the journal")
    assert process.terminate() == 0
    replay = subprocess.run([KUBESTAGE, "replay", journal], capture_output=True, text=True, check=True)
    assert f"{namespace}/a" in replay.stdout


def test_mistakes_end_it_with_a_cause_and_a_remedy(run, sandbox, namespace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        port_in_use = run(f"--metrics-bind-address={address}")
        no_rights = run(kubeconfig=sandbox.kubeconfig_for("nobody", admin=False))
        no_namespace = run("--leader-election-namespace=absent")
        assert_refused(port_in_use, address, "in use", "--metrics-bind-address")
    assert_refused(no_rights, 'cannot list resource "datadogslos"', namespace, "--watch-namespace")
    assert_refused(no_namespace, "absent/kubestage", "not found", "--leader-election-namespace")
