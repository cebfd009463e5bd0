"""Adding data nodes to a running cluster."""

from controller.kube.resources import CONFIG_MAPS, POD_DISRUPTION_BUDGETS, PODS
from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import ClusterStatus, NodeStatus
from controller.ndb.decide.restarts import Restart, next_wave
from controller.ndb.state.node_groups import NodeGroups
from tests.support.ndb.scenarios import VOLUMES, running


def config(cluster):
    return cluster.manifest(CONFIG_MAPS, "db-config")["data"]["config.ini"]


def test_new_groups_get_every_table_and_their_marker_goes_without_a_restart():
    cluster = running(**VOLUMES)
    cluster.create_table("shop", "orders")
    cluster.edit(dataNode={"nodeCount": 6})
    cluster.settle(until=lambda: "ndbmtd-2" in cluster.started)
    assert config(cluster).count("NodeGroup=65536") == 4
    cluster.clear()

    cluster.settle()

    assert cluster.up_to_date
    assert cluster.servers()["groups"] == {3: 0, 4: 0, 5: 1, 6: 1, 7: 2, 8: 2}
    assert set(cluster.servers()["tables"].values()) == {frozenset({0, 1, 2})}
    assert "65536" not in config(cluster)
    assert "ConfigGenerationNumber=2\n" in config(cluster)
    assert not [write for write in cluster.writes if write.verb == "delete"]
    assert cluster.manifest(POD_DISRUPTION_BUDGETS, "db-pdb-ndbmtd")["spec"]["minAvailable"] == 5
    progress = [outcome.message for _, outcome in cluster.outcomes if outcome.reason == "Redistributing"]
    assert progress[-1] == "spreading table 2 of 2, `shop`.`orders`, over 6 data nodes"

    cluster.clear()
    cluster.change(freeAPISlots=4)
    assert cluster.started[2:] == [f"ndbmtd-{ordinal}" for ordinal in (0, 2, 4, 1, 3, 5)]


def test_no_group_is_made_while_a_new_node_is_down_and_the_growth_can_still_be_taken_back():
    cluster = running(**VOLUMES)
    cluster.keep_down("ndbmtd-5")
    cluster.change(dataNode={"nodeCount": 6})
    assert cluster.servers()["groups"] == {3: 0, 4: 0}
    assert "db-ndbmtd-5" in cluster.condition()["message"]

    cluster.edit(dataNode={"nodeCount": 4})
    cluster.settle(400)

    assert cluster.up_to_date
    assert cluster.servers()["groups"] == {3: 0, 4: 0, 5: 1, 6: 1}
    assert cluster.get(PODS, "db-ndbmtd-4") is None


def report(cluster, groups):
    """A management server's report. A node that is left out is down."""
    ctx = cluster.context("db")
    nodes = [NodeStatus(3 + ordinal, "NDB", "STARTED", group) for ordinal, group in groups.items()]
    return NodeGroups(ctx.plan, ctx.nodes(NodeType.DATA), ClusterStatus(tuple(nodes)))


def test_groups_are_taken_from_the_server_not_from_the_order_of_the_ids():
    cluster = running(dataNode={"nodeCount": 4})

    def wave(groups):
        seen = report(cluster, groups)
        return [
            restart.pod.ordinal for restart in next_wave([Restart(pod, ()) for pod in seen.nodes.pods], seen)
        ]

    assert wave({0: 0, 1: 7, 2: 0, 3: 7}) == [0, 1]
    assert wave({0: 0, 1: 0, 2: None, 3: None}) == [0]  # a report from just after the group was made
    assert report(cluster, {0: 0, 1: 7, 3: 7}).partners(2) == [0]
    assert report(cluster, {0: 0, 2: 1}).partners(3) == [2]
    assert report(cluster, {0: 0}).partners(3) == []
