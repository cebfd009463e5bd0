"""The status, filled in after every sync."""

from collections.abc import Iterator

import msgspec

from controller.ndb import proposal
from controller.ndb.actions import storage_status, tls_status, waiting
from controller.ndb.api.names import ALLOW_DISRUPTION, UNCHECKED_PARAMETERS, NodeType
from controller.ndb.api.spec import NodeHealth, Spec
from controller.ndb.clients.mgm.port import ClusterStatus, ManagementError
from controller.ndb.context import NdbContext
from controller.ndb.decide import consent, health, planned_downtime, repairs, restarts
from controller.ndb.stages import database_metrics, network
from controller.ndb.stages.accept_spec import REFUSED
from controller.ndb.state.observed import Nodes
from controller.runtime import Outcome
from informers import Selector

UP_TO_DATE = "UpToDate"
HEALTHY = "Healthy"
CHECKS_SKIPPED = "ChecksSkipped"
DISRUPTION_ALLOWED = "DisruptionAllowed"

HEALTH_SECONDS = 30
# Reports lag, so an unhealthy one that differs from the last is checked again soon.
_RECHECK_SECONDS = 3

_READY_FIELDS = {
    NodeType.MANAGEMENT: "readyManagementNodes",
    NodeType.DATA: "readyDataNodes",
    NodeType.SQL: "readyMySQLServers",
}
_MOST_ERRORS = 20


def report(ctx: NdbContext, outcome: Outcome) -> None:
    if ctx.object.deleting:
        return
    ctx.wake_after(HEALTH_SECONDS, routine=True)
    errors = _errors(ctx, outcome)
    spec = ctx.plan.spec if ctx.has_plan else proposal.live_spec(ctx)
    if spec is not None:
        _report_counts(ctx, spec)
    _report_progress(ctx, outcome, errors)
    if ctx.has_plan and ctx.was_up:
        _report_health(ctx, outcome)
    if ctx.has_plan:
        database_metrics.report(ctx, reported_nodes(ctx))
        storage_status.report_risk(ctx)
        _report_consent(ctx)
        network.report_missing_policy(ctx)
        tls_status.report(ctx, outcome, errors)
    _report_unchecked(ctx)


def _report_consent(ctx: NdbContext) -> None:
    kind = consent.unspent(ctx.plan, ctx.requests)
    if not kind:
        ctx.remove_condition(DISRUPTION_ALLOWED)
        return
    message = (
        f"The annotation {ALLOW_DISRUPTION} consents to {kind} for one rollout. To withdraw that, remove it"
    )
    if since := ctx.plan.consent_idle_since:
        message += f". No change needs it, so it lapses at {since + consent.LONGEST_IDLE:%H:%M:%S} UTC"
    ctx.set_condition(DISRUPTION_ALLOWED, True, "UnspentConsent", message)


def _report_unchecked(ctx: NdbContext) -> None:
    if not ctx.requests.unchecked:
        ctx.remove_condition(CHECKS_SKIPPED)
        return
    names = waiting.listed([repr(name) for name in ctx.requests.unchecked])
    message = (
        f"Changes of {names} are not checked for as long as the annotation {UNCHECKED_PARAMETERS} stands"
    )
    ctx.set_condition(CHECKS_SKIPPED, True, "UncheckedParameters", message)


def _errors(ctx: NdbContext, outcome: Outcome) -> list[str]:
    errors = outcome.message.splitlines() if outcome.failed else []
    if ctx.has_plan and not outcome.converged and outcome.reason != REFUSED:
        # The stage that would refuse it was not reached, and the user should not have to wait for that.
        errors += proposal.next_proposal(ctx).refusals
    if ctx.has_plan:
        errors += storage_status.missing_classes(ctx)
    for nodes in ctx.observed.values():
        errors += [f"Pod {pod.name}: {error}" for pod in nodes.pods for error in pod.errors(ctx.now())]
        if ctx.has_plan:
            errors += _suspected_change(ctx, nodes)
    if ctx.has_plan:
        errors += tls_status.hints(ctx)
    return errors[:_MOST_ERRORS]


def _suspected_change(ctx: NdbContext, nodes: Nodes) -> Iterator[str]:
    """Names the fields in which failing pods differ from healthy ones, since a node's error may give no cause."""
    plan = ctx.plan
    failing = [
        pod.name for pod in nodes.pods if pod.errors(ctx.now()) and not restarts.changed_fields(plan, pod)
    ]
    ready = (restart.pod for restart in restarts.outdated(plan, nodes) if restart.pod.ready)
    comparable = (pod for pod in ready if restarts.inputs_of(plan, pod) is not None)
    well = [pod for pod in comparable if restarts.changed_fields(plan, pod)]
    if failing and well:
        fields = sorted({field for pod in well for field in restarts.changed_fields(plan, pod)})
        yield (
            f"Failing since the change of {', '.join(fields)}: {waiting.listed(failing)}. "
            f"Running well, and without that change so far: {waiting.listed([pod.name for pod in well])}"
        )


