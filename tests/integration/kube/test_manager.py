"""The manager in this process, with small controllers, on the real API server."""

import re
import threading
from pathlib import Path

import pytest

from controller import ndb
from controller.kube.resources import CONFIG_MAPS, EVENTS, LEASES, SECRETS, SERVICE_ACCOUNTS
from controller.ndb.stages import database_metrics
from controller.runtime import Continue, Controller, Election, Retry, Stop, Terminal, references
from controller.runtime.errors import NotLeading
from informers import Selector, Tuning
from tests.support.runtime.sandbox_widgets import fetch, install, metric, samples, widgets_of
from tests.support.sandbox.operators import OperatorThread
from tests.support.sandbox.polling import consistently, eventually

ANYWHERE = "127.0.0.1:0"
SERVED = {"metrics_address": ANYWHERE, "probe_address": ANYWHERE}


def on_maps(*stages, name="maps", **fields):
    selector = Selector.of("synced=yes")
    return Controller(
        name=name, resource=CONFIG_MAPS, stages=stages, selector=selector, synced_condition=False, **fields
    )


def mark(ctx):
    ctx.patch(ctx.object, {"data": {"marked": "yes"}})
    return Continue()


def port_of(running):
    return running.manager.endpoints["probes"].port


@pytest.fixture
def launch(request, sandbox, namespace):
    """Like `operator`, but does not wait for the controllers to begin."""

    def start(controllers, **options):
        running = OperatorThread(sandbox, namespace, namespace, controllers, {}, None, options)
        request.addfinalizer(running.stop)
        return running

    return start


@pytest.fixture
def add_map(client, namespace):
    def add(name):
        client.create(
            CONFIG_MAPS, {"metadata": {"namespace": namespace, "name": name, "labels": {"synced": "yes"}}}
        )

    return add


@pytest.fixture
def marked(client, namespace):
    return lambda name: "data" in client.get(CONFIG_MAPS, namespace, name).to_dict()


@pytest.fixture
def holder(client, namespace):
    return lambda: client.get(LEASES, namespace, "lock").to_dict()["spec"].get("holderIdentity")


@pytest.fixture
def slow_stage():
    """A stage that waits for `proceed`, then writes; `errors` has what the write raised."""

    def stage(ctx):
        stage.entered.set()
        stage.proceed.wait()
        try:
            return mark(ctx)
        except Exception as error:
            stage.errors.append(error)
            raise

    stage.entered, stage.proceed, stage.errors = threading.Event(), threading.Event(), []
    yield stage
    stage.proceed.set()


def test_a_controller_without_its_crd_waits_and_holds_up_nothing(launch, client, namespace, add_map, marked):
    widgets = widgets_of(namespace)
    running = launch(
        [Controller(name="widgets", resource=widgets, stages=[lambda ctx: Continue()]), on_maps(mark)],
        **SERVED,
    )
    port = port_of(running)
    add_map("a")
    eventually(lambda: marked("a"))
    status, checks = fetch(port, "/readyz?verbose")
    assert (status, metric(port, "kubestage_controller_waiting", controller="widgets")) == (200, 1)
    assert f"[+]caches-widgets ok: the CRD {widgets} is not installed" in checks

    install(client, widgets)
    running.manager.wait_until_running()
    assert metric(port, "kubestage_controller_waiting") is None


