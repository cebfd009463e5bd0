"""Each Tenant gets a Namespace with a quota, an administrator group and a copy of the registry's Secret."""

from typing import Any

from kubestage import (
    Conditions,
    Continue,
    Controller,
    Manifest,
    Quantity,
    Resource,
    Rule,
    Selector,
    StageResult,
    Stop,
    SyncContext,
    View,
    Watch,
    custom_resource_definition,
    owns,
    references,
    resources,
)

TENANTS = Resource("example.com", "v1", "tenants", "Tenant", namespaced=False)
LABELS = {"app.kubernetes.io/managed-by": "tenants"}
RBAC = "rbac.authorization.k8s.io"


class Spec(View, frozen=True):
    admin_group: str
    cpu: Quantity = "4"


class Status(View, frozen=True):
    conditions: Conditions = ()


class Tenant(View, frozen=True):
    spec: Spec


def child(ctx: SyncContext, name: str, **body: Any) -> Manifest:
    return {"metadata": {"name": name, "namespace": ctx.name, "labels": LABELS}, **body}


def keep_namespace(ctx: SyncContext) -> StageResult:
    # Not owned, so that deleting a Tenant by mistake does not delete everything in its namespace.
    metadata = {"name": ctx.name, "labels": {**LABELS, "example.com/tenant": ctx.name}}
    ctx.apply(resources.NAMESPACES, {"metadata": metadata}, owned=False)
    return Continue()


def keep_limits_and_access(ctx: SyncContext) -> StageResult:
    spec = ctx.object.view(Tenant).spec
    ctx.apply(resources.RESOURCE_QUOTAS, child(ctx, "tenant", spec={"hard": {"requests.cpu": str(spec.cpu)}}))
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "admin"}
    group = {"apiGroup": RBAC, "kind": "Group", "name": spec.admin_group}
    ctx.apply(resources.ROLE_BINDINGS, child(ctx, "tenant-admins", roleRef=role, subjects=[group]))
    return Continue()


def copy_registry_secret(ctx: SyncContext) -> StageResult:
    config = ctx.secret("registry", ".dockerconfigjson", namespace="platform")
    if config is None:
        return Stop("NoRegistrySecret", "waiting for the Secret platform/registry")
    data = {".dockerconfigjson": config}
    ctx.apply(
        resources.SECRETS, child(ctx, "registry", type="kubernetes.io/dockerconfigjson", stringData=data)
    )
    return Continue()


CRD = custom_resource_definition(TENANTS, description="A team's namespace.", spec=Spec, status=Status)
CONTROLLER = Controller(
    name="tenants",
    resource=TENANTS,
    stages=[keep_namespace, keep_limits_and_access, copy_registry_secret],
    watches=[
        Watch(resources.NAMESPACES, Selector.of(LABELS), to=lambda namespace, listers: [namespace.name]),
        *(
            owns(kind, LABELS)
            for kind in (resources.RESOURCE_QUOTAS, resources.ROLE_BINDINGS, resources.SECRETS)
        ),
        references(resources.SECRETS, lambda tenant: ["platform/registry"]),
    ],
    rules=[
        Rule(resources.NAMESPACES, ("create", "patch")),
        Rule(resources.CLUSTER_ROLES, ("bind",), names=("admin",)),
    ],
)
