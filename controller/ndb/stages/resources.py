"""Everything that the pods need, created if it is missing and repaired if it was edited."""

from controller.kube.resources import POD_DISRUPTION_BUDGETS, SERVICE_ACCOUNTS
from controller.ndb.actions import pod_metadata, stateful_sets
from controller.ndb.actions.children import apply, save_plan
from controller.ndb.api.names import NodeType
from controller.ndb.context import NdbContext
from controller.ndb.manifests import objects
from controller.ndb.stages import credentials, node_certificates, rollout, sql_certificates
from controller.ndb.stages.services import keep_services
from controller.runtime import Continue, StageResult, result_of


def ensure_resources(ctx: NdbContext) -> StageResult:
    for node_type in NodeType:
        apply(ctx, POD_DISRUPTION_BUDGETS, objects.budget(ctx.names, ctx.plan, node_type))
    save_plan(ctx, ctx.plan)
    secrets = credentials.ensure_secrets(ctx)
    if not isinstance(secrets, Continue):
        return secrets
    node_certificates.ensure_secrets(ctx)
    sql_certificates.ensure_secrets(ctx)
    apply(ctx, SERVICE_ACCOUNTS, objects.service_account(ctx.names))
    keep_services(ctx)
    _ensure_stateful_sets(ctx)
    return Continue()


def label_pods(ctx: NdbContext) -> StageResult:
    """Gives running pods the spec's labels and annotations."""
    for pod, patch in pod_metadata.patches(ctx, ctx.plan):
        ctx.patch(pod, patch, if_unchanged=False, verify=True)
    return Continue()


def check_resources(ctx: NdbContext) -> StageResult:
    """Fails if admission overrides a Service, budget or policy. It runs last, so that no repair waits for that."""
    return next(map(result_of, ctx.overridden.values()), Continue())


def _ensure_stateful_sets(ctx: NdbContext) -> None:
    """Creates missing StatefulSets. In a new cluster each node type starts once the one before it is up."""
    for node_type in NodeType:
        if node_type is NodeType.SQL and ctx.plan.restoring:
            return
        if ctx.nodes(node_type).stateful_set is None:
            stateful_sets.create(ctx, node_type)
        count = ctx.plan.spec.count(node_type)
        if not ctx.was_up and (
            ctx.nodes(node_type).unready(count) or not rollout.follows_plan(ctx, node_type)
        ):
            return
