"""Changes that cannot be made to a cluster as it is.

They are judged against what was really applied, not against the previous spec, so that someone who typed
40 for 4 can always take it back.
"""

from collections.abc import Iterator

from controller.ndb import parameters, restarts, volumes
from controller.ndb.names import ALLOW_DISRUPTION, UNCHECKED_PARAMETERS, NodeType
from controller.ndb.observed import Observed
from controller.ndb.parameters import Restart
from controller.ndb.plan import Plan
from controller.ndb.spec import Requests

_TAKES = {
    Restart.SYSTEM: "takes all data nodes down at once",
    Restart.INITIAL_SYSTEM: "takes all data nodes down and wipes them",
}


def refusals(plan: Plan, successor: Plan, requests: Requests, observed: Observed) -> list[str]:
    old, new = plan.spec, successor.spec
    if new.redundancy_level != old.redundancy_level:
        return [f"spec.redundancyLevel: cannot change from {old.redundancy_level}; create a new cluster"]
    found = []
    if new.count(NodeType.DATA) < plan.committed:
        found.append(f"spec.dataNode.nodeCount: cannot fall below the {plan.committed} nodes that hold data")
    if new.mysql_node.connection_pool_size < plan.settled_pool_size:
        found.append(f"spec.mysqlNode.connectionPoolSize: cannot fall below {plan.settled_pool_size}")
    for node_type, nodes in observed.items():
        has_run = node_type is NodeType.DATA or plan.complete or any(pod.has_run for pod in nodes.pods)
        in_use = plan.started and has_run
        if cause := volumes.refusal(old.claim(node_type), new.claim(node_type), nodes, in_use=in_use):
            found.append(f"spec.{node_type.field}.pvcSpec: {cause}")
    if plan.started:
        found += _whole_cluster_parameters(plan, successor, requests)
    if plan.started and new.redundancy_level == 1:
        found += _only_copy(plan, successor, requests, observed)
    return found


def _whole_cluster_parameters(plan: Plan, successor: Plan, requests: Requests) -> Iterator[str]:
    old, new = plan.spec.data_node.config, successor.spec.data_node.config
    values = parameters.meaning("ndbd", new)
    for change in parameters.changes("ndbd", old, new, requests.unchecked):
        is_taken_back = plan.settled_parameters.get(change.name) == values.get(change.name, "")
        if change.restart in _TAKES and not is_taken_back:
            yield (
                f"spec.dataNode.config: a change of {change.name} {_TAKES[change.restart]}; if a rolling restart "
                f"is enough in your version, name it in the annotation {UNCHECKED_PARAMETERS}"
            )


def _only_copy(plan: Plan, successor: Plan, requests: Requests, observed: Observed) -> Iterator[str]:
    if successor.files != plan.files and plan.spec.claim(NodeType.DATA) is not None:
        field = "tdeSecretName" if successor.files.key != plan.files.key else "dataNode.config"
        yield f"spec.{field}: needs an initial restart, which with redundancyLevel 1 wipes the only copy of the data"
        return
    running = observed[NodeType.DATA].ready
    fields = sorted({field for pod in running for field in restarts.reasons(successor, pod)})
    if fields and not restarts.has_consent(successor, requests):
        needed = restarts.consent_needed(successor)
        cost = "takes the cluster down" + (
            " and, without a pvcSpec, loses its data" if needed == "data-loss" else ""
        )
        yield (
            f"{', '.join(fields)}: restarts the data nodes, which with redundancyLevel 1 {cost}; "
            f"to go ahead, set the annotation {ALLOW_DISRUPTION}={needed}"
        )
