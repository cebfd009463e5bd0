"""The stages that bring pods in line with the plan."""

from contextlib import suppress
from functools import partial
from itertools import takewhile

from controller.kube.resources import POD_DISRUPTION_BUDGETS, PODS
from controller.ndb import circuit_breaker
from controller.ndb.actions import deleting, own_tables, stateful_sets, waiting
from controller.ndb.actions.children import annotate, save_plan
from controller.ndb.api.names import FILESYSTEM_KEY, START_ORDER, NodeType
from controller.ndb.clients.mgm.port import Management, ManagementError
from controller.ndb.context import NdbContext
from controller.ndb.decide import consent, data_loss, initial_restart, restarts
from controller.ndb.decide.restarts import Restart
from controller.ndb.stages import stopping
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Pod, read_pod
from controller.runtime import Continue, StageResult, Stop, Terminal
from informers import Conflict, Object, View


class _BudgetStatus(View, frozen=True):
    disrupted_pods: dict[str, str] | None = None


class _Budget(View, frozen=True):
    status: _BudgetStatus = _BudgetStatus()


def answer_waiting_pods(ctx: NdbContext) -> StageResult:
    """Tells each waiting data pod whether to keep its files. It runs even while paused, so that the pod can start."""
    pods = [pod for pod in ctx.nodes(NodeType.DATA).pods if initial_restart.is_open(pod)]
    if not pods or not ctx.has_plan:
        return Continue()
    management = ctx.nodes(NodeType.MANAGEMENT).pods
    is_served = not any(restarts.changed_fields(ctx.plan, pod) for pod in management)
    for pod in pods:
        order = initial_restart.order_for(pod, ctx.node_groups(), config_is_served=is_served)
        if order is None:
            ctx.wake_after(waiting.poll(ctx, "", f"the order of {pod.uid}").seconds)
            continue
        save_plan(ctx, initial_restart.with_order(ctx.plan, order))
        told = {START_ORDER: order.text, FILESYSTEM_KEY: order.key or None}
        annotate(ctx, deleting.pod_object(ctx, pod), told)
        if order.wipes:
            ctx.event(
                "InitialRestart", f"{pod.name} starts with --initial, and copies its data from a partner"
            )
    return Continue()


def replace_failing_pods(ctx: NdbContext) -> StageResult:
    """Replaces failing data and SQL pods without waiting for the earlier node types to be ready.

    Such a pod serves nobody, and its change may be the fix. Management pods are rolled out first anyway.
    """
    result: StageResult = Continue()
    for node_type in (NodeType.DATA, NodeType.SQL):
        nodes = ctx.nodes(node_type)
        failing = [pod for pod in nodes.pods if restarts.fails_by_itself(pod, ctx.now())]
        if not failing or nodes.stateful_set is None:
            continue
        if failing[-1].ordinal >= ctx.plan.spec.count(node_type):
            _lower_replicas(ctx, node_type)  # If this is refused, `scale_down` reports why.
        if restarts.awaits_earlier_types(ctx.plan, ctx.observed, node_type):
            continue
        if not isinstance(_apply(ctx, node_type), Continue):
            continue
        if wave := [restart for restart in _replaceable(ctx, node_type) if restart.pod in failing]:
            replaced = _replace_broken(ctx, wave)
            # A SQL server that waits for consent must not hold back the other types. Its own stage asks.
            if not isinstance(replaced, Terminal):
                result = replaced
    return result


def _replaceable(ctx: NdbContext, node_type: NodeType) -> list[Restart]:
    broken = restarts.broken(ctx.plan, ctx.nodes(node_type), ctx.now())
    if node_type is not NodeType.DATA or not broken:
        return broken
    with suppress(ManagementError):  # `reconcile_data_nodes` reports it.
        groups = ctx.node_groups()
        safe = (restart for restart in broken if restarts.safe_to_replace(restart, groups, ctx.now()))
        return [restart for restart in safe if data_loss.may_replace(restart.pod, groups, ctx.requests)]
    return []


def _replace_broken(ctx: NdbContext, wave: list[Restart]) -> StageResult:
    if wave[0].pod.node_type is NodeType.DATA and data_loss.may_restart_only_copy(ctx.plan, ctx.requests):
        save_plan(ctx, consent.used_on(ctx.plan, NodeType.DATA))
    return deleting.restart(ctx, wave)


def _spend_consent(ctx: NdbContext, node_type: NodeType) -> StageResult:
    """Spends the consent once these nodes are done, so that a spec which interrupts the rollout needs its own."""
    if ctx.plan.consent_used_on is node_type:
        save_plan(ctx, consent.spent(ctx.plan, ctx.requests))
    return Continue()


def readiness(ctx: NdbContext) -> StageResult:
    """Waits until the node types that already follow the plan are ready, before the next type is disturbed.

    The check ends at the first type that does not follow the plan, since that may be why later ones are down.
    """
    for node_type in takewhile(partial(follows_plan, ctx), NodeType):
        if unready := ctx.nodes(node_type).unready(required_count(ctx, node_type)):
            return waiting.for_pods(ctx, node_type, unready)
    return Continue()


