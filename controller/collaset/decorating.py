"""Patching one decoration's template into a pod."""

import copy
from collections.abc import Iterable
from typing import Any

import msgspec

from controller.collaset.decoration_spec import (
    AffinityPatch,
    DecorationTemplate,
    MetadataPatch,
    PrimaryContainerPatch,
)
from controller.collaset.fields import Json
from controller.collaset.hashing import go_json


def decorate(pod: Json, template: DecorationTemplate) -> None:
    """Changes `pod`, which has metadata.labels and metadata.annotations, and shares nothing with it."""
    template = copy.deepcopy(template)
    spec = pod["spec"]
    for patch in template.metadata:
        _patch_metadata(pod["metadata"], patch)
    for container in template.init_containers:
        if all(container["name"] != other["name"] for other in spec.get("initContainers", ())):
            spec.setdefault("initContainers", []).append(container)
    for primary in template.primary_containers:
        _patch_containers(spec["containers"], primary)
    spec["containers"] = _with_sidecars(spec["containers"], template.containers)
    _merge(spec, "volumes", template.volumes, "name")
    if template.affinity is not None:
        _patch_affinity(spec, template.affinity)
    _merge(spec, "tolerations", template.tolerations, "key")
    if template.runtime_class_name:
        spec["runtimeClassName"] = template.runtime_class_name


def _patch_metadata(metadata: Json, patch: MetadataPatch) -> None:
    for field, values in (("labels", patch.labels), ("annotations", patch.annotations)):
        present = metadata[field]
        for key, value in (values or {}).items():
            if patch.patch_policy == "MergePatchJson":
                merged = _merge_patch(_json(present.get(key, "{}")), _json(value))
                present[key] = go_json(merged).decode()
            elif patch.patch_policy == "Overwrite" or key not in present:
                present[key] = value


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return {}


def _merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge_patch(merged.get(key), value)
    return merged


def _patch_containers(containers: list[Json], patch: PrimaryContainerPatch) -> None:
    targets = {
        "All": containers,
        "First": containers[:1],
        "Last": containers[-1:],
        "ByName": [container for container in containers if container["name"] == patch.name],
    }
    for container in targets[patch.target_policy]:
        if patch.image:
            container["image"] = patch.image
        _merge(container, "env", patch.env, "name")
        _merge(container, "volumeMounts", patch.volume_mounts, "name")


def _with_sidecars(containers: list[Json], sidecars: Iterable[Json]) -> list[Json]:
    present = {container["name"]: container for container in containers}
    before: Json = {}
    after: Json = {}
    for sidecar in sidecars:
        last = sidecar.pop("injectPolicy", None) == "AfterPrimaryContainer"
        place = present if sidecar["name"] in present else after if last else before
        place[sidecar["name"]] = sidecar
    return [*before.values(), *present.values(), *after.values()]


def _merge(parent: Json, field: str, items: Iterable[Json], key: str) -> None:
    """Each item takes the place of one that the parent had with its key, or else goes last."""
    places = {item.get(key): index for index, item in enumerate(parent.get(field, ()))}
    for item in items:
        place = places.pop(item.get(key), None)
        if place is None:
            parent.setdefault(field, []).append(item)
        else:
            parent[field][place] = item


def _patch_affinity(spec: Json, patch: AffinityPatch) -> None:
    if patch.override_affinity is not None:
        spec["affinity"] = patch.override_affinity
    if patch.node_selector_terms:
        node = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        required = node.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required.setdefault("nodeSelectorTerms", []).extend(patch.node_selector_terms)
