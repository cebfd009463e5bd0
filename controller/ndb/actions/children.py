"""Writing a cluster's child objects: the ConfigMap with its plan, the Secrets, and their owner references."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import field

from controller.kube.jsondiff import extra_differences, includes, merge_patch, missing_parts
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
from controller.ndb.plan.stored import Plan, digest
from controller.runtime import Rewritten, Sensitive
from informers import Conflict, Manifest, Object, Resource, View

# The spec fields that `keep` restores. The rest are the API server's or the user's, such as load balancer settings.
_KEPT_AS_WRITTEN = {
    NETWORK_POLICIES: ("podSelector", "policyTypes", "ingress", "egress"),
    POD_DISRUPTION_BUDGETS: ("minAvailable", "maxUnavailable", "selector"),
    SERVICES: ("type", "ports", "selector", "publishNotReadyAddresses"),
}
_KEPT_IF_WRITTEN = {"externalTrafficPolicy"}
# A port's other fields are the API server's or a service mesh's, such as `nodePort` and `appProtocol`.
_PORT_FIELDS = ("name", "protocol", "port", "targetPort")
# By object, a digest of the wanted spec and of what admission makes of it. A patch would change nothing.
_ADMITTED = "specs that admission adds to"


class _WithSpec(View, frozen=True):
    spec: dict[str, Any] = field(default_factory=dict)


def ensure(ctx: NdbContext, resource: Resource, manifest: Manifest, *, owned: bool = True) -> Object:
    """Creates the object, or adopts one with our labels and no owner. Raises `NameTaken` if it is someone else's."""
    owners = {"ownerReferences": [ctx.owner_reference]} if owned else {}
    with_owners = manifest | {"metadata": manifest["metadata"] | owners}
    found = ctx.ensure(resource, with_owners, owned=False, keep_existing=True)
    return set_owned(ctx, found, owned=owned)


def keep(ctx: NdbContext, resource: Resource, manifest: Manifest) -> Object:
    """Creates or adopts the object as `ensure` does, and undoes edits of its spec.

    What admission adds is left alone. What it overrides goes into `ctx.overridden`, and holds up no stage.
    """
    found = ensure(ctx, resource, manifest)
    fields = (*_KEPT_AS_WRITTEN[resource], *manifest["spec"].keys() & _KEPT_IF_WRITTEN)
    wanted, have = _kept_part(manifest["spec"], fields), _kept_part(found.view(_WithSpec).spec, fields)
    if not (patch := merge_patch(have, wanted)):
        return found
    admitted, key = ctx.recall(_ADMITTED, dict[str, str]) or {}, f"{resource.kind} {found.name}"
    if admitted.get(key) == digest([wanted, have]):
        return found
    found = ctx.patch(found, {"spec": patch}, if_unchanged=False)
    if (have := _kept_part(found.view(_WithSpec).spec, fields)) == wanted:
        return found
    overridden = next(missing_parts(wanted, have, "spec"), "")
    if not overridden and (as_new := ctx.check_as_new(resource, manifest)):
        overridden = next(
            extra_differences(wanted, have, _kept_part(as_new.view(_WithSpec).spec, fields), "spec"), ""
        )
    if overridden:
        ctx.overridden[key] = Rewritten(resource.kind, found.name, overridden)
    else:
        ctx.remember(_ADMITTED, admitted | {key: digest([wanted, have])})
    return found


def _kept_part(spec: Mapping[str, Any], fields: Iterable[str]) -> Manifest:
    part = {name: spec[name] for name in fields if spec.get(name) is not None}
    if "ports" in part:
        part["ports"] = [{name: port.get(name) for name in _PORT_FIELDS} for port in part["ports"]]
    return part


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
