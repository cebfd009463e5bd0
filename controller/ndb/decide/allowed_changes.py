"""Refuses changes that cannot be made to the cluster in its current state.

They are judged against what was really applied, not against the previous spec, so that someone who typed
40 for 4 can always take it back.
"""

from collections.abc import Iterator

from controller.ndb.api.names import UNCHECKED_PARAMETERS, Names, NodeType
from controller.ndb.api.spec import Requests
from controller.ndb.config import parameters
from controller.ndb.config.parameters import RestartKind
from controller.ndb.decide import consent, data_loss, restarts, volumes
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import Observed
from informers import Object

_TAKES = {
    RestartKind.SYSTEM: "takes all data nodes down at once",
    RestartKind.INITIAL_SYSTEM: "takes all data nodes down and wipes them",
}


def refusals(plan: Plan, successor: Plan, cluster: Object, observed: Observed) -> list[str]:
    names, requests = Names(cluster.namespace, cluster.name), Requests.read(cluster.annotations)
    old, new = plan.spec, successor.spec
    if new.redundancy_level != old.redundancy_level:
        return [f"spec.redundancyLevel: cannot change from {old.redundancy_level}; create a new cluster"]
    found = []
    if new.count(NodeType.DATA) < plan.committed:
        found.append(f"spec.dataNode.nodeCount: cannot fall below the {plan.committed} nodes that hold data")
    if new.mysql_node.connection_pool_size < plan.settled_pool_size:
        found.append(f"spec.mysqlNode.connectionPoolSize: cannot fall below {plan.settled_pool_size}")
    for node_type, nodes in observed.items():
        if cause := volumes.refusal(plan, successor, node_type, nodes):
            found.append(f"spec.{node_type.field}.pvcSpec: {cause}")
    if plan.started:
        found += _whole_cluster_parameters(plan, successor, requests)
    found += data_loss.refusals(names, plan, successor, observed, cluster)
    if not found and plan.started and new.redundancy_level == 1:
        found += _missing_consent(names, successor, requests, observed)
    return found


def _whole_cluster_parameters(plan: Plan, successor: Plan, requests: Requests) -> Iterator[str]:
    old, new = plan.spec.data_node.config, successor.spec.data_node.config
    values = parameters.normalized("ndbd", new)
    for change in parameters.changes("ndbd", old, new, requests.unchecked):
        is_taken_back = plan.settled_parameters.get(change.name) == values.get(change.name, "")
        if change.restart in _TAKES and not is_taken_back:
            yield (
                f"spec.dataNode.config: a change of {change.name} {_TAKES[change.restart]}; if a rolling restart "
                f"is enough in your version, name it in the annotation {UNCHECKED_PARAMETERS}"
            )


def _missing_consent(names: Names, successor: Plan, requests: Requests, observed: Observed) -> Iterator[str]:
    running = observed[NodeType.DATA].ready
    fields = sorted({field for pod in running for field in restarts.reasons(successor, pod)})
    if fields and not data_loss.may_restart_only_copy(successor, requests):
        cost = data_loss.cost_of_restart(successor)
        loss = " and, since they have no volumes, loses its data" if cost == consent.DATA_LOSS else ""
        yield (
            f"{', '.join(fields)}: restarts the data nodes, which with redundancyLevel 1 takes the cluster "
            f"down{loss}; to go ahead, run: {consent.command(names, successor, cost)}"
        )
