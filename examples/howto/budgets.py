"""A controller of a built-in kind: each Deployment that asks for one gets a PodDisruptionBudget."""

from lightkube.models.meta_v1 import ObjectMeta
from lightkube.models.policy_v1 import PodDisruptionBudgetSpec
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.policy_v1 import PodDisruptionBudget

from kubestage import Continue, Controller, StageResult, SyncContext, owns, resources

LABELS = {"app.kubernetes.io/managed-by": "budgets"}


def keep_budget(ctx: SyncContext) -> StageResult:
    spec, wanted = ctx.object.model(Deployment).spec, []
    if spec and ctx.object.annotations.get("example.com/budget") == "true":
        budget = PodDisruptionBudget(
            metadata=ObjectMeta(name=ctx.name, labels=LABELS),
            spec=PodDisruptionBudgetSpec(maxUnavailable=1, selector=spec.selector),
        )
        wanted.append(ctx.apply(resources.POD_DISRUPTION_BUDGETS, budget))
    ctx.prune(resources.POD_DISRUPTION_BUDGETS, keep=wanted)
    return Continue()


CONTROLLER = Controller(
    name="budgets",
    resource=resources.DEPLOYMENTS,
    stages=[keep_budget],
    watches=[owns(resources.POD_DISRUPTION_BUDGETS, LABELS)],
)
