"""Pods built from revisions, and how two such pods differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import format_decorations
from controller.collaset.api.sizes import RESIZABLE, Amount, amounts_in
from controller.collaset.templates import hashing
from controller.collaset.templates.decorating import decorate_all
from controller.collaset.templates.decoration_upgrade import OWN_READING, misreadings
from controller.collaset.templates.pod_defaults import with_defaults
from controller.collaset.templates.revisions import Revision
from controller.kube.jsondiff import first_difference, merge_patch, patched
from informers import Manifest

_CACHE_SIZE = 512
# The API server refuses to add, change or remove these annotations on an existing pod.
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


class Recipe(NamedTuple):
    """A version with its revisions looked up."""

    revision: Revision
    decorations: tuple[tuple[str, Revision], ...] = ()


@dataclass(frozen=True)
class Difference:
    labels: Mapping[str, str | None]
    annotations: Mapping[str, str | None]
    added_finalizers: tuple[str, ...]
    removed_finalizers: tuple[str, ...]
    #: New images, by container name.
    images: Mapping[str, str]
    #: The first field that cannot be changed in a running pod.
    immutable: str
    #: The first field that differs at all, our own bookkeeping aside.
    first: str
    #: The labels and annotations that differ, our own bookkeeping aside.
    metadata: tuple[str, ...]
    #: The requests and limits of CPU and memory that differ.
    amounts: tuple[Amount, ...] = ()


@lru_cache(_CACHE_SIZE)
def rendered(recipe: Recipe) -> Json:
    """The manifest that all pods of one version share. It is cached, so callers must not change it."""
    template = hashing.go_value(recipe.revision.content.spec["template"])
    given = template.get("metadata", {})
    metadata = {
        "labels": given.get("labels", {}),
        "annotations": given.get("annotations", {}),
        "finalizers": given.get("finalizers", []),
    }
    pod = {"metadata": metadata, "spec": template["spec"]}
    decorate_all(pod, recipe.decorations)
    if misreadings(*recipe):
        metadata["annotations"][OWN_READING] = "true"
    applied = tuple((name, decoration.name) for name, decoration in recipe.decorations)
    metadata["labels"] |= {names.DECORATION_LABEL_PREFIX + name: revision for name, revision in applied}
    metadata["labels"] |= {names.CONTROL: "true", names.REVISION: recipe.revision.name}
    metadata["annotations"][names.DECORATION_REVISIONS] = format_decorations(applied)
    gate = {"conditionType": names.READINESS_GATE}
    if gate not in pod["spec"].setdefault("readinessGates", []):
        pod["spec"]["readinessGates"].append(gate)
    return pod


def pod_manifest(
    recipe: Recipe, set_name: str, instance_id: int, claims: Mapping[str, str], *, sequential: bool
) -> Manifest:
    """The pod for one ID. `claims` are claim names by template. The caller may add to the metadata."""
    shared = rendered(recipe)
    metadata = {
        **shared["metadata"],
        "labels": {**shared["metadata"]["labels"], names.INSTANCE_ID: str(instance_id)},
        "annotations": dict(shared["metadata"]["annotations"]),
    }
    spec = dict(shared["spec"])
    if sequential:
        metadata["name"] = spec["hostname"] = f"{set_name}-{instance_id}"
    else:
        metadata["generateName"] = f"{set_name}-"
    if claims:
        spec["volumes"] = [volume for volume in spec.get("volumes", ()) if volume["name"] not in claims]
        for name, claim in claims.items():
            spec["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": claim}})
    return {"metadata": metadata, "spec": spec}


@lru_cache(_CACHE_SIZE)
def difference(old: Recipe, new: Recipe) -> Difference:
    before, after = rendered(old), rendered(new)
    was, now = before["metadata"], after["metadata"]
    labels, annotations = (merge_patch(was[field], now[field]) for field in ("labels", "annotations"))
    immutable = first_difference(
        _fixed(before["spec"], after["spec"]), _fixed(after["spec"], before["spec"]), "spec"
    )
    fixed_notes = (f"metadata.annotations[{key}]" for key in sorted(annotations) if key.startswith(_APPARMOR))
    immutable = immutable or next(fixed_notes, "")
    pairs = zip(long_running(before["spec"]), long_running(after["spec"]), strict=False)
    images = {b["name"]: b.get("image", "") for a, b in pairs if a.get("image") != b.get("image")}
    had, gets = (amounts_in(long_running(pod["spec"])) for pod in (before, after))
    amounts = sorted(amount for amount in had.keys() | gets.keys() if had.get(amount) != gets.get(amount))
    metadata = (
        *(f"metadata.labels[{key}]" for key in sorted(labels) if not is_ours(key)),
        *(f"metadata.annotations[{key}]" for key in sorted(annotations) if not is_ours(key)),
    )
    fields = [
        immutable,
        *(f"{field_of(after['spec'], name)}.image" for name in images),
        *(f"{field_of(after['spec'], amount.container)}.resources" for amount in amounts),
        *metadata,
        "metadata.finalizers" if was["finalizers"] != now["finalizers"] else "",
    ]
    return Difference(
        labels=labels,
        annotations=annotations,
        added_finalizers=tuple(name for name in now["finalizers"] if name not in was["finalizers"]),
        removed_finalizers=tuple(name for name in was["finalizers"] if name not in now["finalizers"]),
        images=images,
        immutable=immutable,
        first=next(filter(None, fields), ""),
        metadata=metadata,
        amounts=tuple(amounts),
    )


def long_running(spec: Json) -> list[Json]:
    """A pod's containers and native sidecars. Only those can be changed while it runs."""
    return [*spec.get("containers", ()), *filter(_is_sidecar, spec.get("initContainers", ()))]


def field_of(spec: Json, name: str) -> str:
    is_init = any(container["name"] == name for container in spec.get("initContainers", ()))
    return f"spec.{'initContainers' if is_init else 'containers'}[{name}]"


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def is_ours(key: str) -> bool:
    """Whether a label or annotation is the controller's bookkeeping."""
    of_decorations = (names.DECORATION_LABEL_PREFIX, names.DECORATION_REVISIONS, OWN_READING)
    return key.startswith((names.REVISION, names.INSTANCE_ID, *of_decorations))


def _fixed(spec: Json, other: Json) -> Any:
    spec = with_defaults(spec, other)
    containers = [_fixed_part(container) for container in spec["containers"]]
    init = [_fixed_part(each) if _is_sidecar(each) else each for each in spec.get("initContainers", ())]
    return hashing.normalized({**spec, "containers": containers, "initContainers": init})


def _fixed_part(container: Json) -> Any:
    amounts = dict.fromkeys(RESIZABLE)
    return patched(container, {"image": None, "resources": {"requests": amounts, "limits": amounts}})
