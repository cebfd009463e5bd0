"""Patches decorations into a pod. `decoration_clashes` decides which of them are allowed."""

import copy
from collections.abc import Collection, Iterable
from typing import Any

from controller.collaset.api.decoration_spec import (
    AffinityPatch,
    DecorationTemplate,
    MetadataPatch,
    PrimaryContainerPatch,
)
from controller.collaset.api.fields import Json
from controller.collaset.templates.decoration_revisions import template_in
from controller.collaset.templates.hashing import go_json, go_value
from controller.collaset.templates.revisions import Revision
from controller.kube.jsondiff import patched
from informers.stored_json import decode_stored

#: Pairs of a decoration's name and its revision.
Applied = tuple[tuple[str, Revision], ...]

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def weight_of(decoration: Revision) -> int:
    return decoration.content.spec.get("weight") or 0


def by_weight(decorations: Applied) -> list[tuple[str, Revision]]:
    """The decorations in the order in which they are applied."""
    return sorted(decorations, key=lambda pair: (weight_of(pair[1]), pair[0]))


def bare_pod(revision: Revision) -> Json:
    """The pod spec of a set's revision, in a form that `decorate` takes."""
    spec = go_value(revision.content.spec["template"]["spec"])
    return {"metadata": {"labels": {}, "annotations": {}}, "spec": spec}


def decorate_all(pod: Json, decorations: Applied) -> None:
    own = [container["name"] for container in pod["spec"]["containers"]]
    for _, decoration in by_weight(decorations):
        decorate(pod, template_in(decoration.content), own)
    if own and pod["spec"]["containers"][0]["name"] != own[0]:
        # Otherwise `kubectl logs` and `kubectl exec` would go to the sidecar that now comes first.
        pod["metadata"]["annotations"].setdefault(_DEFAULT_CONTAINER, own[0])


def decorate(pod: Json, template: DecorationTemplate, own: Collection[str]) -> None:
    """Patches a copy of the template into `pod`, which must have metadata.labels and metadata.annotations.

    `own` are the names of the containers that the pod had before any decoration.
    """
    template = copy.deepcopy(template)
    spec = pod["spec"]
    for patch in template.metadata:
        _patch_metadata(pod["metadata"], patch)
    for container in template.init_containers:
        if all(container["name"] != other["name"] for other in spec.get("initContainers", ())):
            spec.setdefault("initContainers", []).append(container)
    for primary in template.primary_containers:
        for container in targets(spec["containers"], primary, own):
            _patch_container(container, primary)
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
                merged = patched(_json(present.get(key, "{}")), _json(value))
                present[key] = go_json(merged).decode()
            elif patch.patch_policy == "Overwrite" or key not in present:
                present[key] = value


def _json(text: str) -> Any:
    return decode_stored(text, object, {})


def targets(containers: list[Json], patch: PrimaryContainerPatch, own: Collection[str]) -> list[Json]:
    """The containers to patch. A name outranks the policy, since an omitted policy is stored as All."""
    if patch.name or patch.target_policy == "ByName":
        return [container for container in containers if container["name"] == patch.name]
    primary = [container for container in containers if container["name"] in own]
    return {"All": containers, "First": primary[:1], "Last": primary[-1:]}[patch.target_policy]


def _patch_container(container: Json, patch: PrimaryContainerPatch) -> None:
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
    """Merges items into a list field: each replaces the item with the same key, or else is appended."""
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
        terms = _narrowed(required_terms(spec.setdefault("affinity", {})), patch.node_selector_terms)
        spec["affinity"].setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})["nodeSelectorTerms"] = terms


def required_terms(affinity: Json) -> list[Json]:
    terms: list[Json] = affinity.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms", [])
    return terms


def _narrowed(present: list[Json], added: Collection[Json]) -> list[Json]:
    """Terms for the nodes that match both lists. A node matches a list if it matches any one of its terms."""
    if not present:
        return list(added)
    # An empty term matches no node, so it must not take on the other term's requirements.
    return [_joined(one, other) if one and other else {} for one in present for other in added]


def _joined(one: Json, other: Json) -> Json:
    return {field: [*one.get(field, ()), *other.get(field, ())] for field in {**one, **other}}
