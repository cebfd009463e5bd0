"""What applying a spec would do, for `kubestage plan`, from the decisions that the stages use."""

from collections.abc import Iterator
from itertools import pairwise

from controller.kube.resources import NETWORK_POLICIES, POD_DISRUPTION_BUDGETS, SERVICES
from controller.ndb import proposal
from controller.ndb.actions import pod_metadata, wanted_services
from controller.ndb.api.names import EPHEMERAL, PASSWORD_KEY, PAUSED, UNCHECKED_PARAMETERS, NodeType
from controller.ndb.config import parameters
from controller.ndb.context import NdbContext
from controller.ndb.decide import consent, data_loss, restarts, volumes
from controller.ndb.decide.restarts import Restart
from controller.ndb.explain import tls_steps
from controller.ndb.explain.risks import risky_changes
from controller.ndb.manifests import objects, pod_template
from controller.ndb.passwords import APPLIED_ROOT
from controller.ndb.plan import inputs
from controller.ndb.plan.stored import Plan
from controller.ndb.proposal import Proposal
from controller.ndb.stages import status
from controller.runtime import Step


def preview(ctx: NdbContext) -> list[Step]:
    first = Proposal() if ctx.has_plan else proposal.first_proposal(ctx)
    if first.plan is not None:
        ctx.plan = first.plan
        if not any(nodes.stateful_set for nodes in ctx.observed.values()):
            return [*_pause(ctx), *_creation(ctx)]
    if ctx.has_plan:
        ctx.plan = consent.reviewed(ctx.plan, ctx.requests, ctx.now())
    proposed = (
        first if first.refusals else proposal.dry_run_checked(ctx, proposal.next_proposal(ctx, first.keys))
    )
    if proposed.refusals:
        return [Step("refuse", "NdbCluster", ctx.name, reason) for reason in proposed.refusals]
    steps = list(_rounds(ctx, proposed.plan or ctx.plan))
    waits = list(_pause(ctx))
    if proposed.plan and first.plan is None and not ctx.plan.complete:
        reason = (
            f"generation {ctx.plan.generation} is still being rolled out, and goes first unless it is failing"
        )
        waits.append(Step("wait", "NdbCluster", ctx.name, reason))
    return waits + steps if steps else []


def _pause(ctx: NdbContext) -> Iterator[Step]:
    if ctx.requests.paused:
        yield Step(
            "wait", "NdbCluster", ctx.name, f"nothing happens until the annotation {PAUSED} is removed"
        )


def _creation(ctx: NdbContext) -> Iterator[Step]:
    for node_type in NodeType:
        reason = f"{ctx.plan.spec.count(node_type)} {node_type.plural}"
        claim, name = ctx.plan.spec.claim(node_type), ctx.names.workload(node_type)
        if claim is None and node_type is not NodeType.MANAGEMENT:
            reason += f", with no volumes, as {EPHEMERAL} asks: their files go with their pods"
            yield Step("create", "StatefulSet", name, reason, "data")
            continue
        if claim is not None:
            reason += f", each with a claim of {volumes.request(claim)}"
        if kept := [claim.object.name for claim in volumes.bound(ctx.nodes(node_type))]:
            reason += f"; they start on the data in {', '.join(kept)}"
        yield Step("create", "StatefulSet", name, reason)
    if ctx.plan.spec.volume_retention == "Delete":
        yield _retention(ctx, ctx.plan)


def _rounds(ctx: NdbContext, new: Plan) -> Iterator[Step]:
    """The change, and the rollouts that a change of TLS needs after it."""
    plans = [new, *tls_steps.later_plans(ctx, new)]
    first, *later = tls_steps.headings(ctx, [ctx.plan, *plans])
    yield from tls_steps.for_sql_servers(ctx, new)
    yield from first
    yield from _change(ctx, ctx.plan, new)
    for heading, (before, plan) in zip(later, pairwise(plans), strict=True):
        yield from heading
        for node_type, nodes in ctx.observed.items():
            if fields := tuple(inputs.differences(before.inputs[node_type], plan.inputs[node_type])):
                waves = _in_order(ctx, plan, node_type, [Restart(pod, fields) for pod in nodes.pods])
                yield from (_restart(plan, restart) for wave in waves for restart in wave)


