"""An NdbCluster changes hands in a rolling restart. The API server and MySQL are real; NDB's daemons are simulated."""

import pytest

from controller import ndb
from controller.kube.pods import PodIpAccess
from controller.runtime import Election
from tests.support.ndb.sandbox_cluster import WAIT_TIMEOUT, Running
from tests.support.sandbox.polling import eventually


@pytest.mark.skipif("not config.getoption('full_sweeps')", reason="`make shards` runs it")
def test_the_next_holder_finishes_a_restart_and_repeats_none_of_it(sandbox, namespace, operator):
    def start():
        election = Election(namespace, "lock", shards=1)
        return operator(ndb.controllers(ndb.Settings()), ndb.ports(PodIpAccess()), election=election)

    first = start()
    cluster = Running(sandbox, namespace).create().settle()
    second = start()
    with cluster.starts() as started:
        known = len(cluster.site.cluster.history)
        cluster.patch(dataNode={"config": {"DataMemory": "200M"}})
        eventually(lambda: len(cluster.site.cluster.history) > known, WAIT_TIMEOUT)
        assert not second.manager.elector.held
        first.stop()
        cluster.settle()
    assert sorted(started) == ["mgmd-0", "mgmd-1", "ndbmtd-0", "ndbmtd-1"]
    assert cluster.data_node_values("DataMemory") == {200 * 2**20}
