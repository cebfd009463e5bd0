"""The soak's faults. Each is a context manager, inside which the resources change and a few seconds pass."""

import math
import signal
from contextlib import contextmanager

from controller.kube.resources import PODS
from controller.sandbox.datadog.api import Fault
from tests.soak import admission
from tests.support.sandbox.polling import eventually

FAULTS = []
# How long the operator may take to run into a fault, and to say so.
TIMEOUT = 120


def fault(function):
    FAULTS.append(contextmanager(function))


@fault
def cut_connections(harness):
    yield
    harness.proxy.cut()


@fault
def outage(harness):
    harness.proxy.refuse()
    yield
    harness.proxy.resume()


@fault
def silent_connections(harness):
    harness.proxy.stall(new_too=False)
    yield


@fault
def server_errors(harness):
    harness.proxy.answer(500, times=10)
    harness.proxy.answer(429, times=10, retry_after=1)
    yield
    harness.proxy.resume()


@fault
def lost_replies(harness):
    for verb in ("create", "patch", "update", "delete"):
        harness.proxy.drop_reply(verb, times=3)
    yield


@fault
def expired_and_garbled_watches(harness):
    harness.proxy.expire_watch(times=8)
    harness.proxy.answer(200, "watch", times=8, body=b"<html>\n")
    harness.proxy.cut()
    yield


@fault
def stale_pods(harness):
    with harness.proxy.hold_watch("pods"):
        yield


@fault
def withdrawn_rights(harness):
    harness.proxy.answer(403, times=math.inf)
    yield
    harness.proxy.resume()


@fault
def paused_process(harness):
    harness.operator.signal(signal.SIGSTOP)
    yield
    harness.operator.signal(signal.SIGCONT)


@fault
def compaction_and_restart(harness):
    yield
    plane = harness.resources.sandbox.control_plane
    plane.compact()
    plane.stop_api_server()
    plane.start_api_server()


@fault
def failing_datadog(harness):
    harness.datadog.stage(Fault("POST", lose_reply=True))
    harness.datadog.stage(Fault(status=500, times=3))
    harness.datadog.stage(Fault(garbage=b"\x00\xffSSH-2.0\r\n", times=3))
    harness.datadog.stage(Fault("PUT", stall=True))
    yield
    harness.datadog.release()


@fault
def sick_management_servers(harness):
    faults = harness.resources.database.site.management_fault
    faults.update({"db-mgmd-0": "silent", "db-mgmd-1": "garbage"})
    yield
    faults.clear()


@fault
def lost_pods(harness):
    resources = harness.resources
    resources.client.delete(PODS, resources.namespace, resources.pods()[0].name)
    resources.sandbox.kubelet.crash(resources.namespace, "db-mysqld-0")
    yield


@fault
def refusing_policy(harness):
    resources = harness.resources
    with admission.refusing_policy(resources.client, resources.namespace) as policy:
        yield
        eventually(lambda: resources.sets_say(policy), TIMEOUT)


@fault
def full_quota(harness):
    resources = harness.resources
    with admission.no_new_pods(resources.client, resources.namespace):
        yield
        eventually(lambda: resources.sets_say("quota"), TIMEOUT)


@fault
def rewriting_webhook(harness):
    resources = harness.resources
    with admission.rewriting_webhook(resources.sandbox, resources.namespace) as rewritten:
        yield
        eventually(lambda: "Pod" in rewritten, TIMEOUT)


@fault
def late_writes(harness):
    writes = [("create", "pods"), ("patch", "configmaps"), ("patch", "statefulsets"), ("delete", "pods")]
    # A pod's name is generated, so nothing can keep a late create from landing beside its retry.
    with harness.resources.tolerating_duplicate_ids():
        rules = [harness.proxy.delay(*write, seconds=2) for write in writes]
        yield
        eventually(lambda: all(rule.forwarded for rule in rules), TIMEOUT)
