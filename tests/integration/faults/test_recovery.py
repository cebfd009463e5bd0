"""The real process, with all three controllers at work, recovers by itself from each fault.

Two faults take minutes of mere waiting. They begin before the first test, each with a process and a namespace of
its own, and are checked after the others. So the order here saves time, although any test can run alone.
"""

import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from controller.collaset.api import names
from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS
from controller.sandbox import users
from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import DATADOG_SLOS
from kubestage.cli.registry import all_crds
from tests.support.collaset import manifests as m
from tests.support.sandbox.all_resources import CONVERGE_TIMEOUT, RESTART_ORDER
from tests.support.sandbox.operator_under_faults import fault_harness
from tests.support.sandbox.polling import eventually

pytestmark = pytest.mark.usefixtures("cut_off", "stalled")

OUTAGE_SECONDS = 120
KILLS = 4
# There are about twenty watches and a dozen keys, and each may warn of a few different causes.
MAX_WARNINGS = 200


class Outage(NamedTuple):
    seconds: float
    liveness: int
    failed_requests: float
    warnings: list[str]


@pytest.fixture(scope="module")
def harnesses(sandbox, tmp_path_factory):
    directory = tmp_path_factory.mktemp("operators")
    with (
        sandbox.ndb.sharing_mysql(),
        fault_harness(sandbox, "cut-off", directory) as first,
        fault_harness(sandbox, "stalled", directory) as second,
        fault_harness(sandbox, "faults", directory) as third,
    ):
        for harness in (first, second, third):
            harness.start()
            harness.resources.populate()
        for harness in (first, second, third):
            harness.resources.settle()
            harness.mark()
        yield first, second, third


@pytest.fixture(scope="module")
def cut_off(harnesses):
    """A harness cut off from the API server. Its `outage` is a future of the state just before that ends."""
    harness, abandoned = harnesses[0], threading.Event()

    def end_in_time():
        abandoned.wait(OUTAGE_SECONDS)
        failed = harness.metric("rest_client_requests_total", code="<error>")
        seen = Outage(time.monotonic() - began, harness.probe("/healthz"), failed, harness.log("warning"))
        harness.proxy.resume()
        return seen

    began = time.monotonic()
    harness.proxy.refuse()
    harness.resources.change_everything()
    with ThreadPoolExecutor(1) as pool:
        harness.outage = pool.submit(end_in_time)
        yield harness
        abandoned.set()


@pytest.fixture(scope="module")
def stalled(harnesses):
    harness = harnesses[1]
    harness.proxy.stall(new_too=False)
    harness.resources.change_everything()
    return harness


@pytest.fixture
def harness(harnesses):
    harness = harnesses[2]
    if not harness.operator.alive:
        harness.start()
    harness.resources.settle()
    harness.mark()
    yield harness
    print(harness.operator.log()[-8000:])  # pytest shows it if the test failed.


def assert_recovers(harness, rolls=(RESTART_ORDER,)):
    """Assert that one `change_everything` converges, with only the restarts that the change needs."""
    harness.resources.settle()
    harness.assert_healthy()
    assert harness.daemons_started() in rolls
    assert harness.pods_restarted() == [1, 1, 1]
    assert len(harness.log("warning")) <= MAX_WARNINGS, harness.log("warning")


def kill_at_random(harness, controller, done, before_each=lambda: None):
    """Kill the operator repeatedly, just after its first, second or third write. Then let it finish."""
    rng = random.Random(controller)
    for _ in range(KILLS):
        harness.kill()
        before_each()
        fatal = harness.writes() + rng.randint(1, 3)
        harness.start(f"--controllers={controller}")
        wait_for_write(harness, fatal, done)
        time.sleep(rng.uniform(0, 0.02))
    harness.start(f"--controllers={controller}")
    try:
        harness.resources.settle()
    finally:
        harness.kill()


def wait_for_write(harness, number, done):
    """Wait for the given write. This polls faster than `eventually`, which would miss it by many writes."""

    def reached():
        for _ in range(500):
            if harness.writes() >= number:
                return True
            time.sleep(0.002)
        return done()

    eventually(reached, CONVERGE_TIMEOUT)


def test_rights_withdrawn_and_given_back(harness, sandbox):
    user = users.username("tenant", admin=False)
    grant = ("create", "clusterrolebinding", "tenant", "--clusterrole=cluster-admin", f"--user={user}")

    def allowed():
        return sandbox.kubectl("auth", "can-i", "list", "pods", f"--as={user}", check=False).startswith("yes")

    sandbox.kubectl(*grant)
    eventually(allowed)
    harness.start(kubeconfig=sandbox.kubeconfig_for("tenant", admin=False, server=harness.proxy.url))
    harness.wait_until_ready()
    harness.mark()
    sandbox.kubectl("delete", "clusterrolebinding", "tenant")
    try:
        eventually(lambda: not allowed())
        harness.resources.change_everything()  # The open watches still deliver, so the writes are refused.
        eventually(lambda: any("cannot patch" in line for line in harness.log("warning")))
        harness.proxy.cut()
        eventually(lambda: any("cannot watch resource" in line for line in harness.log("warning")))
        assert harness.probe("/healthz") == 200
    finally:
        sandbox.kubectl(*grant)
    assert_recovers(harness)
    assert harness.metric("rest_client_requests_total", code="403") < 600