def _change(ctx: NdbContext, old: Plan, new: Plan) -> Iterator[Step]:
    """The steps that lead from the old plan to the new one, in the order of the stages."""
    for risk in risky_changes(old.spec, new.spec) if old.started else ():
        yield Step("warn", "NdbCluster", ctx.name, risk, "availability")
    yield from _unchecked(ctx, old, new)
    yield from _resources(ctx, old, new)
    for node_type in (NodeType.SQL, NodeType.DATA):
        if new.spec.count(node_type) < _replicas(ctx, node_type):
            yield _scaling(ctx, new, node_type)
    for node_type, nodes in ctx.observed.items():
        field = f"{node_type.field}.pvcSpec"
        for claim in volumes.to_resize(new, node_type, nodes):
            is_sized = node_type in new.sized
            how = "grown with the configuration, if its class allows" if is_sized else "resized in place"
            yield Step("update", "PersistentVolumeClaim", claim.object.name, f"{field}: {how}")
        for claim in data_loss.claims_to_discard(new, node_type, nodes):
            yield Step(
                "delete", "PersistentVolumeClaim", claim.object.name, f"{field}: it never got a volume"
            )
        if node_type is NodeType.SQL and new.spec.count(node_type) > _replicas(ctx, node_type):
            yield _scaling(ctx, new, node_type)
        yield from (_restart(new, restart) for wave in _waves(ctx, new, node_type) for restart in wave)
    if new.started and new.spec.count(NodeType.DATA) > new.members:
        yield _scaling(ctx, new, NodeType.DATA)
        yield _redistribution(ctx, new)
    yield from _root(ctx, old, new)
    if not new.complete:
        yield from _dropped_keys(ctx, new)


def _resources(ctx: NdbContext, old: Plan, new: Plan) -> Iterator[Step]:
    if new.spec.ndb_clients != old.spec.ndb_clients:
        reason = (
            "ndbClients: only the cluster, the operator and these clients reach the management and data nodes"
        )
        yield Step("update", NETWORK_POLICIES.kind, ctx.names.network_policy, reason)
    for node_type in NodeType:
        budget = objects.budget(ctx.names, new, node_type)
        if budget != objects.budget(ctx.names, old, node_type):
            reason = f"minAvailable becomes {budget['spec']['minAvailable']}"
            yield Step("update", POD_DISRUPTION_BUDGETS.kind, ctx.names.budget(node_type), reason)
    if new.config_version != old.config_version:
        yield Step("update", "ConfigMap", ctx.names.config_map, f"version {new.config_version} of config.ini")
    for before, after in zip(wanted_services.wanted(ctx, old), wanted_services.wanted(ctx, new), strict=True):
        if before != after:
            kind = after["spec"]["type"]
            reason = "new settings" if before["spec"]["type"] == kind else f"becomes a {kind}"
            yield Step("update", SERVICES.kind, after["metadata"]["name"], reason)
    for pod, patch in pod_metadata.patches(ctx, new):
        yield Step("update", "Pod", pod.name, f"{' and '.join(patch['metadata'])}; it does not restart")
    for node_type in NodeType:
        is_remade = inputs.template_sources(old, node_type) != inputs.template_sources(new, node_type)
        if is_remade and old.inputs[node_type] == new.inputs[node_type]:
            yield Step(
                "update", "StatefulSet", ctx.names.workload(node_type), "for new pods only; none restarts"
            )
    if new.spec.volume_retention != old.spec.volume_retention:
        yield _retention(ctx, new)


def _retention(ctx: NdbContext, plan: Plan) -> Step:
    deletes = plan.spec.volume_retention == "Delete"
    reason = f"volumeRetention: deleting the cluster will {'delete' if deletes else 'keep'} its volumes"
    return Step("update", "NdbCluster", ctx.name, reason, "data" if deletes else None)


def _unchecked(ctx: NdbContext, old: Plan, new: Plan) -> Iterator[Step]:
    exempt = {name.lower() for name in ctx.requests.unchecked}
    for change in parameters.changes("ndbd", old.spec.data_node.config, new.spec.data_node.config):
        if change.name.lower() in exempt and change.restart >= parameters.RestartKind.SYSTEM:
            reason = f"{change.name} is let through by {UNCHECKED_PARAMETERS}, and a data node may not start with it"
            yield Step("update", "NdbCluster", ctx.name, reason, "availability")


