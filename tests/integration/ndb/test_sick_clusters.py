"""With a single worker, clusters whose servers are sick must not keep a healthy one from changing."""

import json
import socket
import threading

from controller import ndb
from controller.kube.pods import PodIpAccess
from controller.ndb.api.names import MANAGEMENT_PORT, SQL_PORT
from tests.support.ndb.sandbox_cluster import Running
from tests.support.sandbox.polling import eventually


class SickNetwork:
    """A sick server answers garbage once. Later connections to it hang, past any time limit, until `heal`."""

    def __init__(self):
        self.sick = set()
        self._answered = set()
        self._healed = threading.Event()
        self.hanging = set()

    def heal(self):
        self._healed.set()

    def connect(self, pod, port, timeout):
        cluster = pod.name.partition("-")[0]
        if (cluster, port) in self.sick and not self._healed.is_set():
            if pod.name not in self._answered:
                self._answered.add(pod.name)
                ours, theirs = socket.socketpair()
                with theirs:
                    theirs.sendall(b"SSH-2.0\r\n")
                return ours
            self.hanging.add(cluster)
            self._healed.wait()
        return PodIpAccess().connect(pod, port, timeout)


def test_sick_servers_are_reported_and_hold_up_no_other_cluster(sandbox, namespace, operator, request):
    network, settings = SickNetwork(), ndb.Settings(operator_image="localhost/kubestage:test")
    operator(ndb.controllers(settings), ndb.ports(network), workers=1)
    request.addfinalizer(network.heal)
    with sandbox.ndb.sharing_mysql():
        clusters = [Running(sandbox, namespace, name).create() for name in ("mgm", "sql", "healthy")]
        mgm, sql, healthy = [cluster.settle() for cluster in clusters]

    before = mgm.uids()
    network.sick = {("mgm", MANAGEMENT_PORT), ("sql", SQL_PORT)}
    mgm.annotate("restart-ndbmtd", "once")
    sql.patch(mysqlNode={"rootHost": "127.%"})
    eventually(lambda: network.hanging == {"mgm", "sql"})

    assert healthy.change(mysqlNode={"myCnf": "max-connections=300"}) == ["mysqld-0"]
    assert "management server mgm-mgmd-0" in json.dumps(mgm.get()["status"])
    sql.fails_with("MySQL server sql-mysqld-0: its reply is not the MySQL protocol")
    assert mgm.uids() == before

    network.heal()
    assert mgm.settle().uids()["ndbmtd-1"] != before["ndbmtd-1"]
    assert sql.settle().sql("SELECT 1") == [(1,)]
