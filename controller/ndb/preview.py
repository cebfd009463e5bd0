"""What applying a spec would do, for `kubestage plan`, from the decisions that the stages use."""

from collections.abc import Iterator

from controller.kube.resources import POD_DISRUPTION_BUDGETS, SERVICES
from controller.ndb import inputs, manifests, pod_template, proposal, restarts, services, status, volumes
from controller.ndb.context import NdbContext
from controller.ndb.names import PASSWORD_KEY, PAUSED, NodeType
from controller.ndb.passwords import APPLIED_ROOT
from controller.ndb.plan import Plan
from controller.ndb.proposal import Proposal
from controller.ndb.restarts import Restart
from controller.runtime import Step


def preview(ctx: NdbContext) -> list[Step]:
    first = Proposal() if ctx.has_plan else proposal.first(ctx)
    if first.plan is not None:
        ctx.plan = first.plan
        if not any(nodes.stateful_set for nodes in ctx.observed.values()):
            return [*_pause(ctx), *_creation(ctx)]
    proposed = first if first.refusals else proposal.tried(ctx, proposal.following(ctx, first.keys))
    if proposed.refusals:
        return [Step("refuse", "NdbCluster", ctx.name, reason) for reason in proposed.refusals]
    steps = list(_change(ctx, ctx.plan, proposed.plan or ctx.plan))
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
        if node_type is NodeType.DATA and ctx.plan.spec.claim(node_type) is None:
            reason += ", with no pvcSpec: their data lasts only while a pod of each node group does"
        yield Step("create", "StatefulSet", ctx.names.workload(node_type), reason)


def _change(ctx: NdbContext, old: Plan, new: Plan) -> Iterator[Step]:
    """In the order of the stages."""
    yield from _resources(ctx, old, new)
    for node_type in (NodeType.SQL, NodeType.DATA):
        if new.spec.count(node_type) < _replicas(ctx, node_type):
            yield _scaling(ctx, new, node_type)
    for node_type, nodes in ctx.observed.items():
        claim = new.spec.claim(node_type)
        field = f"{node_type.field}.pvcSpec"
        for each in volumes.to_resize(claim, nodes):
            yield Step("update", "PersistentVolumeClaim", each.object.name, f"{field}: resized in place")
        for each in volumes.to_discard(claim, nodes):
            yield Step("delete", "PersistentVolumeClaim", each.object.name, f"{field}: it never got a volume")
        if node_type is NodeType.SQL and new.spec.count(node_type) > _replicas(ctx, node_type):
            yield _scaling(ctx, new, node_type)
        yield from (_restart(ctx, new, each) for wave in _waves(ctx, new, node_type) for each in wave)
    if new.started and new.spec.count(NodeType.DATA) > new.members:
        yield _scaling(ctx, new, NodeType.DATA)
        yield _redistribution(ctx, new)
    yield from _root(ctx, old, new)


def _resources(ctx: NdbContext, old: Plan, new: Plan) -> Iterator[Step]:
    for node_type in NodeType:
        budget = manifests.budget(ctx.names, new, node_type)
        if budget != manifests.budget(ctx.names, old, node_type):
            reason = f"minAvailable becomes {budget['spec']['minAvailable']}"
            yield Step("update", POD_DISRUPTION_BUDGETS.kind, ctx.names.budget(node_type), reason)
    if new.config_version != old.config_version:
        yield Step("update", "ConfigMap", ctx.names.config_map, f"version {new.config_version} of config.ini")
    for before, after in zip(services.wanted(ctx, old), services.wanted(ctx, new), strict=True):
        if before != after:
            yield Step(
                "update", SERVICES.kind, after["metadata"]["name"], f"becomes a {after['spec']['type']}"
            )
    for node_type in NodeType:
        is_remade = inputs.template_sources(old, node_type) != inputs.template_sources(new, node_type)
        if is_remade and old.inputs[node_type] == new.inputs[node_type]:
            yield Step(
                "update", "StatefulSet", ctx.names.workload(node_type), "for new pods only; none restarts"
            )
    if new.spec.volume_retention != old.spec.volume_retention:
        deletes = new.spec.volume_retention == "Delete"
        reason = f"volumeRetention: deleting the cluster will {'delete' if deletes else 'keep'} its volumes"
        yield Step("update", "NdbCluster", ctx.name, reason, "data" if deletes else None)


def _waves(ctx: NdbContext, plan: Plan, node_type: NodeType) -> list[list[Restart]]:
    nodes = ctx.nodes(node_type)
    broken = restarts.broken(plan, nodes, ctx.now())
    running = [each for each in restarts.outdated(plan, nodes) if each.pod.ready]
    if node_type is not NodeType.DATA:
        return [broken, *restarts.one_at_a_time(running)]
    # No server is asked: the groups are those last reported, or else those that the ids imply.
    reported = {node.pod: node.node_group for node in status.reported_nodes(ctx)}
    groups: dict[int, list[int]] = {}
    for ordinal in range(plan.members):
        group = reported.get(ctx.names.pod(node_type, ordinal))
        groups.setdefault(ordinal // plan.spec.redundancy_level if group is None else group, []).append(
            ordinal
        )
    return [broken, *restarts.one_per_group(running, dict(sorted(groups.items())))]


def _restart(ctx: NdbContext, plan: Plan, restart: Restart) -> Step:
    pod, reason = restart.pod, ", ".join(restart.reasons)
    action = "restart-initial" if restarts.needs_initial(plan, pod) else "restart"
    if pod.node_type is NodeType.DATA and plan.spec.redundancy_level == 1:
        keeps_files = plan.spec.claim(NodeType.DATA) is not None
        return Step(action, "Pod", pod.name, reason, "availability" if keeps_files else "data")
    is_only_server = pod.node_type is NodeType.SQL and plan.spec.count(NodeType.SQL) == 1
    return Step(action, "Pod", pod.name, reason, "availability" if is_only_server and pod.ready else None)


def _replicas(ctx: NdbContext, node_type: NodeType) -> int:
    stateful_set = ctx.nodes(node_type).stateful_set
    return stateful_set.replicas if stateful_set else 0


def _scaling(ctx: NdbContext, plan: Plan, node_type: NodeType) -> Step:
    reason = f"{node_type.field}.nodeCount: from {_replicas(ctx, node_type)} to {plan.spec.count(node_type)}"
    return Step("update", "StatefulSet", ctx.names.workload(node_type), reason)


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
    secret, applied = pod_template.root_secret(ctx.names, new), ctx.copies.get(APPLIED_ROOT)
    is_another_secret = before.root_password_secret_name != after.root_password_secret_name
    if applied != ctx.secret(secret, PASSWORD_KEY) if applied else is_another_secret:
        yield Step("call", "NdbCluster", ctx.name, f"root gets the password in Secret {secret}")