def _dropped_keys(ctx: NdbContext, new: Plan) -> Iterator[Step]:
    done = new.but(old_files={})
    if keys := data_loss.keys_to_drop(done, ctx.password_copies, ctx.nodes(NodeType.DATA), ctx.object):
        reason = f"{', '.join(keys)} is dropped once no node's files use it; older snapshots of the volumes need it"
        yield Step("update", "Secret", ctx.names.applied_secret, reason, "data")


def _waves(ctx: NdbContext, plan: Plan, node_type: NodeType) -> list[list[Restart]]:
    nodes = ctx.nodes(node_type)
    broken = restarts.broken(plan, nodes, ctx.now())
    running = [restart for restart in restarts.outdated(plan, nodes) if restart.pod.ready]
    return [broken, *_in_order(ctx, plan, node_type, running)]


def _in_order(
    ctx: NdbContext, plan: Plan, node_type: NodeType, running: list[Restart]
) -> list[list[Restart]]:
    if node_type is not NodeType.DATA:
        return restarts.one_at_a_time(running)
    # No server is asked: the groups are those last reported, or else those that the ids imply.
    reported = {node.pod: node.node_group for node in status.reported_nodes(ctx)}
    groups: dict[int, list[int]] = {}
    for ordinal in range(plan.members):
        group = reported.get(ctx.names.pod(node_type, ordinal))
        implied = ordinal // plan.spec.redundancy_level
        groups.setdefault(implied if group is None else group, []).append(ordinal)
    return restarts.one_per_group(running, dict(sorted(groups.items())))


def _restart(plan: Plan, restart: Restart) -> Step:
    pod, reason = restart.pod, ", ".join(restart.reasons)
    action = "restart-initial" if restarts.needs_initial(plan, pod) else "restart"
    if loss := data_loss.lost_with(plan, pod):
        return Step(action, "Pod", pod.name, f"{reason}; {loss}", "data")
    if pod.node_type is NodeType.DATA and plan.spec.redundancy_level == 1:
        return Step(action, "Pod", pod.name, reason, "availability")
    is_only_server = pod.node_type is NodeType.SQL and plan.spec.count(NodeType.SQL) == 1
    return Step(action, "Pod", pod.name, reason, "availability" if is_only_server and pod.ready else None)


def _replicas(ctx: NdbContext, node_type: NodeType) -> int:
    stateful_set = ctx.nodes(node_type).stateful_set
    return stateful_set.replicas if stateful_set else 0


def _scaling(ctx: NdbContext, plan: Plan, node_type: NodeType) -> Step:
    reason = f"{node_type.field}.nodeCount: from {_replicas(ctx, node_type)} to {plan.spec.count(node_type)}"
    surplus = (pod for pod in ctx.nodes(node_type).pods if pod.ordinal >= plan.spec.count(node_type))
    # Surplus data nodes never joined a group, and hold nothing.
    losses = [
        f"{pod.name} goes: {loss}"
        for pod in surplus
        if node_type is NodeType.SQL and (loss := data_loss.lost_with(plan, pod))
    ]
    name = ctx.names.workload(node_type)
    return Step("update", "StatefulSet", name, "; ".join([reason, *losses]), "data" if losses else None)


def _redistribution(ctx: NdbContext, plan: Plan) -> Step:
    reason = "create the new node groups, then redistribute every table"
    if plan.spec.count(NodeType.SQL) > 1:
        return Step(
            "call", "NdbCluster", ctx.name, f"{reason}; one SQL server leaves the ready Service meanwhile"
        )
    reason += "; the only SQL server blocks each table in its turn, so add a second one first"
    return Step("call", "NdbCluster", ctx.name, reason, "availability")


def _root(ctx: NdbContext, old: Plan, new: Plan) -> Iterator[Step]:
    before, after = old.spec.mysql_node, new.spec.mysql_node
    if before.root_host != after.root_host:
        yield Step("call", "NdbCluster", ctx.name, f"mysqlNode.rootHost: root moves to {after.root_host!r}")
    secret, applied = pod_template.root_secret(ctx.names, new), ctx.password_copies.get(APPLIED_ROOT)
    is_another_secret = before.root_password_secret_name != after.root_password_secret_name
    if applied != ctx.secret(secret, PASSWORD_KEY) if applied else is_another_secret:
        yield Step("call", "NdbCluster", ctx.name, f"root gets the password in Secret {secret}")