def test_metrics_tell_each_outcome_and_cover_what_alerts_and_docs_name(operator, client, namespace):
    def decide(ctx):
        if ctx.name == "buggy":
            raise KeyError("oops")
        return {"good": Continue(), "slow": Stop("Later"), "bad": Terminal("No"), "ill": Retry("Down")}[
            ctx.name
        ]

    widgets = widgets_of(namespace)
    install(client, widgets)
    controller = Controller(name="widgets", resource=widgets, stages=[decide])
    running = operator([controller], workers=3, election=Election(namespace, "lock"), **SERVED)
    port = port_of(running)
    for name in ("good", "slow", "bad", "ill", "buggy"):
        eventually(
            lambda name=name: client.create(widgets, {"metadata": {"namespace": namespace, "name": name}})
        )

    def in_sync():
        return {s.labels["name"]: s.value for s in samples(port) if s.name == "kubestage_resource_in_sync"}

    eventually(lambda: in_sync() == {"good": 1, "slow": 0, "bad": 0, "ill": 0, "buggy": 0})
    for outcome in ("continue", "stop", "terminal", "retry"):
        assert metric(port, "kubestage_stage_runs_total", stage="decide", outcome=outcome) >= 1
    for name in ("reconcile_errors", "terminal_reconcile_errors", "reconcile_panics"):
        assert metric(port, f"controller_runtime_{name}_total", controller="widgets") >= 1
    assert metric(port, "controller_runtime_reconcile_timeouts_total") == 0
    assert metric(port, "controller_runtime_reconcile_total", result="success") >= 2
    assert metric(port, "controller_runtime_max_concurrent_reconciles") == 3
    assert metric(port, "workqueue_adds_total", name="widgets", controller="widgets") >= 5
    assert metric(port, "workqueue_depth", priority="-100") == 0
    assert metric(port, "rest_client_requests_total", code="200", method="PATCH") >= 5
    assert metric(port, "leader_election_master_status", name="lock") == 1

    root = Path(__file__).parents[3]
    texts = "".join(
        (root / page).read_text() for page in ("docs/on-call.md", "deploy/chart/templates/monitoring.yaml")
    )
    named = set(
        re.findall(r"\b(?:kubestage|workqueue|controller_runtime|rest_client|leader_election)_[a-z_]+", texts)
    )
    assert len(named) > 20
    served = set(re.findall(r"# TYPE (\S+)", fetch(port, "/metrics")[1]))
    of_databases = {gauge.name for part in ndb.controllers(ndb.Settings()) for gauge in part.gauges}
    of_databases |= {f"kubestage_ndb_{name}" for name in database_metrics.HELP}
    assert named - served - of_databases == set()

    client.delete(widgets, namespace, "ill")
    eventually(lambda: "ill" not in in_sync())


def test_events_reach_the_server_as_a_series(operator, client, namespace, add_map):
    def announce(ctx):
        for _ in range(5):
            ctx.event("Create Thing", "é" * 2000, warning=True)
        return Continue()

    running = operator([on_maps(announce)])
    add_map("a")
    eventually(lambda: client.list(EVENTS, namespace))
    running.stop()
    (event,) = (event.to_dict() for event in client.list(EVENTS, namespace))
    assert (event["type"], event["reason"], event["series"]["count"]) == ("Warning", "Create Thing", 5)
    assert event["regarding"]["uid"] == client.get(CONFIG_MAPS, namespace, "a").uid


def test_of_a_users_secret_only_its_identity_is_cached(operator, client, namespace, add_map):
    def names(obj):
        return ["login"]

    seen = []
    metadata = {"namespace": namespace, "name": "login", "annotations": {"copy": "hunter2"}}
    client.create(SECRETS, {"metadata": metadata, "stringData": {"password": "hunter2"}})
    controller = on_maps(
        lambda ctx: seen.append(ctx.secret("login", "password")) or Continue(),
        watches=[references(SECRETS, names)],
    )
    running = operator([controller])
    add_map("a")
    eventually(lambda: seen)
    client.patch(SECRETS, namespace, "login", {"stringData": {"password": "changed"}})
    eventually(lambda: seen[-1] != seen[0])
    (informer,) = (
        informer for informer in running.manager.factory.informers if informer.scope.resource == SECRETS
    )
    (cached,) = informer.store.all()
    assert (cached.body, dict(cached.annotations)) == (b"{}", {})


def test_stopping_lets_a_sync_finish_and_only_then_releases_the_lease(
    operator, namespace, add_map, marked, holder, slow_stage
):
    running = operator([on_maps(slow_stage)], election=Election(namespace, "lock", identity="me"), **SERVED)
    add_map("a")
    eventually(slow_stage.entered.is_set)
    stopping = threading.Thread(target=running.manager.stop, args=(300,))
    stopping.start()
    eventually(lambda: "[-]shutdown" in fetch(port_of(running), "/readyz")[1])
    add_map("late")
    consistently(lambda: holder() == "me", 0.3)
    slow_stage.proceed.set()
    stopping.join()
    assert (marked("a"), marked("late"), holder()) == (True, False, "")


