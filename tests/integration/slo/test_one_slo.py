"""One SLO for each resource, on the real API server, counting the POSTs that arrive."""

import dataclasses
import math
import threading

from controller import slo
from controller.runtime import Continue
from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import FINALIZER
from tests.support.sandbox.polling import eventually
from tests.support.slo.sandbox_resource import Resource


def assert_one_post_and_its_slo(datadog, resource):
    slo_id = resource.synced()
    assert (len(datadog.calls("POST")), [stored["id"] for stored in datadog.slos()]) == (1, [slo_id])


def hide_new_slos(datadog):
    """Hides new SLOs from the list, so that only the intent and the live read prevent a second POST."""
    with datadog.model() as model:
        model.list_lag = math.inf


def test_a_sync_on_a_stale_cache_sends_no_second_post(run_slo, operator, proxy, datadog, resource):
    ids_seen, overtaken = [], threading.Event()

    def wait_to_be_overtaken(ctx):
        ids_seen.append(ctx.known.id)
        overtaken.wait(300)
        return Continue()

    hide_new_slos(datadog)
    resource.create(finalizers=[FINALIZER])
    (controller,) = slo.controllers(slo.Settings())
    slow = dataclasses.replace(controller, stages=[wait_to_be_overtaken, *controller.stages])
    operator([slow], slo.ports(datadog.environment), kubeconfig=proxy.kubeconfig)
    eventually(lambda: ids_seen)
    with proxy.hold_watch("datadogslos"):
        run_slo()
        resource.synced()
        overtaken.set()
        eventually(lambda: len(ids_seen) >= 3, what="two whole syncs on the stale copy")
        assert ids_seen[:3] == ["", "", ""]
    assert_one_post_and_its_slo(datadog, resource)


def test_two_operators_without_a_leader_send_one_post_for_each_resource(run_slo, datadog, client, namespace):
    hide_new_slos(datadog)
    operators = [run_slo(), run_slo()]
    for operator in operators:
        operator.manager.wait_until_running(90)
    resources = [Resource(client, namespace, f"slo-{n}") for n in range(20)]
    for resource in resources:
        resource.create()
    ids = [resource.synced() for resource in resources]
    assert len(datadog.calls("POST")) == 20
    assert sorted(ids) == sorted(stored["id"] for stored in datadog.slos())
    for operator in operators:
        assert any(request.verb == "patch" for request in operator.requests()), "one operator sat idle"


def test_a_kill_between_the_post_and_the_status_write_sends_no_second_post(
    operator_process, datadog, resource
):
    datadog.stage(Fault("POST", stall=True))
    resource.create()
    first = operator_process("--controllers=slo", "--no-leader-elect", env=datadog.environment)
    eventually(datadog.slos, what="created in Datadog")
    first.kill()
    assert "id" not in resource.status
    datadog.stage(Fault("GET", "/api/v1/slo", body=b'{"data": []}', times=2))  # the list lags
    operator_process("--controllers=slo", "--no-leader-elect", env=datadog.environment)
    assert_one_post_and_its_slo(datadog, resource)


def test_a_lost_reply_sends_no_second_post(run_slo, datadog, resource):
    datadog.stage(Fault("POST", lose_reply=True))
    with datadog.model() as model:
        model.list_lag = 1.5
    run_slo()
    resource.create()
    assert_one_post_and_its_slo(datadog, resource)


def test_a_label_edit_during_the_post_repeats_only_the_status_write(run_slo, datadog, resource):
    hide_new_slos(datadog)
    datadog.stage(Fault("POST", stall=True))
    run_slo()
    resource.create()
    eventually(datadog.slos, what="created in Datadog")
    resource.patch(metadata={"labels": {"team": "shop"}})
    datadog.release()
    assert_one_post_and_its_slo(datadog, resource)


def test_a_resource_deleted_during_the_post_leaves_no_slo(run_slo, datadog, resource):
    hide_new_slos(datadog)
    datadog.stage(Fault("POST", stall=True))
    run_slo()
    resource.create()
    eventually(datadog.slos, what="created in Datadog")
    resource.delete()
    datadog.release()
    resource.gone()
    assert (len(datadog.calls("POST")), datadog.slos()) == (1, [])
