"""The stages that store a plan: the first one, one that interrupts a stuck rollout, and the next after a rollout."""

from datetime import datetime, timedelta

from controller.kube.resources import CONFIG_MAPS
from controller.ndb import proposal
from controller.ndb.actions import certificate_store, storage_status, waiting
from controller.ndb.actions.children import save_plan
from controller.ndb.api.names import PAUSED, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import backup_turn, consent, initial_restart, planning, restarts
from controller.ndb.decide.backup_turn import AWAITING_BACKUP, HELD
from controller.ndb.proposal import Proposal
from controller.ndb.stages import credentials
from controller.ndb.stages.redistribution import REDISTRIBUTING
from controller.ndb.stages.sql_certificates import RENEWING
from controller.runtime import Continue, RequeueAfter, StageResult, Stop, Terminal
from controller.runtime.conditions import SYNCED
from controller.runtime.stopped_stages import stored_in

REFUSED = "SpecRefused"

# A rollout with no error counts as stuck once it has waited this long for one thing.
STUCK_AFTER = timedelta(minutes=3)
# A backup that ends wakes the cluster. This is for one whose finalizer was removed by hand.
_BACKUP_SECONDS = 30


def check_pause(ctx: NdbContext) -> StageResult:
    if ctx.requests.paused:
        _offer_turn_to_backups(ctx)
        return Stop("Paused", f"nothing is changed until the annotation {PAUSED} is removed")
    return Continue()


def _offer_turn_to_backups(ctx: NdbContext) -> None:
    config = ctx.child(CONFIG_MAPS, ctx.names.config_map)
    if config is None or HELD in config.annotations or not ctx.has_plan or ctx.plan.complete:
        return
    if not backup_turn.obstacle_in_rollout(ctx.plan, ctx.observed):
        ctx.patch(config, {"metadata": {"annotations": {HELD: "true"}}})


def resume_rollout(ctx: NdbContext) -> StageResult:
    """Lets a backup that began during a pause end before the rollout goes on."""
    config = ctx.child(CONFIG_MAPS, ctx.names.config_map)
    if config is None or HELD not in config.annotations:
        return Continue()
    if backup := backup_turn.running_backup(ctx, config):
        return _await_backup(backup)
    ctx.patch(config, {"metadata": {"annotations": {HELD: None}}}, verify=True)
    return Continue()


def _await_backup(backup: str) -> StageResult:
    message = f"the change is rolled out once the backup {backup} has ended; deleting it would cancel it"
    return RequeueAfter(_BACKUP_SECONDS, AWAITING_BACKUP, message)


def ensure_plan(ctx: NdbContext) -> StageResult:
    if ctx.has_plan:
        _note_first_start(ctx)
        _review_consent(ctx)
        return Continue()
    running = [nodes.stateful_set for nodes in ctx.observed.values() if nodes.stateful_set]
    if not all(stateful_set.observed for stateful_set in running):
        return Stop("AwaitingKubernetes", "a StatefulSet's latest change has not been observed yet")
    first = proposal.first_proposal(ctx)
    if first.plan is None:
        return Terminal(REFUSED, first.refusal)
    ctx.plan = first.plan
    if first.keys or running:
        credentials.save_copies(ctx, first.keys)
    if first.certificates:
        certificate_store.save(ctx, first.certificates)
    if running:
        save_plan(ctx, first.plan)
        ctx.event("TakenOver", "The running cluster was taken over as it is")
        _accept(ctx, proposal.next_proposal(ctx))
    return Continue()


def accept_correction(ctx: NdbContext) -> StageResult:
    """Lets a new spec interrupt a stuck rollout, since it may be the fix."""
    proposed = proposal.next_proposal(ctx, to_check=True)
    if proposed.plan is not None and _is_stuck(ctx):
        _accept(ctx, proposed)
    return Continue()


