"""The real etcd is put back to a copy of its data while the operator runs."""

import shutil
import time

from controller.kube.resources import CONFIG_MAPS
from controller.runtime import Continue, Controller
from controller.sandbox.cluster import Sandbox
from informers import Selector, Tuning
from tests.support.sandbox.operators import OperatorThread
from tests.support.sandbox.polling import eventually


def echo(ctx):
    data = ctx.object.to_dict()["data"]
    if data.get("echo") != data["value"]:
        ctx.patch(ctx.object, {"data": {"echo": data["value"]}})
    return Continue()


ECHO = Controller(
    name="echo", resource=CONFIG_MAPS, stages=[echo], selector=Selector.of("echo"), synced_condition=False
)


def test_changes_after_a_restore_are_seen_and_lost_objects_are_forgotten(request, tmp_path):
    # A sandbox of its own, since a restore would undo other tests' objects.
    with Sandbox(tmp_path / "sandbox", scheduler=False, kubelet=False, controllers=()) as sandbox:
        plane, client = sandbox.control_plane, sandbox.client
        data, copy = plane.directory / "etcd", tmp_path / "copy"

        def put(name, value):
            metadata = {"namespace": "default", "name": name, "labels": {"echo": "yes"}}
            return client.apply(CONFIG_MAPS, {"metadata": metadata, "data": {"value": value}}, manager="user")

        def echoed(name):
            return client.get(CONFIG_MAPS, "default", name).to_dict()["data"].get("echo")

        put("kept", "before")
        operator = OperatorThread(sandbox, "echo", "default", [ECHO], {}, None, {})
        request.addfinalizer(operator.stop)
        eventually(lambda: echoed("kept") == "before")
        shutil.copytree(data, copy)  # as after a power cut, from which etcd recovers by its log
        for number in range(200):
            lost = put("lost", str(number))
        eventually(lambda: echoed("lost") == "199")

        plane.stop_api_server()
        plane.stop_etcd()
        shutil.rmtree(data)
        copy.rename(data)
        time.sleep(Tuning().shortest_outage)  # a real restore takes minutes
        plane.start_etcd()
        plane.start_api_server()

        assert int(put("kept", "after").resource_version) < int(lost.resource_version)
        eventually(lambda: echoed("kept") == "after")
        (informer,) = operator.manager.factory.informers
        assert informer.store.keys() == ["default/kept"]
