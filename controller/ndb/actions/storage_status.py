"""What the status says about volumes: nodes that run without them, and claims that cannot get one."""

from datetime import timedelta

from controller.ndb.api.names import EPHEMERAL, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss

DATA_AT_RISK = "DataAtRisk"

# A claim without a class can still bind to a volume without one, which takes a few seconds.
_BINDING = timedelta(seconds=15)

_RISKS = {
    NodeType.DATA: "The data nodes have no volumes: the data is lost if all pods of a node group go at once",
    NodeType.SQL: (
        "The SQL servers have no volumes: one that restarts loses what only it holds, such as tables outside NDB"
    ),
}


def report_risk(ctx: NdbContext) -> None:
    plan = ctx.plan
    without = [node_type for node_type in _RISKS if plan.spec.claim(node_type) is None]
    moving = [
        node_type
        for node_type in plan.moving
        if any(not data_loss.keeps_files(plan, pod) for pod in ctx.nodes(node_type).pods)
    ]
    if without and ctx.requests.throwaway:
        nodes = " and ".join(node_type.plural for node_type in without)
        message = (
            f"The {nodes} have no volumes, as the annotation {EPHEMERAL} asks: their files go with their pods"
        )
        ctx.set_condition(DATA_AT_RISK, False, "Throwaway", message)
    elif without or moving:
        lines = [f"{_RISKS[node_type]}. {_remedy(ctx, node_type)}" for node_type in without]
        lines += [f"The {node_type.plural} are being moved onto volumes" for node_type in moving]
        ctx.set_condition(DATA_AT_RISK, True, "DataAtRisk" if without else "Moving", "\n".join(lines))
    else:
        ctx.set_condition(DATA_AT_RISK, False, "OnVolumes", "The data nodes and SQL servers have volumes")


def _remedy(ctx: NdbContext, node_type: NodeType) -> str:
    if node_type is NodeType.DATA and ctx.plan.spec.redundancy_level == 1:
        return "With redundancyLevel 1 they cannot be moved: dump the data, and load it into a new cluster"
    return (
        f"To move them onto volumes one at a time, add `pvcSpec: {{}}` to spec.{node_type.field}; "
        f"if the data does not matter, set the annotation {EPHEMERAL}=true"
    )


def missing_classes(ctx: NdbContext) -> list[str]:
    """Reports claims that are stuck because there is no default storage class.

    The API server assigns the default class even to existing claims, so a claim without a class proves this.
    """
    problems = []
    for node_type, nodes in ctx.observed.items():
        waiting = [
            claim.object for claim in nodes.claims if not claim.bound and "storageClassName" not in claim.spec
        ]
        if not waiting or ctx.plan.spec.claim(node_type) is None:
            continue
        left = (waiting[0].created or ctx.now()) + _BINDING - ctx.now()
        if left > timedelta(0):
            ctx.wake_after(left.total_seconds())
            continue
        problems.append(
            f"The claims of the {node_type.plural} get no volumes, because there is no default storage class. "
            f"Name a class in spec.{node_type.field}.pvcSpec.storageClassName, or make one the default. "
            "Or, for a throwaway cluster whose data goes with its pods, leave out pvcSpec and run: "
            + ctx.names.annotate_command(EPHEMERAL, "true")
        )
    return problems
