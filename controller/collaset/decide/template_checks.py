"""Finds mistakes in a set's templates that the API server never sees, or accepts."""

from collections.abc import Iterator

from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Version
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates.render import rendered

_METADATA = frozenset(
    {
        *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"),
        *("uid", "resourceVersion", "generation", "selfLink", "managedFields", "creationTimestamp"),
        *("deletionTimestamp", "deletionGracePeriodSeconds"),
    }
)
_OBJECT = frozenset({"apiVersion", "kind", "metadata", "spec", "status"})


def is_strict(state: SetState, instance: Instance) -> bool:
    """Whether a misspelt field keeps the ID's next pod from being made.

    A lost pod is always recreated, and a revision recorded before fields were checked can still scale out.
    """
    entry = instance.entry
    return entry.fresh and state.history.revisions[state.buildable(entry.version).revision].strict


def unknown_field(state: SetState, version: Version) -> str:
    """An error for unknown fields outside the templates' `spec`, or "". The API server checks the rest."""
    if version.revision != state.history.updated:
        return ""
    found = [*_unknown_in(state.spec.template, "spec.template")]
    for index, template in enumerate(state.spec.volume_claim_templates):
        found += _unknown_in(template, f"spec.volumeClaimTemplates[{index}]")
    return ", ".join(f'unknown field "{path}"' for path in found)


def _unknown_in(template: Json, path: str) -> Iterator[str]:
    yield from (f"{path}.{key}" for key in sorted(template.keys() - _OBJECT))
    yield from (f"{path}.metadata.{key}" for key in sorted(template["metadata"].keys() - _METADATA))


def unmounted_claims(state: SetState) -> Iterator[str]:
    """A warning for each claim template that no container uses, not even a decoration's."""
    revision = state.history.updated
    templates = state.history.revisions[revision].content.claim_templates
    if not templates:
        return
    decorations = state.decorator.wanted(0, state.labels_on(revision, 0), ())
    recipe = state.recipe(state.buildable(Version(revision, decorations)))
    spec = rendered(recipe)["spec"] if recipe else {}
    used = {
        mount.get("name")
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ()))
        for field in ("volumeMounts", "volumeDevices")
        for mount in (container[field] if isinstance(container.get(field), list) else ())
        if isinstance(mount, dict)
    }
    for name in (name for name in templates if name not in used):
        yield f"no container mounts claim template {name}, so nothing is stored on its claims"
