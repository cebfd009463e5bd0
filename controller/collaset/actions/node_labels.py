"""Reads the nodes of a set that is about to scale in. Nodes are many and change often, so they are not cached."""

from collections.abc import Mapping
from functools import partial

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.context import SetContext
from controller.collaset.decide import spread
from controller.collaset.decide.rollout import Rollout
from controller.kube.resources import NODES


def node_labels(ctx: SetContext, rollout: Rollout) -> dict[str, Mapping[str, str]]:
    """The labels by node name, if the choice of the pods to remove depends on them. May raise `Forbidden`."""
    state = rollout.state
    undecided = any(each.pod and each.pod.undergoing != ops.SCALE_IN for each in rollout.surplus)
    if not undecided or state.spec.scales_in_by_id or not state.spec.replicas:
        return {}
    keys = set(spread.topology_keys(state)) - {spread.HOSTNAME}
    names = sorted({pod.node for pod in state.pods if pod.node and not keys <= pod.labels.keys()})
    # The first is read alone, so that a missing right costs one request.
    nodes = [ctx.read(NODES, name) for name in names[:1]]
    for node in ctx.concurrently(partial(ctx.read, NODES, name) for name in names[1:]):
        if isinstance(node, Exception):
            raise node
        nodes.append(node)
    return {node.name: node.labels for node in nodes if node}
