"""Who can reach the management and data pods. No network plugin runs here: `admits` reads policies as one would."""

import ipaddress
import json
from dataclasses import dataclass, field

import pytest

from controller.kube.resources import NETWORK_POLICIES, PODS, SERVICES, STATEFUL_SETS
from controller.ndb import Settings
from controller.sandbox.ndb.model.state import Host
from informers import Selector
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import planned_steps
from tests.support.paths import RELEASED

RECORDING = RELEASED / "objects-0.1.0.jsonl"
IN_A_POD = Settings(operator_namespace="operators", operator_pod_labels={"app": "kubestage"})
LOADERS = {"podSelector": {"matchLabels": {"app": "loader"}}}


@dataclass(frozen=True)
class Source:
    namespace: str | None  # None for an address outside Kubernetes
    labels: dict = field(default_factory=dict)
    address: str = "10.9.9.9"


OPERATOR = Source("operators", {"app": "kubestage"})
LOADER = Source("default", {"app": "loader"})
OUTSIDER = Source(None, address="192.0.2.7")
STRANGERS = [
    Source("default", {"app": "web"}),
    Source("default", {"mysql.oracle.com/v1": "another"}),
    Source("default", {"app": "kubestage"}),
    Source("operators", {"app": "web"}),
    Source("elsewhere", {"mysql.oracle.com/v1": "db"}),
    Source("elsewhere", {"app": "loader"}),
    OUTSIDER,
]


def selects(selector, labels):
    return Selector.from_spec(selector or {}).matches(labels)


def is_peer(peer, source):
    if "ipBlock" in peer:
        return ipaddress.ip_address(source.address) in ipaddress.ip_network(peer["ipBlock"]["cidr"])
    if source.namespace is None or not selects(peer.get("podSelector"), source.labels):
        return False
    if "namespaceSelector" not in peer:
        return source.namespace == "default"
    return selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": source.namespace})


def admits(cluster, source, pod="mgmd-0"):
    labels = cluster.get(PODS, f"{cluster.name}-{pod}").labels
    specs = [policy.to_dict()["spec"] for policy in cluster.list(NETWORK_POLICIES)]
    applying = [spec for spec in specs if selects(spec["podSelector"], labels)]
    return not applying or any(
        not rule.get("from") or any(is_peer(peer, source) for peer in rule["from"])
        for spec in applying
        for rule in spec["ingress"]
    )


def admitted(cluster, sources, pod="mgmd-0"):
    return [source for source in sources if admits(cluster, source, pod)]


def released_cluster():
    """A running cluster made by release 0.1.0. The present controller has yet to see it."""
    cluster = FakeNdbCluster(map(json.loads, RECORDING.read_text().splitlines()), seed=1, settings=IN_A_POD)
    cluster.operators.clear()
    cluster.settle()
    return cluster


def connect_client(cluster, address):
    simulated = cluster.site.cluster
    server = next(iter(simulated.servers))
    free_slot = max(server.config.nodes)
    client = simulated.start_sql_node(Host("client", "client", address), (free_slot,), (server.host.name,))
    assert simulated.connected(client)
    return free_slot


def add_pod(cluster, **spec):
    """Adds a pod and returns its address."""
    spec["containers"] = [{"name": "loader", "image": "loader:1"}]
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "loader"}, "spec": spec})
    cluster.settle()
    return cluster.manifest(PODS, "loader")["status"]["podIP"]


def upgrade(cluster):
    cluster.add_operator()
    cluster.clear()
    cluster.settle()
    assert cluster.started == []


@pytest.mark.parametrize("pod", ["mgmd-0", "mgmd-1", "ndbmtd-0", "ndbmtd-1"])
def test_by_default_only_the_cluster_and_the_operator_get_in(pod):
    cluster = FakeNdbCluster.running(options={"settings": IN_A_POD})
    own = [Source("default", pod.labels) for pod in cluster.list(PODS)]

    assert admitted(cluster, [*own, OPERATOR, LOADER, *STRANGERS], pod) == [*own, OPERATOR]
    assert not cluster.condition("PortsOpen")


def test_the_sql_servers_stay_open():
    assert admitted(FakeNdbCluster.running(), STRANGERS, "mysqld-0") == STRANGERS


def test_the_policy_is_there_before_the_first_pod():
    cluster = FakeNdbCluster()
    cluster.apply(ndb_cluster())
    cluster.settle()

    created = [change.new.resource for change in cluster.api.history if change.old is None]
    assert created.index(NETWORK_POLICIES) < created.index(STATEFUL_SETS)


def test_an_operator_outside_the_cluster_opens_the_ports_to_no_namespace():
    cluster = FakeNdbCluster.running(options={"settings": Settings(operator_namespace="default")})
    assert admitted(cluster, [OPERATOR, *STRANGERS]) == []


def test_an_operator_that_does_not_know_its_labels_admits_its_namespace():
    settings = Settings(operator_namespace="operators", operator_pod_labels={})
    cluster = FakeNdbCluster.running(options={"settings": settings})
    assert {source.namespace for source in admitted(cluster, [OPERATOR, *STRANGERS])} == {"operators"}


def test_named_clients_get_in_until_they_are_removed_and_nothing_restarts():
    cluster = FakeNdbCluster.running()
    clients = [LOADERS, {"ipBlock": {"cidr": "192.0.2.0/24"}}]
    assert [step.name for step in planned_steps(cluster, ndbClients=clients)] == ["db-ndb-ports"]

    cluster.change(ndbClients=clients)
    assert admitted(cluster, [LOADER, *STRANGERS], "ndbmtd-0") == [LOADER, OUTSIDER]
    cluster.change(ndbClients=[])
    assert admitted(cluster, [LOADER, *STRANGERS], "ndbmtd-0") == []
    assert cluster.started == []


