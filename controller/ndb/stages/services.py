"""Writing the Services, and the pod label by which one SQL server is kept out of the ready one."""

from controller.kube.resources import PODS, SERVICES
from controller.ndb.actions import wanted_services
from controller.ndb.actions.children import apply
from controller.ndb.api.names import SERVING_LABEL, NodeType
from controller.ndb.context import NdbContext
from controller.runtime import Continue, StageResult
from informers import Object


def return_withdrawn_server(ctx: NdbContext) -> StageResult:
    """Puts a withdrawn SQL server back in the ready Service if no other serves. It runs while paused too."""
    servers = [
        (server, pod) for server in ctx.nodes(NodeType.SQL).pods if (pod := ctx.get(PODS, server.name))
    ]
    if not any(server.ready and pod.labels.get(SERVING_LABEL) == "true" for server, pod in servers):
        for _, pod in servers:
            if pod.labels.get(SERVING_LABEL) == "false" and not pod.deleting:
                _label(ctx, pod, "true")
    return Continue()


def keep_services(ctx: NdbContext) -> None:
    """Writes the serving labels and then the Services. The withdrawn server is labelled last, so one always serves."""
    servers = ctx.nodes(NodeType.SQL)
    withdrawn = wanted_services.withdrawn_server(ctx.plan, servers)
    for name in sorted((pod.name for pod in servers.pods), key=lambda name: name == withdrawn):
        pod, value = ctx.get(PODS, name), "false" if name == withdrawn else "true"
        # A pod from an older template has no such label, and needs none until the selector asks for it.
        if pod and not pod.deleting and pod.labels.get(SERVING_LABEL, "" if withdrawn else value) != value:
            _label(ctx, pod, value)
    for service in wanted_services.wanted(ctx, ctx.plan):
        apply(ctx, SERVICES, service)


def _label(ctx: NdbContext, pod: Object, serving: str) -> None:
    ctx.patch(pod, {"metadata": {"labels": {SERVING_LABEL: serving}}}, if_unchanged=False, verify=True)
