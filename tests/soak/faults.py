"""The soak's faults. Each lasts for its block, in which the resources change and a few seconds pass."""

import math
import signal
from contextlib import contextmanager

from controller.kube.resources import PODS
from controller.sandbox.datadog.api import Fault

FAULTS = []


def fault(function):
    FAULTS.append(contextmanager(function))


@fault
def cut_connections(rig):
    yield
    rig.proxy.cut()


@fault
def outage(rig):
    rig.proxy.refuse()
    yield
    rig.proxy.resume()


@fault
def silent_connections(rig):
    rig.proxy.stall(new_too=False)
    yield


@fault
def server_errors(rig):
    rig.proxy.answer(500, times=10)
    rig.proxy.answer(429, times=10, retry_after=1)
    yield
    rig.proxy.resume()


@fault
def lost_replies(rig):
    for verb in ("create", "patch", "update", "delete"):
        rig.proxy.drop_reply(verb, times=3)
    yield


@fault
def expired_and_garbled_watches(rig):
    rig.proxy.expire_watch(times=8)
    rig.proxy.answer(200, "watch", times=8, body=b"<html>\n")
    rig.proxy.cut()
    yield


@fault
def stale_pods(rig):
    with rig.proxy.hold_watch("pods"):
        yield


@fault
def withdrawn_rights(rig):
    rig.proxy.answer(403, times=math.inf)
    yield
    rig.proxy.resume()


@fault
def paused_process(rig):
    rig.operator.signal(signal.SIGSTOP)
    yield
    rig.operator.signal(signal.SIGCONT)


@fault
def compaction_and_restart(rig):
    yield
    plane = rig.estate.sandbox.control_plane
    plane.compact()
    plane.restart_api_server()


@fault
def failing_datadog(rig):
    rig.datadog.stage(Fault("POST", lose_reply=True))
    rig.datadog.stage(Fault(status=500, times=3))
    rig.datadog.stage(Fault(garbage=b"\x00\xffSSH-2.0\r\n", times=3))
    rig.datadog.stage(Fault("PUT", stall=True))
    yield
    rig.datadog.release()


@fault
def sick_management_servers(rig):
    sickness = rig.estate.database.site.management_fault
    sickness.update({"db-mgmd-0": "silent", "db-mgmd-1": "garbage"})
    yield
    sickness.clear()


@fault
def lost_pods(rig):
    estate = rig.estate
    estate.client.delete(PODS, estate.namespace, estate.pods()[0].name)
    estate.sandbox.kubelet.crash(estate.namespace, "db-mysqld-0")
    yield
