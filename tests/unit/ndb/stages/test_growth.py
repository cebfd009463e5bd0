"""Adding data nodes to a running cluster."""

from controller.kube.resources import CONFIG_MAPS, POD_DISRUPTION_BUDGETS, PODS
from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import ClusterStatus, NodeStatus
from controller.ndb.decide.restarts import Restart, next_wave
from controller.ndb.state.node_groups import NodeGroups
from tests.support.ndb.scenarios import VOLUMES, running


def config(world):
    return world.manifest(CONFIG_MAPS, "db-config")["data"]["config.ini"]


def test_new_groups_get_every_table_and_their_marker_goes_without_a_restart():
    world = running(**VOLUMES)
    world.create_table("shop", "orders")
    world.edit(dataNode={"nodeCount": 6})
    world.settle(until=lambda: "ndbmtd-2" in world.started)
    assert config(world).count("NodeGroup=65536") == 4
    world.clear()

    world.settle()

    assert world.up_to_date
    assert world.servers()["groups"] == {3: 0, 4: 0, 5: 1, 6: 1, 7: 2, 8: 2}
    assert set(world.servers()["tables"].values()) == {frozenset({0, 1, 2})}
    assert "65536" not in config(world)
    assert "ConfigGenerationNumber=2\n" in config(world)
    assert not [write for write in world.writes if write.verb == "delete"]
    assert world.manifest(POD_DISRUPTION_BUDGETS, "db-pdb-ndbmtd")["spec"]["minAvailable"] == 5
    progress = [outcome.message for _, outcome in world.outcomes if outcome.reason == "Redistributing"]
    assert progress[-1] == "spreading table 2 of 2, `shop`.`orders`, over 6 data nodes"

    world.clear()
    world.change(freeAPISlots=4)
    assert world.started[2:] == [f"ndbmtd-{ordinal}" for ordinal in (0, 2, 4, 1, 3, 5)]


def test_no_group_is_made_while_a_new_node_is_down_and_the_growth_can_still_be_taken_back():
    world = running(**VOLUMES)
    world.keep_down("ndbmtd-5")
    world.change(dataNode={"nodeCount": 6})
    assert world.servers()["groups"] == {3: 0, 4: 0}
    assert "db-ndbmtd-5" in world.condition()["message"]

    world.edit(dataNode={"nodeCount": 4})
    world.settle(400)

    assert world.up_to_date
    assert world.servers()["groups"] == {3: 0, 4: 0, 5: 1, 6: 1}
    assert world.get(PODS, "db-ndbmtd-4") is None


def report(world, groups):
    """A management server's report. A node that is left out is down."""
    ctx = world.context("db")
    nodes = [NodeStatus(3 + ordinal, "NDB", "STARTED", group) for ordinal, group in groups.items()]
    return NodeGroups(ctx.plan, ctx.nodes(NodeType.DATA), ClusterStatus(tuple(nodes)))


def test_groups_are_taken_from_the_server_not_from_the_order_of_the_ids():
    world = running(dataNode={"nodeCount": 4})

    def wave(groups):
        seen = report(world, groups)
        return [
            restart.pod.ordinal for restart in next_wave([Restart(pod, ()) for pod in seen.nodes.pods], seen)
        ]

    assert wave({0: 0, 1: 7, 2: 0, 3: 7}) == [0, 1]
    assert wave({0: 0, 1: 0, 2: None, 3: None}) == [0]  # a report from just after the group was made
    assert report(world, {0: 0, 1: 7, 3: 7}).partners(2) == [0]
    assert report(world, {0: 0, 2: 1}).partners(3) == [2]
    assert report(world, {0: 0}).partners(3) == []
