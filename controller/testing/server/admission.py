"""What the fake API checks, fills in and drops before it stores an object.

It knows names, labels, the immutable parts of the built-in kinds that controllers most often get wrong, and the
defaults and pruning of CRDs. It does not default built-in kinds.
"""

import base64
import re
from collections.abc import Mapping
from typing import Any

from controller.kube.jsondiff import round_trip
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS, STATEFUL_SETS
from informers import Invalid, InvalidSelector, Manifest, Resource, Selector

_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")

# For each kind whose spec is frozen, the fields that may change all the same.
_MUTABLE = {
    PODS: {
        "activeDeadlineSeconds",
        "nodeName",
        "schedulingGates",
        "terminationGracePeriodSeconds",
        "tolerations",
    },
    PERSISTENT_VOLUME_CLAIMS: {"resources", "volumeAttributesClassName", "volumeName"},
    STATEFUL_SETS: {
        "minReadySeconds",
        "ordinals",
        "persistentVolumeClaimRetentionPolicy",
        "replicas",
        "revisionHistoryLimit",
        "template",
        "updateStrategy",
    },
}


def admit(resource: Resource, old: Manifest | None, new: Manifest, schema: Mapping[str, Any] | None) -> None:
    """Edits `new` in place, or raises `Invalid`."""
    metadata = new["metadata"]
    if problem := _problem(resource, old, new):
        raise Invalid(f"{resource.kind} {metadata.get('name')!r} is invalid: {problem}", code=422)
    for field in ("labels", "annotations", "finalizers", "ownerReferences"):
        if not metadata.get(field):
            metadata.pop(field, None)
    if resource == SECRETS:
        for key, text in new.pop("stringData", {}).items():
            new.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    if schema:
        _conform(new, schema, keep=("apiVersion", "kind", "metadata"))


def _problem(resource: Resource, old: Manifest | None, new: Manifest) -> str | None:
    metadata = new["metadata"]
    if not _NAME.fullmatch(metadata.get("name", "")):
        return "metadata.name must be a lowercase RFC 1123 subdomain"
    if old is None or metadata.get("labels") != old["metadata"].get("labels"):
        try:
            Selector.of(metadata.get("labels"))
        except InvalidSelector as error:
            return f"metadata.labels: {error}"
    if sum(bool(owner.get("controller")) for owner in metadata.get("ownerReferences") or ()) > 1:
        return "only one owner reference can have controller set to true"
    if old is None:
        return None
    added = set(metadata.get("finalizers") or ()) - set(old["metadata"].get("finalizers", ()))
    if added and "deletionTimestamp" in old["metadata"]:
        return "no new finalizers can be added if the object is being deleted"
    if resource in _MUTABLE and _frozen_part(resource, old) != _frozen_part(resource, new):
        return f"spec: Forbidden: only {', '.join(sorted(_MUTABLE[resource]))} may change"
    return None


def _frozen_part(resource: Resource, manifest: Manifest) -> Manifest:
    spec = {name: value for name, value in manifest.get("spec", {}).items() if name not in _MUTABLE[resource]}
    if resource == PODS:
        for group in ("containers", "initContainers"):
            spec[group] = [{**container, "image": None} for container in spec.get(group, ())]
    return spec


def _conform(value: Any, schema: Mapping[str, Any], keep: tuple[str, ...] = ()) -> None:
    if isinstance(value, list):
        for item in value if "items" in schema else ():
            _conform(item, schema["items"])
    elif isinstance(value, dict):
        properties = schema.get("properties", {})
        for name in [name for name in value if name not in keep]:
            inner = properties.get(name, schema.get("additionalProperties"))
            if (inner is None and not schema.get("x-kubernetes-preserve-unknown-fields")) or (
                inner is not None and value[name] is None
            ):
                del value[name]
        for name, inner in properties.items():
            if "default" in inner and name not in value:
                value[name] = round_trip(inner["default"])
        for name in value.keys() - keep:
            if isinstance(inner := properties.get(name, schema.get("additionalProperties")), Mapping):
                _conform(value[name], inner)
