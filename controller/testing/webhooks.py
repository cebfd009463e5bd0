"""What the mutating webhooks of `rewriting_admission` do to an object. Each function edits `new` in place."""

from typing import Any

from controller.kube.resources import CONFIG_MAPS, NETWORK_POLICIES, PODS, SECRETS, SERVICES
from informers import Manifest, Resource

# Marks all that `add_fields` adds, so that `without_additions` can find it.
_MARK = "injected-by-webhook"
_SIDECAR = {"name": _MARK, "image": "mesh.example/proxy:1"}
_SCRAPER = {"from": [{"namespaceSelector": {"matchLabels": {"name": _MARK}}}], "ports": [{"port": 9090}]}
_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


def add_fields(resource: Resource, old: Manifest | None, new: Manifest) -> None:
    """Adds what service meshes and policy engines add, and changes nothing that was sent."""
    for field in ("labels", "annotations"):
        new["metadata"][field] = {**new["metadata"].get(field, {}), _MARK: "true"}
    spec = new.get("spec", {})
    if resource == PODS and old is None:
        spec["containers"] = [*spec.get("containers", ()), _SIDECAR]
    elif resource == SERVICES:
        for port in spec.get("ports", ()):
            port.setdefault("appProtocol", _MARK)
    elif resource == NETWORK_POLICIES and _SCRAPER not in spec.get("ingress", ()):
        spec["ingress"] = [*spec.get("ingress", ()), _SCRAPER]
    elif resource in (CONFIG_MAPS, SECRETS):
        new["data"] = {**new.get("data", {}), _MARK: "dHJ1ZQ=="}


def without_additions(value: Any) -> Any:
    """A copy of a manifest without what `add_fields` added, and without the fields that are empty."""
    if isinstance(value, dict):
        kept = {name: without_additions(inner) for name, inner in value.items() if _MARK not in (name, inner)}
        return {name: inner for name, inner in kept.items() if inner not in ({}, [])}
    if isinstance(value, list):
        return [without_additions(item) for item in value if not _was_added(item)]
    return value


def _was_added(item: Any) -> bool:
    return item in (_MARK, _SCRAPER) or (isinstance(item, dict) and item.get("name") == _MARK)


def content_of(manifest: Manifest) -> Manifest:
    """All but the metadata and the status: the spec of most kinds, and the data of a ConfigMap or Secret."""
    return {name: value for name, value in manifest.items() if name not in _NOT_CONTENT}


def marks_of(manifest: Manifest) -> Manifest:
    metadata = manifest["metadata"]
    return {field: metadata[field] for field in ("labels", "annotations") if field in metadata}


def keep_content(resource: Resource, old: Manifest | None, new: Manifest) -> None:
    """Undoes an update of the spec or data."""
    if old is not None:
        for name in content_of(new):
            del new[name]
        new.update(content_of(old))


def keep_marks(resource: Resource, old: Manifest | None, new: Manifest) -> None:
    """Undoes an update of the labels and annotations."""
    if old is not None:
        for field in marks_of(new):
            del new["metadata"][field]
        new["metadata"].update(marks_of(old))


def change_label(label: str, resource: Resource, old: Manifest | None, new: Manifest) -> None:
    """Gives a label another value in a new object, and does not let an update put it right."""
    labels = new["metadata"].get("labels", {})
    if label in labels and (old is None or old["metadata"].get("labels", {}).get(label) == "rewritten"):
        labels[label] = "rewritten"