def test_a_stuck_sync_fails_liveness_keeps_the_lease_from_release_and_writes_nothing(
    operator, namespace, add_map, marked, holder, slow_stage
):
    election = Election(namespace, "lock", identity="me")
    running = operator([on_maps(slow_stage)], election=election, sync_deadline=0.2, **SERVED)
    assert fetch(port_of(running), "/healthz") == (200, "ok")
    add_map("a")
    eventually(lambda: f"[-]syncs failed: maps {namespace}/a" in fetch(port_of(running), "/healthz")[1])
    assert not running.manager.stop(0.1)
    slow_stage.proceed.set()
    eventually(lambda: slow_stage.errors)
    assert (marked("a"), holder()) == (False, "me")


def test_a_lease_taken_in_the_middle_of_a_sync_stops_its_write(
    operator, client, namespace, add_map, marked, slow_stage
):
    running = operator([on_maps(slow_stage)], election=Election(namespace, "lock", 60, 40, 0.1), **SERVED)
    add_map("a")
    eventually(slow_stage.entered.is_set)
    client.patch(LEASES, namespace, "lock", {"spec": {"holderIdentity": "usurper"}})
    eventually(lambda: "was taken by usurper" in fetch(port_of(running), "/healthz")[1])
    slow_stage.proceed.set()
    assert isinstance(eventually(lambda: slow_stage.errors)[0], NotLeading)
    assert not marked("a")


def test_a_standby_is_ready_and_asks_only_for_the_lease(operator, launch, namespace, add_map, marked):
    leader = operator([on_maps(lambda ctx: Continue())], election=Election(namespace, "lock"))
    standby = launch([on_maps(mark)], election=Election(namespace, "lock", retry_period=0.1), **SERVED)
    add_map("a")
    eventually(lambda: len(standby.requests()) >= 3)
    assert {(request.verb, request.resource) for request in standby.requests()} == {("get", "leases")}
    assert fetch(port_of(standby), "/readyz") == (200, "ok")
    leader.stop()
    eventually(lambda: marked("a"))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_thread_fails_liveness(operator, add_map):
    def die(ctx):
        raise SystemExit

    running = operator([on_maps(die)], **SERVED)
    add_map("a")
    eventually(lambda: "[-]threads failed: died: maps worker" in fetch(port_of(running), "/healthz")[1])
    assert fetch(port_of(running), "/healthz")[0] == 500


def test_a_silent_server_fails_readiness_but_not_liveness_and_both_recover(operator, proxy, add_map, marked):
    tuning = Tuning(silence=0.7, first_backoff=0.02, longest_backoff=0.05)
    running = operator([on_maps(mark)], kubeconfig=proxy.kubeconfig, tuning=tuning, **SERVED)
    port = port_of(running)
    eventually(lambda: fetch(port, "/readyz") == (200, "ok"))
    proxy.stall()
    eventually(lambda: "[-]caches-maps failed: out of contact" in fetch(port, "/readyz")[1])
    assert fetch(port, "/healthz") == (200, "ok")
    proxy.resume()
    add_map("a")
    eventually(lambda: marked("a") and fetch(port, "/readyz") == (200, "ok"))


def test_a_stopped_manager_leaves_no_thread(operator, namespace):
    controller = Controller(name="accounts", resource=SERVICE_ACCOUNTS, stages=[], synced_condition=False)
    running = operator([controller], election=Election(namespace, "lock"), **SERVED)
    manager = running.manager
    threads = [manager.events.thread, manager.elector.thread, manager.endpoints["probes"].thread]
    threads += [thread for runner in manager.runners for thread in runner.threads]
    threads += [informer.thread for informer in manager.factory.informers]
    running.stop()
    eventually(lambda: not any(thread.is_alive() for thread in threads))
