"""Doing the StatefulSet's work while its pods move onto claims.

Kubernetes goes through a StatefulSet's pods in order, tries to add the claim to the first that lacks it, fails,
and gives up. Until that pod is replaced, it neither makes nor removes any later pod. If that later pod is the
partner of the first, neither could ever go on, so the operator makes it.
"""

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.ndb.actions import deleting
from controller.ndb.api.names import CLUSTER_LABEL, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss
from controller.ndb.manifests import objects
from controller.ndb.state.observed import StatefulSet
from controller.runtime import Continue, Rewritten, StageResult
from controller.runtime.conditions import stored_status
from informers import Manifest, Object, Resource


def keep_pods_during_move(ctx: NdbContext) -> StageResult:
    """Creates and removes the pods that the StatefulSet controller is stuck on.

    Like that controller, it also runs while the cluster is paused.
    """
    for node_type in ctx.plan.moving if ctx.has_plan else ():
        nodes = ctx.nodes(node_type)
        stateful_set = nodes.stateful_set
        if not stateful_set or stateful_set.object.deleting:
            continue
        if not stateful_set.claim or not stateful_set.observed:
            continue
        unmoved = [pod.ordinal for pod in nodes.pods if not data_loss.keeps_files(ctx.plan, pod)]
        if not unmoved:
            continue
        for pod in nodes.pods:
            has_ended = stored_status(deleting.pod_object(ctx, pod)).get("phase") in ("Failed", "Succeeded")
            if not pod.deleting and (has_ended or pod.ordinal >= stateful_set.replicas):
                deleting.remove_stopped(ctx, pod)
        for ordinal in range(unmoved[0] + 1, stateful_set.replicas):
            if ordinal not in unmoved:
                _ensure_pod(ctx, node_type, stateful_set, ordinal)
    return Continue()


def _ensure_pod(ctx: NdbContext, node_type: NodeType, stateful_set: StatefulSet, ordinal: int) -> None:
    claim = objects.claim_of(ctx.names, stateful_set, node_type, ordinal)
    found = ctx.get(PERSISTENT_VOLUME_CLAIMS, claim["metadata"]["name"])
    if found is None:
        found = _create(ctx, PERSISTENT_VOLUME_CLAIMS, claim)
    if not found.deleting and ctx.get(PODS, ctx.names.pod(node_type, ordinal)) is None:
        _create(ctx, PODS, objects.pod_of(ctx.names, stateful_set, node_type, ordinal))


def _create(ctx: NdbContext, resource: Resource, manifest: Manifest) -> Object:
    """Creates a pod or claim, unless admission would change the label by which the cluster finds it."""
    # A dry run adds the cluster as controller, and a pod already has its StatefulSet.
    metadata = {name: value for name, value in manifest["metadata"].items() if name != "ownerReferences"}
    admitted = ctx.check(resource, manifest | {"metadata": metadata}, strict=False)
    if admitted.labels.get(CLUSTER_LABEL) != ctx.name:
        raise Rewritten(resource.kind, admitted.name, f"the label {CLUSTER_LABEL}")
    return ctx.create(resource, manifest, owned=False)
