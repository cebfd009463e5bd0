"""Changing the labels and annotations of running pods, which restarts none."""

from collections.abc import Iterator

from controller.kube.resources import PODS
from controller.ndb.context import NdbContext
from controller.ndb.manifests import pod_settings
from controller.ndb.plan.stored import Plan
from informers import Manifest, Object


def patches(ctx: NdbContext, plan: Plan) -> Iterator[tuple[Object, Manifest]]:
    """Each pod whose labels or annotations differ from the plan's, with the patch that it needs."""
    for node_type, nodes in ctx.observed.items():
        given = plan.spec.section(node_type).ndb_pod_spec
        for pod in filter(None, (ctx.get(PODS, pod.name) for pod in nodes.pods if not pod.deleting)):
            if patch := pod_settings.metadata_patch(pod, given):
                yield pod, patch