def _report_counts(ctx: NdbContext, spec: Spec) -> None:
    for node_type, nodes in ctx.observed.items():
        ctx.status[_READY_FIELDS[node_type]] = f"Ready:{len(nodes.ready)}/{spec.count(node_type)}"
    servers = ctx.nodes(NodeType.SQL)
    ctx.status["mysqlServers"] = servers.stateful_set.replicas if servers.stateful_set else 0
    ctx.status["mysqlSelector"] = str(Selector.of(ctx.names.pod_labels(NodeType.SQL)))
    if servers.stateful_set and not spec.mysql_node.root_password_secret_name:
        ctx.status["generatedRootPasswordSecretName"] = ctx.names.generated_root_secret
    else:
        ctx.status.pop("generatedRootPasswordSecretName", None)


def _report_progress(ctx: NdbContext, outcome: Outcome, errors: list[str]) -> None:
    before = dict(ctx.condition(UP_TO_DATE) or {})
    generation = ctx.object.generation
    if outcome.converged:
        message = f"NdbCluster Spec generation {generation} was successfully applied to the MySQL Cluster"
        ctx.set_condition(UP_TO_DATE, True, "SyncSuccess", message)
        if ctx.status.get("processedGeneration") != generation:
            ctx.event("SyncSuccess", message, action="Synced", once=True)
        ctx.status["processedGeneration"] = generation
        return
    if ctx.has_plan and ctx.plan.complete and ctx.plan.generation < generation:
        ctx.status["processedGeneration"] = ctx.plan.generation
    if errors:
        is_needed = outcome.reason == waiting.LAST_COPY  # the pods' errors do not say what to do
        message = "\n".join([*errors, outcome.message] if is_needed else errors)
        ctx.set_condition(UP_TO_DATE, False, "SyncError", message)
        if before.get("message") != message:
            ctx.event("SyncError", message, action="None", warning=True, once=True)
    elif outcome.reason == "Paused":
        ctx.set_condition(UP_TO_DATE, False, "Paused", outcome.message)
    elif ctx.was_up and ctx.has_plan and ctx.plan.complete and ctx.plan.generation == generation:
        ctx.set_condition(UP_TO_DATE, False, "Recovering", outcome.message)
    else:
        message = outcome.message
        if ctx.has_plan and ctx.plan.generation != generation:
            message += f"; generation {generation} waits until generation {ctx.plan.generation} is rolled out"
        ctx.set_condition(
            UP_TO_DATE, False, "SpecUpdateInProgress" if ctx.was_up else "InitialSystemRestart", message
        )


def _report_health(ctx: NdbContext, outcome: Outcome) -> None:
    before = reported_nodes(ctx)
    faults = ctx.faults()
    fault_lines = [_describe_fault(ctx, fault) for fault in faults]
    try:
        server, status = ctx.management_answer()
    except ManagementError as error:
        reason, lines = _without_a_report(ctx, outcome)
        ctx.set_condition(HEALTHY, False, reason, "\n".join([*lines, str(error), *fault_lines]))
        unknown = [msgspec.structs.replace(node, state="UNKNOWN") for node in before]
        ctx.status["nodes"] = msgspec.to_builtins(unknown)
        return
    data, restarting = ctx.nodes(NodeType.DATA), _restarting(ctx, outcome, status)
    found = health.assess(ctx.names, ctx.plan, server.name, status, data, before, restarting)
    found = health.with_empty_start(found, ctx.names, ctx.plan)
    ctx.status["nodes"] = msgspec.to_builtins(list(found.nodes))
    if faults:
        reason = health.reason_with_faults(found, faults, restarting)
        ctx.set_condition(
            HEALTHY, False, reason, "\n".join(fault_lines if found.healthy else [found.message, *fault_lines])
        )
    else:
        ctx.set_condition(HEALTHY, found.healthy, found.reason, found.message)
    if not found.healthy and found.nodes != before:
        ctx.wake_after(_RECHECK_SECONDS)


def _without_a_report(ctx: NdbContext, outcome: Outcome) -> tuple[str, list[str]]:
    """The reason of `Healthy`, and what the pods show, when no management server answers."""
    if not ctx.nodes(NodeType.DATA).ready:
        return health.CLUSTER_DOWN, ["No data pod is ready"]
    restarting = _restarting(ctx, outcome, None)
    unready = {
        ctx.names.pod(node_type, ordinal)
        for node_type, nodes in ctx.observed.items()
        for ordinal in nodes.unready(ctx.plan.spec.count(node_type))
    }
    is_planned = restarting >= unready | ctx.reports.errors.keys()
    return health.RESTARTING if is_planned else "ManagementUnreachable", []


def _restarting(ctx: NdbContext, outcome: Outcome, status: ClusterStatus | None) -> set[str]:
    is_advancing = outcome.lost_a_race or not (outcome.failed or ctx.requests.paused)
    pods = planned_downtime.restarting_pods(
        ctx.names, ctx.plan, ctx.observed, status, ctx.now(), is_advancing=is_advancing
    )
    return set(pods)


def _describe_fault(ctx: NdbContext, fault: repairs.Fault) -> str:
    repair = repairs.describe_repair(ctx.plan, fault, ctx.observed, ctx.now(), paused=ctx.requests.paused)
    return f"{fault.message}; {repair}"


def reported_nodes(ctx: NdbContext) -> tuple[NodeHealth, ...]:
    """The nodes in the stored status. Empty under the Go operator's CRD, which has no such field."""
    return msgspec.convert(ctx.status.get("nodes") or (), tuple[NodeHealth, ...])