def follows_plan(ctx: NdbContext, node_type: NodeType) -> bool:
    """Whether nothing is left to do for these nodes but to wait for them."""
    nodes = ctx.nodes(node_type)
    due = restarts.outdated(ctx.plan, nodes) or restarts.broken(ctx.plan, nodes, ctx.now())
    in_doubt = node_type is NodeType.DATA and len(ctx.plan.served) > 1
    return not due and not in_doubt and stateful_sets.is_applied(ctx, node_type)


def scale_down(ctx: NdbContext) -> StageResult:
    """Removes surplus pods, before their slots vanish from the configuration.

    Surplus data pods are ones that were asked for by mistake and never joined a node group.
    """
    for node_type in (NodeType.SQL, NodeType.DATA):
        if not isinstance(result := _lower_replicas(ctx, node_type), Continue):
            return result
        nodes, count = ctx.nodes(node_type), ctx.plan.spec.count(node_type)
        if nodes.stateful_set and (surplus := [pod.name for pod in nodes.pods if pod.ordinal >= count]):
            return Stop("ScalingDown", f"still running: {waiting.listed(surplus)}")
    return Continue()


def _lower_replicas(ctx: NdbContext, node_type: NodeType) -> StageResult:
    nodes, count = ctx.nodes(node_type), ctx.plan.spec.count(node_type)
    if nodes.stateful_set is None or nodes.stateful_set.replicas <= count:
        return Continue()
    surplus = [pod for pod in nodes.pods if pod.ordinal >= count and not pod.deleting]
    if isinstance(result := own_tables.allow_removal(ctx, surplus), Continue):
        ctx.patch(nodes.stateful_set.object, {"spec": {"replicas": count}}, if_unchanged=False, verify=True)
        for pod in surplus:
            deleting.report_lost_files(ctx, pod)
    return result


def reconcile_management_nodes(ctx: NdbContext) -> StageResult:
    result = _roll_one_at_a_time(ctx, NodeType.MANAGEMENT)
    last = restarts.last_server_may_go(ctx.plan, ctx.observed, ctx.now())
    stateful_set = ctx.nodes(NodeType.MANAGEMENT).stateful_set
    if not last or stateful_set is None or not stateful_set.observed:
        return result
    # A node starts before its pod is ready, and a cache that lags could hide both. So the pods are read once more.
    if any(sum(node.started for node in answer.data_nodes) > 1 for answer in ctx.reports.answers.values()):
        return result
    data = ctx.read_all(PODS, ctx.names.pod_labels(NodeType.DATA))
    return result if sum(read_pod(pod).ready for pod in data) > 1 else deleting.restart(ctx, last)


def reconcile_sql_servers(ctx: NdbContext) -> StageResult:
    result = _roll_one_at_a_time(ctx, NodeType.SQL)
    return _spend_consent(ctx, NodeType.SQL) if isinstance(result, Continue) else result


def reconcile_data_nodes(ctx: NdbContext) -> StageResult:
    if not isinstance(result := _apply(ctx, NodeType.DATA), Continue):
        return result
    plan, nodes = ctx.plan, ctx.nodes(NodeType.DATA)
    broken, due = restarts.broken(plan, nodes, ctx.now()), restarts.outdated(plan, nodes)
    if not broken:
        if unready := nodes.unready(required_count(ctx, NodeType.DATA)):
            return waiting.for_pods(ctx, NodeType.DATA, unready)
        if plan.complete and not due:
            return _spend_consent(ctx, NodeType.DATA)
    groups = ctx.node_groups()
    if safe := _replaceable(ctx, NodeType.DATA):
        return _replace_broken(ctx, safe)
    if down := restarts.required_nodes_down(groups):
        return waiting.for_data_nodes(ctx, groups, down)
    due = [restart for restart in due if restart.pod.ready] or _started_on_abandoned_config(ctx, groups)
    return _restart_next_wave(ctx, groups, due) if due else _spend_consent(ctx, NodeType.DATA)


def _restart_next_wave(ctx: NdbContext, groups: NodeGroups, due: list[Restart]) -> StageResult:
    if ctx.plan.spec.redundancy_level == 1:
        if not data_loss.may_restart_only_copy(ctx.plan, ctx.requests):
            command = consent.command(ctx.names, ctx.plan, data_loss.cost_of_restart(ctx.plan))
            return Terminal("ConsentNeeded", f"to restart the only copy of the data, run: {command}")
        save_plan(ctx, consent.used_on(ctx.plan, NodeType.DATA))
    # A management server that hangs or misses a node may be an arbitrator that does not work.
    if faults := ctx.faults():
        return waiting.poll(
            ctx, "AwaitingManagementNodes", f"no data node is restarted while {faults[0].message}"
        )
    if not isinstance(result := stopping.back_off(ctx), Continue):
        return result
    # Also checked here, before the budget is closed, since that write would wake the next sync at once.
    if deleting.has_unseen_failure(ctx, NodeType.DATA):
        return deleting.await_cache(NodeType.DATA)
    wave = restarts.next_wave(due, groups)
    # If admission refuses the deletion, no node must be stopped for it, nor the budget be closed at each try.
    for restart in wave:
        ctx.check_delete(deleting.pod_object(ctx, restart.pod))
    if evicted := _close_budget(ctx):
        return waiting.poll(ctx, "AwaitingDataNodes", f"{waiting.listed(evicted)} is being evicted")
    # A node in no group has no transactions, and would hang in an orderly stop.
    if all(restarts.stops_itself(restart.pod) or restart.pod.ordinal in groups.ungrouped for restart in wave):
        return deleting.restart_running(ctx, wave)
    return stopping.begin(ctx, wave)


