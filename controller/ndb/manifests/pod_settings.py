"""What the user adds to the pods through `ndbPodSpec`, apart from resources and scheduling."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from controller.ndb.api.names import ADDITIONS, COPIED_METADATA
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import PodSpec
from controller.ndb.manifests import placement
from informers import Manifest, Object


def added_to(template: Manifest, given: PodSpec, settings: Settings) -> Manifest:
    """The operator's own pod template with the user's settings. Without any, it is unchanged."""
    pod = dict(template["spec"])
    node, *others = pod["containers"]
    # A SQL server's setup runs mysqld on the same myCnf, so it needs the same files.
    pod["initContainers"] = [
        _extended(init, given) if init["image"] == node["image"] else init for init in pod["initContainers"]
    ]
    security = {"securityContext": placement.container_security(settings, read_only=False)}
    pod["containers"] = [_extended(node, given), *others, *(security | each for each in given.sidecars)]
    pod["volumes"] = [*pod["volumes"], *given.volumes]
    if given.termination_grace_period_seconds is not None:
        pod["terminationGracePeriodSeconds"] = given.termination_grace_period_seconds
    added = [f"env:{each['name']}" for each in given.env]
    added += [f"sidecar:{each['name']}" for each in given.sidecars]
    notes = _annotations(given) | ({ADDITIONS: ",".join(added)} if added else {})
    metadata = template["metadata"]
    return {
        "metadata": metadata
        | {"labels": given.labels | metadata["labels"], "annotations": notes | metadata["annotations"]},
        "spec": pod,
    }


def additions(template: Mapping[str, Any]) -> list[str]:
    """What a pod or a template has from the user, as `env:NAME` and `sidecar:NAME`. Empty for any other object."""
    match template:
        case {"metadata": {"annotations": {**notes}}}:
            return str(notes.get(ADDITIONS, "")).split(",")
    return []


def metadata_patch(pod: Object, given: PodSpec) -> Manifest:
    """The merge patch that gives a running pod the spec's labels and annotations; empty if it has them.

    It removes only those that an earlier spec gave the pod.
    """
    copied = [entry.partition(":") for entry in pod.annotations.get(COPIED_METADATA, "").split(",")]
    patch = {}
    for field, have, want in (
        ("labels", pod.labels, given.labels),
        ("annotations", pod.annotations, {COPIED_METADATA: None} | _annotations(given)),
    ):
        values = {key: None for kind, _, key in copied if kind == field} | want
        if changed := {key: value for key, value in values.items() if have.get(key) != value}:
            patch[field] = changed
    return {"metadata": patch} if patch else {}


def with_demands_of(new: PodSpec, old: PodSpec) -> PodSpec:
    """The `old` settings, changed only so far that the pod asks for the resources of the `new` ones."""
    needed = ("name", "image", "resources")
    sidecars = tuple({name: each[name] for name in needed if name in each} for each in new.sidecars)
    return replace(old, resources=new.resources, sidecars=sidecars)


def _annotations(given: PodSpec) -> dict[str, str]:
    copied = [f"labels:{key}" for key in given.labels] + [f"annotations:{key}" for key in given.annotations]
    return given.annotations | ({COPIED_METADATA: ",".join(sorted(copied))} if copied else {})


def _extended(container: Manifest, given: PodSpec) -> Manifest:
    return container | {
        "env": [*container["env"], *given.env],
        "volumeMounts": [*container["volumeMounts"], *given.volume_mounts],
    }
