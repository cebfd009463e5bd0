"""Writing a cluster's children: the plain ones, the ConfigMap with its plan, the Secrets, and owner references."""

from collections.abc import Mapping

from controller.kube.jsondiff import includes
from controller.kube.resources import (
    CONFIG_MAPS,
    NETWORK_POLICIES,
    POD_DISRUPTION_BUDGETS,
    SECRETS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.ndb import passwords
from controller.ndb.api.names import PASSWORD_KEY, PLAN_COPY, USED_BY, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss
from controller.ndb.manifests import config_map, objects
from controller.ndb.plan.stored import Plan
from controller.runtime import Rewritten, Sensitive
from informers import Conflict, Manifest, Object, Resource

# The fields in which an edit is undone even if it only adds, and which release 0.1.0 or the Go operator may have set.
# The rest are the API server's or the user's, such as a port's `nodePort` and a service mesh's `appProtocol`.
_EXACT = {
    NETWORK_POLICIES: ("podSelector", "policyTypes", "ingress", "egress"),
    POD_DISRUPTION_BUDGETS: ("minAvailable", "maxUnavailable", "selector"),
    SERVICES: ("type", "ports.port", "ports.targetPort", "selector", "publishNotReadyAddresses"),
}


def ensure(ctx: NdbContext, resource: Resource, manifest: Manifest, *, owned: bool = True) -> Object:
    """Creates the object, or adopts one with our labels and no owner. Raises `NameTaken` if it is someone else's."""
    owners = {"ownerReferences": [ctx.owner_reference]} if owned else {}
    with_owners = manifest | {"metadata": manifest["metadata"] | owners}
    found = ctx.ensure(resource, with_owners, owned=False, keep_existing=True)
    return set_owned(ctx, found, owned=owned)


def apply(ctx: NdbContext, resource: Resource, manifest: Manifest) -> None:
    """Applies a child. Neither a child that is being deleted nor one that admission overrides holds up a stage."""
    name = manifest["metadata"]["name"]
    if (found := ctx.child(resource, name)) and found.deleting:
        return  # Its removal starts a sync.
    try:
        ctx.apply(resource, manifest, exact=[f"spec.{path}" for path in _EXACT.get(resource, ())], adopt=True)
    except Rewritten as error:
        if ctx.child(resource, name) is None:
            raise  # It lost the label by which the other stages find it.
        ctx.overridden[f"{resource.kind} {name}"] = error


def set_owned(ctx: NdbContext, obj: Object, *, owned: bool) -> Object:
    """Adds or removes the cluster's owner reference. Kubernetes deletes an owned object with the cluster."""
    if ctx.controls(obj) == owned or obj.deleting or (owned and obj.controller):
        return obj
    references = obj.to_dict()["metadata"].get("ownerReferences", ())
    others = [reference for reference in references if reference["uid"] != ctx.object.uid]
    owners = [*others, ctx.owner_reference] if owned else others
    return ctx.patch(obj, {"metadata": {"ownerReferences": owners}}, verify=True)


def annotate(ctx: NdbContext, obj: Object, annotations: Mapping[str, str | None]) -> Object:
    changed = {name: value for name, value in annotations.items() if obj.annotations.get(name) != value}
    if not changed:
        return obj
    return ctx.patch(obj, {"metadata": {"annotations": changed}}, if_unchanged=False, verify=True)


def save_plan(ctx: NdbContext, plan: Plan) -> None:
    """Writes `plan` to the ConfigMap, unless that has changed since it was read, and then updates the backup copy."""
    mounted: set[str] = set()
    for nodes in ctx.observed.values():
        mounted.update(*(owner.mounted_keys for owner in (*nodes.pods, nodes.stateful_set) if owner))
    was_cached = ctx.child(CONFIG_MAPS, ctx.names.config_map) is not None
    patch = config_map.changes(ctx.names, plan, ctx.config, mounted)
    metadata = objects.metadata(ctx.names, ctx.names.config_map, "ndb-configmap")
    stored = ensure(ctx, CONFIG_MAPS, {"metadata": metadata, "data": patch})
    if was_cached and patch:
        ctx.patch(stored, {"data": patch}, verify=True)
    elif not was_cached and not includes(config_map.data_of(stored), patch):
        raise Conflict(f"ConfigMap {stored.name} was there after all")
    ctx.plan = plan
    if holder := ctx.child(STATEFUL_SETS, ctx.names.workload(NodeType.MANAGEMENT)):
        annotate(ctx, holder, {PLAN_COPY: plan.encode()})


def save_secret(
    ctx: NdbContext,
    name: str,
    values: Mapping[str, Sensitive | None],
    annotations: Mapping[str, str] | None = None,
) -> None:
    """Sets these keys of the Secret, and removes those whose value is None."""
    data = {key: None if value is None else passwords.encoded(value) for key, value in values.items()}
    metadata = objects.metadata(ctx.names, name, f"{name.removeprefix(f'{ctx.name}-')}-secret")
    # The Secret may have no owner, so this annotation identifies it if its labels are removed.
    mark = {USED_BY: ctx.object.uid}
    manifest = {
        "metadata": metadata | {"annotations": mark},
        "type": "kubernetes.io/basic-auth" if PASSWORD_KEY in values else "Opaque",
        "data": {key: value for key, value in data.items() if value is not None},
    }
    owned = not data_loss.secrets_are_needed(ctx.plan, ctx.observed)
    was_cached = ctx.child(SECRETS, name) is not None
    if not was_cached:
        found = ctx.referenced(SECRETS, name)
        if found is None:
            ctx.create(SECRETS, manifest, owned=owned)
            return
        if found.annotations.get(USED_BY) == ctx.object.uid:
            ctx.patch(found, {"metadata": {"labels": metadata["labels"]}})
    stored = ensure(ctx, SECRETS, manifest, owned=owned)
    if not was_cached:
        # Its labels had been removed. Sync again, since its contents win over what was decided without them.
        raise Conflict(f"Secret {name} was there after all")
    present = passwords.values_of(stored)
    changed = {key: data[key] for key, value in values.items() if present.get(key) != value}
    wanted = {**mark, **(annotations or {})}
    notes = {key: value for key, value in wanted.items() if stored.annotations.get(key) != value}
    if changed or notes:
        ctx.patch(stored, {"metadata": {"annotations": notes}, "data": changed}, verify=True)