def _close_budget(ctx: NdbContext) -> list[str]:
    """Stops evictions until the next sync, and returns the pods whose eviction was admitted before.

    A budget learns of a deletion a moment late, and a waiting drain could take the partner in that moment.
    A change of its spec holds at once.
    """
    budget = ctx.get(POD_DISRUPTION_BUDGETS, ctx.names.budget(NodeType.DATA))
    if budget is None:
        raise Conflict("the data nodes' disruption budget is gone")
    if not (evicted := _admitted_evictions(budget)):
        closed = {"spec": {"minAvailable": ctx.plan.spec.count(NodeType.DATA)}}
        evicted = _admitted_evictions(ctx.patch(budget, closed, if_unchanged=False, verify=True))
    return evicted


def _admitted_evictions(budget: Object) -> list[str]:
    return sorted(budget.view(_Budget).status.disrupted_pods or ())


def _roll_one_at_a_time(ctx: NdbContext, node_type: NodeType) -> StageResult:
    if not isinstance(result := _apply(ctx, node_type), Continue):
        return result
    nodes = ctx.nodes(node_type)
    if broken := restarts.broken(ctx.plan, nodes, ctx.now()):
        return deleting.restart(ctx, broken)
    if blocking := restarts.holding_needed_ids(ctx.plan, nodes):
        return deleting.restart_running(ctx, blocking[-1:])
    if unready := nodes.unready(required_count(ctx, node_type)):
        return waiting.for_pods(ctx, node_type, unready)
    waves = restarts.one_at_a_time(restarts.outdated(ctx.plan, nodes))
    if not waves:
        return Continue()
    problems = []
    # Try each server: the one that cannot arbitrate may be the one that most needs its restart.
    for wave in waves:
        if node_type is NodeType.SQL or not (problem := _arbitrator_problem(ctx, wave[0].pod)):
            return deleting.restart_running(ctx, wave)
        problems.append(problem)
    return waiting.poll(ctx, "AwaitingManagementNodes", problems[0])


def _apply(ctx: NdbContext, node_type: NodeType) -> StageResult:
    # Writing the StatefulSet would also remove surplus servers, without asking what they hold.
    if node_type is NodeType.SQL and not isinstance(result := _lower_replicas(ctx, node_type), Continue):
        return result
    if not isinstance(result := stateful_sets.apply(ctx, node_type), Continue):
        return result
    stateful_set = ctx.nodes(node_type).stateful_set
    return Continue() if stateful_set and stateful_set.observed else waiting.for_kubernetes(ctx, node_type)


def required_count(ctx: NdbContext, node_type: NodeType) -> int:
    """How many pods must be ready. New data nodes do not count: they may need the others' restart in order to start."""
    return (ctx.plan.committed if node_type is NodeType.DATA else 0) or ctx.plan.spec.count(node_type)


def _arbitrator_problem(ctx: NdbContext, leaving: Pod) -> str:
    """Why the other management server cannot arbitrate while `leaving` restarts, or empty if it can.

    Without an arbitrator, one failing data node takes its partner down with it.
    """
    reports = ctx.reports
    blind = {
        name
        for name, status in reports.answers.items()
        if not any(node.started for node in status.data_nodes)
    }
    for other in ctx.nodes(NodeType.MANAGEMENT).ready:
        if other.name == leaving.name:
            continue
        if error := reports.errors.get(other.name):
            return f"{leaving.name} is not restarted while {other.name} does not answer: {error}"
        # If `leaving` has no contact either, it is no arbitrator, and the change may be the fix.
        if ctx.nodes(NodeType.DATA).ready and other.name in blind and leaving.name not in blind:
            return f"{leaving.name} is not restarted until {other.name} has contact with the data nodes"
    return ""


def _started_on_abandoned_config(ctx: NdbContext, groups: NodeGroups) -> list[Restart]:
    """Data nodes whose container restarted on a version of config.ini that a later spec has since replaced."""
    plan = ctx.plan
    current = plan.served[plan.config_version]
    if set(plan.served.values()) == {current}:
        return []
    server, _ = ctx.management_answer()
    running = [pod for pod in groups.nodes.ready if groups.is_started(pod.ordinal)]

    def versions(port: Management) -> list[int]:
        return [port.config(server.address, groups.id(pod.ordinal)).generation for pod in running]

    started_on = circuit_breaker.management_server(ctx, server, versions)
    return [
        Restart(pod, (f"it started with version {version} of config.ini",))
        for pod, version in zip(running, started_on, strict=True)
        if plan.served.get(version, current) != current
    ]
