"""The real process, with all three controllers at work, recovers by itself from each fault.

Two faults take minutes of mere waiting. They begin before the first test, each with a process and a namespace of
its own, and are judged after the others. So the order here saves time, although any test can run alone.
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
from tests.support.sandbox.all_resources import ONE_ROLL, PATIENCE
from tests.support.sandbox.operator_under_faults import rigged
from tests.support.sandbox.polling import eventually

pytestmark = pytest.mark.usefixtures("cut_off", "stalled")

OUTAGE_SECONDS = 120
KILLS = 4
# About twenty watches and a dozen keys, each of which may tell of a few causes in turn.
MOST_WARNINGS = 200


class Outage(NamedTuple):
    seconds: float
    liveness: int
    failed_requests: float
    warnings: list[str]


@pytest.fixture(scope="module")
def rigs(sandbox, tmp_path_factory):
    directory = tmp_path_factory.mktemp("operators")
    with (
        sandbox.ndb.sharing_mysql(),
        rigged(sandbox, "cut-off", directory) as first,
        rigged(sandbox, "stalled", directory) as second,
        rigged(sandbox, "faults", directory) as third,
    ):
        for rig in (first, second, third):
            rig.start()
            rig.estate.populate()
        for rig in (first, second, third):
            rig.estate.settle()
            rig.mark()
        yield first, second, third


@pytest.fixture(scope="module")
def cut_off(rigs):
    """`rig.outage` is a future of how things stood just before the outage ended."""
    rig, abandoned = rigs[0], threading.Event()

    def end_in_time():
        abandoned.wait(OUTAGE_SECONDS)
        failed = rig.metric("rest_client_requests_total", code="<error>")
        seen = Outage(time.monotonic() - began, rig.probe("/healthz"), failed, rig.log("warning"))
        rig.proxy.resume()
        return seen

    began = time.monotonic()
    rig.proxy.refuse()
    rig.estate.change_everything()
    with ThreadPoolExecutor(1) as pool:
        rig.outage = pool.submit(end_in_time)
        yield rig
        abandoned.set()


@pytest.fixture(scope="module")
def stalled(rigs):
    rig = rigs[1]
    rig.proxy.stall(new_too=False)
    rig.estate.change_everything()
    return rig


@pytest.fixture
def rig(rigs):
    rig = rigs[2]
    if not rig.operator.alive:
        rig.start()
    rig.estate.settle()
    rig.mark()
    yield rig
    print(rig.operator.log()[-8000:])  # pytest shows it if the test failed.


def assert_recovers(rig, rolls=(ONE_ROLL,)):
    """From one `change_everything`, with no restart that the change itself does not need."""
    rig.estate.settle()
    rig.assert_well()
    assert rig.daemons_started() in rolls
    assert rig.pods_restarted() == [1, 1, 1]
    assert len(rig.log("warning")) <= MOST_WARNINGS, rig.log("warning")


def kill_at_random(rig, controller, done, before_each=lambda: None):
    """Each life ends a few milliseconds after its first, second or third write. The last one finishes the work."""
    chance = random.Random(controller)
    for _ in range(KILLS):
        rig.kill()
        before_each()
        fatal = rig.writes() + chance.randint(1, 3)
        rig.start(f"--controllers={controller}")
        wait_for_write(rig, fatal, done)
        time.sleep(chance.uniform(0, 0.02))
    rig.start(f"--controllers={controller}")
    try:
        rig.estate.settle()
    finally:
        rig.kill()


def wait_for_write(rig, number, done):
    """Looks far more often than `eventually`, or the process would be many writes further on."""

    def reached():
        for _ in range(500):
            if rig.writes() >= number:
                return True
            time.sleep(0.002)
        return done()

    eventually(reached, PATIENCE)


def test_rights_withdrawn_and_given_back(rig, sandbox):
    user = users.username("tenant", admin=False)
    grant = ("create", "clusterrolebinding", "tenant", "--clusterrole=cluster-admin", f"--user={user}")

    def allowed():
        return sandbox.kubectl("auth", "can-i", "list", "pods", f"--as={user}", check=False).startswith("yes")

    sandbox.kubectl(*grant)
    eventually(allowed)
    rig.start(kubeconfig=sandbox.kubeconfig_for("tenant", admin=False, server=rig.proxy.url))
    rig.wait_until_ready()
    rig.mark()
    sandbox.kubectl("delete", "clusterrolebinding", "tenant")
    try:
        eventually(lambda: not allowed())
        rig.estate.change_everything()  # The open watches still deliver, so the writes are refused.
        eventually(lambda: any("cannot patch" in line for line in rig.log("warning")))
        rig.proxy.cut()
        eventually(lambda: any("cannot watch resource" in line for line in rig.log("warning")))
        assert rig.probe("/healthz") == 200
    finally:
        sandbox.kubectl(*grant)
    assert_recovers(rig)
    assert rig.metric("rest_client_requests_total", code="403") < 600


def test_a_crd_deleted_and_installed_again(rig, client):
    estate, name = rig.estate, str(names.POD_DECORATIONS)
    rig.start()  # The last one may still be backing off from an earlier test.
    rig.wait_until_ready()
    client.delete(CUSTOM_RESOURCE_DEFINITIONS, "", name)
    try:
        eventually(lambda: client.get(CUSTOM_RESOURCE_DEFINITIONS, "", name) is None)
        eventually(lambda: any(name in line for line in rig.log("warning")), what="told")
        estate.update_set()
        estate.settle()
    finally:
        client.apply(
            CUSTOM_RESOURCE_DEFINITIONS, next(c for c in all_crds() if c["metadata"]["name"] == name)
        )

    decoration = m.decoration()
    decoration["metadata"]["namespace"] = estate.namespace
    eventually(lambda: client.create(names.POD_DECORATIONS, decoration))
    eventually(lambda: [len(pod.containers) for pod in estate.pods()] == [2, 2, 2], PATIENCE)
    client.delete(names.POD_DECORATIONS, estate.namespace, "proxy")
    eventually(lambda: client.list(names.POD_DECORATIONS, estate.namespace) == [], PATIENCE)
    eventually(lambda: [len(pod.containers) for pod in estate.pods()] == [1, 1, 1], PATIENCE)
    rig.assert_well()
    assert len(rig.log("warning")) <= 10, rig.log("warning")


def test_silent_and_garbling_outside_servers_are_named_and_hold_up_nothing_else(rig):
    estate, sickness = rig.estate, rig.estate.database.site.management_fault
    sickness.update({"db-mgmd-0": "silent", "db-mgmd-1": "garbage"})
    rig.datadog.stage(Fault(stall=True))
    rig.datadog.stage(Fault(garbage=b"\x00\xffSSH-2.0\r\n", times=math.inf))
    try:
        estate.change_everything()
        eventually(estate.sets_follow, PATIENCE)
        eventually(lambda: "management server db-mgmd-" in str(estate.database.get()["status"]), PATIENCE)
        eventually(lambda: "lost or broken" in str([s.to_dict() for s in slos_of(estate)]), PATIENCE)
        assert not [name for name in rig.daemons_started() if name.startswith("ndbmtd")]
    finally:
        sickness.clear()
        with rig.datadog.model() as model:
            model.recover()
        rig.datadog.release()
    # Whichever management server answers first stands in for the other.
    assert_recovers(rig, rolls=(ONE_ROLL, ["mgmd-0", "mgmd-1", *ONE_ROLL[2:]]))
    assert len(rig.datadog.calls()) < 200


def slos_of(estate):
    return estate.client.list(DATADOG_SLOS, estate.namespace)


def test_kills_during_a_roll_restart_each_daemon_once(rig):
    rig.kill()
    rig.estate.roll_cluster()
    kill_at_random(rig, "ndb", rig.estate.clusters_follow)
    assert rig.daemons_started() == ONE_ROLL


def test_kills_during_an_update_restart_each_pod_once_and_in_place(rig):
    rig.kill()
    rig.estate.update_set()
    kill_at_random(rig, "collaset", rig.estate.sets_follow)
    assert rig.pods_restarted() == [1, 1, 1]


def test_kills_during_creates_leave_one_slo_for_each_resource(rig):
    kill_at_random(rig, "slo", rig.estate.slos_follow, before_each=rig.estate.add_slo)
    assert len(rig.datadog.slos()) == len(slos_of(rig.estate)) > KILLS


def test_connections_that_go_silent_are_given_up(stalled):
    assert_recovers(stalled)
    assert any("no answer in time" in line for line in stalled.log("warning"))


def test_the_api_server_restarted_in_mid_change_with_etcd_compacted(rig, sandbox):
    rig.start(kubeconfig=sandbox.kubeconfig_for("direct"))
    rig.wait_until_ready()
    rig.estate.change_everything()
    eventually(rig.daemons_started, PATIENCE)
    sandbox.control_plane.stop_api_server()
    try:
        sandbox.control_plane.compact()
    finally:
        sandbox.control_plane.start_api_server()
    assert_recovers(rig)


def test_the_api_server_away_for_two_minutes(cut_off):
    outage = cut_off.outage.result()
    watches = len({(each.resource, each.query.get("labelSelector")) for each in cut_off.proxy.seen("watch")})
    assert outage.liveness == 200
    # For each watch: at most eight tries in the first minute and two in each later one, of up to three dials.
    assert watches < outage.failed_requests <= watches * 3 * (8 + 2 * outage.seconds / 60)
    assert 0 < len(outage.warnings) <= 4 * watches, outage.warnings
    assert_recovers(cut_off)
