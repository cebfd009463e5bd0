"""A complete controller. Each Page is served by a pod, which is replaced without a gap when the page changes."""

import hashlib

from kubestage import (
    Conditions,
    Continue,
    Controller,
    Resource,
    StageResult,
    Stop,
    SyncContext,
    View,
    custom_resource_definition,
    holds,
    owns,
    per_sync,
    resources,
)

PAGES = Resource("example.com", "v1", "pages", "Page")
LABELS = {"app.kubernetes.io/managed-by": "pages"}


class Spec(View, frozen=True):
    html: str
    image: str = "nginx:1.29"


class Status(View, frozen=True):
    pod: str = ""
    conditions: Conditions = ()


class Page(View, frozen=True):
    spec: Spec


class Context(SyncContext):
    @per_sync
    def spec(self) -> Spec:
        return self.object.view(Page).spec

    @per_sync
    def edition(self) -> str:
        """The same spec gives the same name, so a sync that runs twice makes nothing twice."""
        return f"{self.name}-{hashlib.sha256(repr(self.spec).encode()).hexdigest()[:8]}"


def ensure_resources(ctx: Context) -> StageResult:
    metadata = {"name": ctx.edition, "labels": {**LABELS, "edition": ctx.edition}}
    ctx.apply(resources.CONFIG_MAPS, {"metadata": metadata, "data": {"index.html": ctx.spec.html}})
    mount = {"name": "html", "mountPath": "/usr/share/nginx/html"}
    container = {"name": "web", "image": ctx.spec.image, "volumeMounts": [mount]}
    volume = {"name": "html", "configMap": {"name": ctx.edition}}
    pod = {"metadata": metadata, "spec": {"containers": [container], "volumes": [volume]}}
    ctx.ensure(resources.PODS, pod, keep_existing=True)
    return Continue()


def readiness(ctx: Context) -> StageResult:
    pod = ctx.get(resources.PODS, ctx.edition)
    if pod is None or pod.deleting or not holds(pod, "Ready"):
        return Stop("PodNotReady", f"waiting for the pod {ctx.edition}")
    ctx.status["pod"] = pod.name
    return Continue()


def route_traffic(ctx: Context) -> StageResult:
    spec = {"selector": {"edition": ctx.edition}, "ports": [{"port": 80}]}
    ctx.apply(resources.SERVICES, {"metadata": {"name": ctx.name, "labels": LABELS}, "spec": spec})
    return Continue()


def remove_old_editions(ctx: Context) -> StageResult:
    for child in (*ctx.owned(resources.PODS), *ctx.owned(resources.CONFIG_MAPS)):
        if child.name != ctx.edition and not child.deleting:
            ctx.delete(child)
    return Continue()


CRD = custom_resource_definition(PAGES, description="One web page.", spec=Spec, status=Status)
CONTROLLER = Controller(
    name="pages",
    resource=PAGES,
    context=Context,
    stages=[ensure_resources, readiness, route_traffic, remove_old_editions],
    watches=[owns(kind, LABELS) for kind in (resources.PODS, resources.CONFIG_MAPS, resources.SERVICES)],
)
