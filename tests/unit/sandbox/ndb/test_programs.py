"""How a data pod starts depends only on its command and the files that it mounts."""

import pytest

from controller.sandbox.files import Files, Mount, Volume
from controller.sandbox.ndb.pods.containers import Containers
from controller.sandbox.ndb.site import Site
from controller.sandbox.workload import Container
from tests.support.ndb.simulated_cluster import SERVERS, SimulatedCluster, host

NDBMTD = f"/usr/sbin/ndbmtd -c {SERVERS[0]}:1186 --foreground --ndb-nodeid=$(cat /var/lib/ndb/run/nodeId.val)"
OURS = f"exec /bin/bash /var/lib/ndb/scripts/ndbmtd-start.sh {NDBMTD}"


class Pod:
    """The pod of node 4 in an encrypted cluster. It is down, and its files have the password `old`."""

    def __init__(self):
        self.sim = SimulatedCluster.running(ndbd="EncryptedFileSystem=1", password="old")
        self.sim.kill(4)
        self.containers = Containers(Site("ns", "db", self.sim.cluster), backend=None)
        self.volumes = {
            "data": Volume("data", state={"ndb": self.sim.volumes[4]}),
            "run": Volume("run", {"nodeId.val": b"4"}),
            "scripts": Volume("scripts", {"ndbmtd-start.sh": b""}),
            "keys": Volume("keys", {"key-1": b"old\n", "key-2": b"new"}),
            "start": Volume("start"),
        }

    def start(self, command=OURS):
        self.container = Container(
            pod={"metadata": {"name": "db-ndbmtd-1", "namespace": "ns"}, "spec": {}},
            spec={"name": "ndbmtd-container", "image": "cluster:9.7.0"},
            init=False,
            pod_ip=host(4).address,
            env={},
            argv=("/bin/bash", "-ec", command),
            files=Files(
                Volume("root"),
                [Mount(f"/var/lib/ndb/{name}", volume) for name, volume in self.volumes.items()],
            ),
            resolve=lambda name: None,
            notify=lambda: None,
        )
        self.containers.start(self.container)
        return self.outcome()

    def order(self, order, key):
        self.volumes["start"].files.update(order=order.encode(), key=key.encode())

    def outcome(self):
        self.containers.step()
        self.sim.wait(3)
        self.containers.step()
        if self.container.exited:
            return f"exit {self.container.exited.code}"
        if not self.container.started:
            return "waits"
        return "wiped" if self.sim.cluster.history[-1].initial else "started"


@pytest.mark.parametrize(
    ("order", "key", "outcome"),
    [
        ("", "key-1", "started"),
        ("keep", "key-1", "started"),
        ("keep", "key-2", "exit 255"),
        ("keep", "", "exit 255"),
        ("keep", "key-3", "waits"),
        ("wait", "key-1", "waits"),
        ("initial 3", "key-2", "wiped"),
        ("initial 5", "key-2", "waits"),
    ],
)
def test_the_order_and_the_key_decide_the_start(order, key, outcome):
    pod = Pod()
    pod.order(order, key)
    assert pod.start() == outcome


def test_a_grant_that_arrives_later_is_used_once():
    pod = Pod()
    pod.order("wait", "")
    assert pod.start() == "waits"
    pod.order("initial 3", "key-2")
    assert pod.outcome() == "wiped"

    pod.containers.kill(pod.container)

    assert pod.start() == "started"


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ("--filesystem-password=old", "started"),
        ("--filesystem-password=old;er", "started"),  # the shell cuts it there
        ("--filesystem-password=new", "exit 255"),
        ("--filesystem-password=new --initial", "wiped"),
    ],
)
def test_the_go_operators_pods_carry_both_in_their_command(options, outcome):
    assert Pod().start(f"{NDBMTD} {options}") == outcome


def test_a_script_that_is_not_mounted_fails_the_container():
    pod = Pod()
    pod.volumes["scripts"].files.clear()
    assert pod.start() == "exit 127"
