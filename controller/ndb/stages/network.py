"""Closing the management and data ports, without cutting off a client that already uses them."""

from msgspec.structs import replace

from controller.kube.resources import NETWORK_POLICIES, PODS
from controller.ndb.actions.children import annotate, apply
from controller.ndb.api.names import OPEN_TO, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.manifests import network_policy
from controller.ndb.manifests.network_policy import OpenTo
from controller.runtime import Continue, StageResult

PORTS_OPEN = "PortsOpen"


def close_ports(ctx: NdbContext) -> StageResult:
    stored = ctx.child(NETWORK_POLICIES, ctx.names.network_policy)
    if stored is not None:
        _keep_policy(ctx, network_policy.still_open_to(stored, ctx.plan))
    elif not _may_have_unnamed_clients(ctx):
        _keep_policy(ctx, None)
    elif ctx.plan.spec.management_node.enable_load_balancer:
        _keep_open(ctx, OpenTo.EVERYONE, "the management port has a load balancer")
    elif any(node.started for report in ctx.reports.answers.values() for node in report.data_nodes):
        _close_around_connected_clients(ctx)
    return Continue()


def report_missing_policy(ctx: NdbContext) -> None:
    if ctx.child(NETWORK_POLICIES, ctx.names.network_policy) is not None:
        return
    if ctx.requests.paused:
        ctx.set_condition(
            PORTS_OPEN, True, "Paused", "the ports are closed once the cluster is no longer paused"
        )
    elif _may_have_unnamed_clients(ctx):
        # Only a started data node knows who is connected.
        message = "the ports are closed once the cluster is up, so that its clients can be seen"
        ctx.set_condition(PORTS_OPEN, True, "AwaitingCluster", message)


def _may_have_unnamed_clients(ctx: NdbContext) -> bool:
    has_run = ctx.plan.started and ctx.nodes(NodeType.DATA).stateful_set is not None
    return has_run and not ctx.plan.ports_closed and ctx.plan.spec.ndb_clients is None


def _close_around_connected_clients(ctx: NdbContext) -> None:
    own = {pod.address.ip for nodes in ctx.observed.values() for pod in nodes.pods}
    clients = network_policy.connected_clients(ctx.plan, ctx.reports.answers.values(), own)
    # Only the cluster's own pods are cached. This list is made once in a cluster's life, if at all.
    neighbours = {network_policy.address_of(pod) for pod in ctx.read_all(PODS)} if clients else set()
    if open_to := network_policy.needed_for(clients, neighbours):
        _keep_open(ctx, open_to, f"NDB API programs are connected: {', '.join(map(str, clients))}")
    else:
        _keep_policy(ctx, None)


def _keep_open(ctx: NdbContext, open_to: OpenTo, cause: str) -> None:
    _keep_policy(ctx, open_to)
    ctx.event("ClientsNotNamed", f"Because {cause}, {_advice(ctx, open_to)}", action="None", warning=True)


def _keep_policy(ctx: NdbContext, open_to: OpenTo | None) -> None:
    spec = replace(ctx.plan.spec, ndb_clients=None) if ctx.plan.restoring else ctx.plan.spec
    apply(ctx, NETWORK_POLICIES, network_policy.build(ctx.names, spec, ctx.settings, open_to))
    if open_to is None:
        if policy := ctx.child(NETWORK_POLICIES, ctx.names.network_policy):
            annotate(ctx, policy, {OPEN_TO: None})  # An apply leaves it if a user has set it too.
        ctx.remove_condition(PORTS_OPEN)
        ctx.plan = ctx.plan.but(ports_closed=True)  # The next stage stores the plan.
    else:
        ctx.set_condition(PORTS_OPEN, True, "ClientsNotNamed", _advice(ctx, open_to))


def _advice(ctx: NdbContext, open_to: OpenTo) -> str:
    who = f"every pod of the namespace {ctx.namespace}" if open_to is OpenTo.NAMESPACE else "everyone"
    return (
        f"the management and data ports, which have no password, stay open to {who} "
        "until spec.ndbClients names the clients; [] names none"
    )