def test_a_crd_deleted_and_installed_again(harness, client):
    resources, name = harness.resources, str(names.POD_DECORATIONS)
    harness.start()  # The previous process may still be backing off from an earlier test.
    harness.wait_until_ready()
    client.delete(CUSTOM_RESOURCE_DEFINITIONS, "", name)
    try:
        eventually(lambda: client.get(CUSTOM_RESOURCE_DEFINITIONS, "", name) is None)
        eventually(lambda: any(name in line for line in harness.log("warning")), what="told")
        resources.update_set()
        resources.settle()
    finally:
        client.apply(
            CUSTOM_RESOURCE_DEFINITIONS, next(c for c in all_crds() if c["metadata"]["name"] == name)
        )

    decoration = m.decoration()
    decoration["metadata"]["namespace"] = resources.namespace
    eventually(lambda: client.create(names.POD_DECORATIONS, decoration))
    eventually(lambda: [len(pod.containers) for pod in resources.pods()] == [2, 2, 2], CONVERGE_TIMEOUT)
    client.delete(names.POD_DECORATIONS, resources.namespace, "proxy")
    eventually(lambda: client.list(names.POD_DECORATIONS, resources.namespace) == [], CONVERGE_TIMEOUT)
    eventually(lambda: [len(pod.containers) for pod in resources.pods()] == [1, 1, 1], CONVERGE_TIMEOUT)
    harness.assert_healthy()
    assert len(harness.log("warning")) <= 10, harness.log("warning")


def test_silent_and_garbling_outside_servers_are_named_and_hold_up_nothing_else(harness):
    resources, faults = harness.resources, harness.resources.database.site.management_fault
    faults.update({"db-mgmd-0": "silent", "db-mgmd-1": "garbage"})
    harness.datadog.stage(Fault(stall=True))
    harness.datadog.stage(Fault(garbage=b"\x00\xffSSH-2.0\r\n", times=math.inf))
    try:
        resources.change_everything()
        eventually(resources.sets_converged, CONVERGE_TIMEOUT)
        eventually(
            lambda: "management server db-mgmd-" in str(resources.database.get()["status"]), CONVERGE_TIMEOUT
        )
        eventually(
            lambda: "lost or broken" in str([s.to_dict() for s in slos_of(resources)]), CONVERGE_TIMEOUT
        )
        assert not [name for name in harness.daemons_started() if name.startswith("ndbmtd")]
    finally:
        faults.clear()
        with harness.datadog.model() as model:
            model.recover()
        harness.datadog.release()
    # Whichever management server answers first stands in for the other.
    assert_recovers(harness, rolls=(RESTART_ORDER, ["mgmd-0", "mgmd-1", *RESTART_ORDER[2:]]))
    assert len(harness.datadog.calls()) < 200


def slos_of(resources):
    return resources.client.list(DATADOG_SLOS, resources.namespace)


def test_kills_during_a_roll_restart_each_daemon_once(harness):
    harness.kill()
    harness.resources.roll_cluster()
    kill_at_random(harness, "ndb", harness.resources.clusters_converged)
    assert harness.daemons_started() == RESTART_ORDER


def test_kills_during_an_update_restart_each_pod_once_and_in_place(harness):
    harness.kill()
    harness.resources.update_set()
    kill_at_random(harness, "collaset", harness.resources.sets_converged)
    assert harness.pods_restarted() == [1, 1, 1]


def test_kills_during_creates_leave_one_slo_for_each_resource(harness):
    kill_at_random(harness, "slo", harness.resources.slos_converged, before_each=harness.resources.add_slo)
    assert len(harness.datadog.slos()) == len(slos_of(harness.resources)) > KILLS


def test_connections_that_go_silent_are_given_up(stalled):
    assert_recovers(stalled)
    failed = [line for line in stalled.log("warning") if "cannot watch" in line]
    # An earlier test deletes this CRD from the same server, which every operator rightly reports.
    assert all(str(names.POD_DECORATIONS) in line and "404" in line for line in failed), failed


def test_the_api_server_restarted_in_mid_change_with_etcd_compacted(harness, sandbox):
    harness.start(kubeconfig=sandbox.kubeconfig_for("direct"))
    harness.wait_until_ready()
    harness.resources.change_everything()
    eventually(harness.daemons_started, CONVERGE_TIMEOUT)
    sandbox.control_plane.stop_api_server()
    try:
        sandbox.control_plane.compact()
    finally:
        sandbox.control_plane.start_api_server()
    assert_recovers(harness)


def test_the_api_server_away_for_two_minutes(cut_off):
    outage = cut_off.outage.result()
    watches = len(
        {(watch.resource, watch.query.get("labelSelector")) for watch in cut_off.proxy.seen("watch")}
    )
    assert outage.liveness == 200
    # Each watch tries at most eight times in the first minute, then twice a minute, with up to three dials.
    assert watches < outage.failed_requests <= watches * 3 * (8 + 2 * outage.seconds / 60)
    assert 0 < len(outage.warnings) <= 4 * watches, outage.warnings
    assert_recovers(cut_off)
