"""Writing the Services, and the pod label by which one SQL server is kept out of the ready one."""

from controller.kube.resources import PODS, SERVICES
from controller.ndb import services
from controller.ndb.context import NdbContext
from controller.ndb.names import SERVING_LABEL, NodeType
from controller.ndb.stages.children import keep


def keep_services(ctx: NdbContext) -> None:
    """The labels come first, and the withdrawn server's last of them, so the ready Service is never empty."""
    servers = ctx.nodes(NodeType.SQL)
    withdrawn = services.withdrawn_server(ctx.plan, servers)
    for name in sorted((pod.name for pod in servers.pods), key=lambda name: name == withdrawn):
        pod, value = ctx.get(PODS, name), "false" if name == withdrawn else "true"
        # A pod from an older template has no such label, and needs none until the selector asks for it.
        if pod and not pod.deleting and pod.labels.get(SERVING_LABEL, "" if withdrawn else value) != value:
            ctx.patch(pod, {"metadata": {"labels": {SERVING_LABEL: value}}}, guard=False)
    for service in services.wanted(ctx, ctx.plan):
        keep(ctx, SERVICES, service)
