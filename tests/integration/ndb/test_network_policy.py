"""The NetworkPolicy against a real API server, which is what checks the clients that a spec names."""

import pytest

from controller.kube.resources import NETWORK_POLICIES, SERVICES, STATEFUL_SETS
from tests.support.ndb.sandbox_cluster import Running, start_operator
from tests.support.sandbox.polling import consistently, eventually

LOADERS = {"namespaceSelector": {"matchLabels": {"team": "data"}}}


@pytest.mark.parametrize(
    ("peer", "named"),
    [
        ({"ipBlock": {"cidr": "10.0.0.300/8"}}, "cidr"),
        ({"podSelector": {"matchLabel": {"a": "b"}}}, "matchLabel"),
    ],
)
def test_a_mistyped_client_is_refused_before_anything_is_made(
    sandbox, namespace, operator_process, peer, named
):
    start_operator(operator_process)
    cluster = Running(sandbox, namespace).create(ndbClients=[peer])

    message = eventually(lambda: cluster.condition("UpToDate").get("message"))
    assert "spec.ndbClients" in message
    assert named in message
    assert sandbox.client.list(STATEFUL_SETS, namespace) == []


def test_the_policy_and_the_load_balancer_settle_and_survive_a_mistake(sandbox, namespace, operator_process):
    start_operator(operator_process)
    cluster = Running(sandbox, namespace).create(
        ndbClients=[LOADERS], managementNode={"enableLoadBalancer": True}
    )
    cluster.settle()
    policy = cluster.get(NETWORK_POLICIES, "ndb-ports")
    assert policy["spec"]["ingress"][-1] == {"from": [LOADERS]}
    assert policy["metadata"]["generation"] == 1

    cluster.patch(ndbClients=[{}])
    eventually(lambda: "spec.ndbClients" in cluster.condition("UpToDate")["message"])
    consistently(lambda: cluster.get(NETWORK_POLICIES, "ndb-ports") == policy)

    cluster.patch(ndbClients=None, managementNode=None)
    cluster.settle()
    assert len(cluster.get(NETWORK_POLICIES, "ndb-ports")["spec"]["ingress"]) == 1
    assert cluster.get(SERVICES, "mgmd-ready")["spec"]["type"] == "ClusterIP"