@pytest.mark.parametrize("edit", [None, {"ingress": [{}]}, {"podSelector": {"matchLabels": {"a": "b"}}}])
def test_a_deleted_or_edited_policy_is_put_back(edit):
    cluster = FakeNdbCluster.running()
    if edit:
        cluster.patch(NETWORK_POLICIES, "db-ndb-ports", {"spec": edit})
    else:
        cluster.delete(NETWORK_POLICIES, "db-ndb-ports")
    cluster.settle()
    assert admitted(cluster, STRANGERS) == []


def test_a_new_load_balancer_opens_nothing_and_shows_the_policy_each_clients_address():
    cluster = FakeNdbCluster.running()
    cluster.change(managementNode={"enableLoadBalancer": True})

    assert admitted(cluster, STRANGERS) == []
    assert cluster.manifest(SERVICES, "db-mgmd-ready")["spec"]["externalTrafficPolicy"] == "Local"

    cluster.delete(NETWORK_POLICIES, "db-ndb-ports")
    cluster.restart()
    cluster.settle()
    assert admitted(cluster, STRANGERS) == []


def test_an_upgrade_closes_the_ports_of_a_cluster_without_clients():
    cluster = released_cluster()
    upgrade(cluster)

    assert admitted(cluster, [OPERATOR, *STRANGERS]) == [OPERATOR]
    assert not cluster.condition("PortsOpen")


def test_an_upgrade_keeps_a_connected_neighbour_in_until_the_spec_names_the_clients():
    cluster = released_cluster()
    address = add_pod(cluster)
    slot = connect_client(cluster, address)
    upgrade(cluster)

    assert {source.namespace for source in admitted(cluster, [LOADER, *STRANGERS])} == {"default"}
    assert cluster.condition("PortsOpen")["reason"] == "ClientsNotNamed"
    [event] = [event for event in cluster.events if event.reason == "ClientsNotNamed"]
    assert f"node {slot} at {address}" in event.message

    cluster.site.cluster.sql_nodes.pop()  # The client restarts, and so does the operator.
    cluster.restart()
    cluster.run_for(120)
    assert admits(cluster, LOADER)

    cluster.change(ndbClients=[LOADERS])
    assert admitted(cluster, [LOADER, *STRANGERS]) == [LOADER]
    assert not cluster.condition("PortsOpen")
    cluster.change(ndbClients=None)
    assert admitted(cluster, [LOADER, *STRANGERS]) == []


@pytest.mark.parametrize("on_host_network", [False, True])
def test_an_upgrade_keeps_in_a_client_that_no_selector_would_match(on_host_network):
    cluster = released_cluster()
    connect_client(cluster, add_pod(cluster, hostNetwork=True) if on_host_network else OUTSIDER.address)
    upgrade(cluster)
    assert admits(cluster, OUTSIDER)
    assert "everyone" in cluster.condition("PortsOpen")["message"]

    # Upstream's CRD has no ndbClients. Its users write a policy of their own, and remove the annotation.
    cluster.patch(NETWORK_POLICIES, "db-ndb-ports", {"metadata": {"annotations": None}})
    cluster.settle()
    assert admitted(cluster, STRANGERS) == []


def test_an_upgrade_waits_for_a_cluster_that_is_down_and_says_so():
    cluster = released_cluster()
    cluster.tolerates_outage = True
    for pod in ("ndbmtd-0", "ndbmtd-1"):
        cluster.keep_down(pod)
        cluster.crash(pod)
    cluster.run_for(30)
    cluster.add_operator()
    cluster.run_for(60)
    assert cluster.list(NETWORK_POLICIES) == []
    assert cluster.condition("PortsOpen")["reason"] == "AwaitingCluster"

    for pod in ("ndbmtd-0", "ndbmtd-1"):
        cluster.let_start(pod)
    cluster.settle()
    assert admitted(cluster, STRANGERS) == []


def test_a_takeover_leaves_a_load_balancer_its_clients():
    cluster = FakeNdbCluster.made_by_upstream("full")
    cluster.settle()

    assert cluster.manifest(SERVICES, f"{cluster.name}-mgmd")["spec"]["type"] == "LoadBalancer"
    assert admits(cluster, OUTSIDER)
    assert cluster.condition("PortsOpen")["reason"] == "ClientsNotNamed"
    assert cluster.manifest(SERVICES, f"{cluster.name}-mgmd")["spec"]["externalTrafficPolicy"] == "Cluster"

    cluster.change(ndbClients=[{"ipBlock": {"cidr": "192.0.2.0/24"}}])
    assert admitted(cluster, STRANGERS) == [OUTSIDER]
    assert cluster.manifest(SERVICES, f"{cluster.name}-mgmd")["spec"]["externalTrafficPolicy"] == "Local"


def test_a_cluster_that_is_paused_at_the_upgrade_says_that_its_ports_are_open():
    cluster = released_cluster()
    cluster.edit({"kubestage.io/paused": "true"})
    upgrade(cluster)
    assert cluster.condition("PortsOpen")["reason"] == "Paused"

    cluster.change({"kubestage.io/paused": None})
    assert admitted(cluster, STRANGERS) == []
    assert not cluster.condition("PortsOpen")