def patch_config(ctx: NdbContext) -> StageResult:
    """Writes the next spec, if there is one, into the ConfigMap. First it marks the present plan complete."""
    if not ctx.plan.complete:
        # If the end of an initial restart could not be recorded, the plan still names the key that it has retired.
        pods = ctx.nodes(NodeType.DATA).ready
        if open_orders := [pod.name for pod in pods if pod.order.startswith(initial_restart.INITIAL)]:
            message = f"the initial restart of {waiting.listed(open_orders)} is not recorded yet"
            return waiting.poll(ctx, "AwaitingDataNodes", message)
        credentials.drop_unused_keys(ctx)
        completed = planning.completed(ctx.plan)
        # A consent that this rollout did not need lapses, unless it was given for a spec that is waiting.
        is_awaited = proposal.next_proposal(ctx).plan is not None
        save_plan(ctx, completed if is_awaited else consent.spent(completed, ctx.requests))
    proposed = proposal.next_proposal(ctx, to_check=True)
    if backup := _backup_to_await(ctx, proposed):
        return _await_backup(backup)
    proposed = _accept(ctx, proposed)
    if proposed.refusals:
        return Terminal(REFUSED, proposed.refusal)
    if proposed.plan is not None:
        return RequeueAfter(0, "NewPlan", f"generation {proposed.plan.generation} is the plan now")
    return Continue()


def _backup_to_await(ctx: NdbContext, proposed: Proposal) -> str:
    """A correction does not ask this: a cluster in trouble goes before its backup."""
    if proposed.plan is None or not backup_turn.disturbs(ctx.plan, proposed.plan):
        return ""
    return backup_turn.running_backup(ctx, ctx.child(CONFIG_MAPS, ctx.names.config_map))


def _accept(ctx: NdbContext, proposed: Proposal) -> Proposal:
    proposed = proposal.dry_run_checked(ctx, proposed)
    if proposed.plan is not None:
        if proposed.keys:
            credentials.save_copies(ctx, proposed.keys)
        if proposed.certificates:
            certificate_store.save(ctx, proposed.certificates)
        save_plan(ctx, consent.spent_by_new_spec(proposed.plan, ctx.requests))
    return proposed


def _review_consent(ctx: NdbContext) -> None:
    """Lets an unneeded consent lapse, so that it cannot cover a later change, such as one by an autoscaler."""
    plan, idle_since = consent.reviewed(ctx.plan, ctx.requests, ctx.now()), None
    if plan.complete and plan.consent_used_on is None and consent.unspent(plan, ctx.requests):
        proposed = proposal.next_proposal(ctx)
        if proposed.plan is None and not proposed.refusals:
            idle_since = plan.consent_idle_since or ctx.now()
            ctx.wake_after((idle_since + consent.LONGEST_IDLE - ctx.now()).total_seconds())
    if (plan := plan.but(consent_idle_since=idle_since)) != ctx.plan:
        save_plan(ctx, plan)


def _note_first_start(ctx: NdbContext) -> None:
    """Records that the data nodes may hold data. One ready pod shows this, since a first start needs every node."""
    nodes = ctx.nodes(NodeType.DATA)
    if not ctx.plan.started and nodes.ready and nodes.stateful_set:
        count = min(ctx.plan.spec.count(NodeType.DATA), nodes.stateful_set.replicas)
        save_plan(ctx, ctx.plan.but(members=count, committed=count))


def _is_stuck(ctx: NdbContext) -> bool:
    observed = ctx.observed
    if storage_status.missing_classes(ctx) or not ctx.is_usable(ctx.plan.tls):
        return True
    if any(
        restarts.is_failing_or_overdue(pod, ctx.now()) for nodes in observed.values() for pod in nodes.pods
    ):
        return True
    if ctx.plan.complete and any(
        nodes.unready(ctx.plan.spec.count(node_type)) for node_type, nodes in observed.items()
    ):
        return True  # No rollout is under way, and the node that is down may need this very change.
    synced = ctx.condition(SYNCED) or {}
    harmless = (REFUSED, "Paused", AWAITING_BACKUP, RENEWING)
    last = [blocker for blocker in stored_in(ctx.status) if blocker.reason not in harmless]
    if any(blocker.verb in ("failed", "refused") for blocker in last):
        return True
    waits = any(blocker.reason != REDISTRIBUTING for blocker in last)
    return waits and (
        ctx.plan.complete or ctx.now() - datetime.fromisoformat(synced["lastTransitionTime"]) >= STUCK_AFTER
    )
