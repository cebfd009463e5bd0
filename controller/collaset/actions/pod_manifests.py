"""Builds the pod that a set would create for an instance ID."""

from collections.abc import Mapping

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Decorations, Version
from controller.collaset.context import reference_to
from controller.collaset.state.set_state import SetState
from controller.collaset.templates import render
from informers import Invalid, Manifest


def pod_manifest(state: SetState, version: Version, instance_id: int, claims: Mapping[str, str]) -> Manifest:
    """The manifest of the ID's next pod. Raises `Invalid` if it would not match the set's selector."""
    recipe = state.recipe(version)
    assert recipe is not None, "only buildable versions are built"
    pod = render.pod_manifest(recipe, state.name, instance_id, claims, sequential=state.spec.sequential)
    if not state.checked.selector.matches(pod["metadata"]["labels"]):
        raise Invalid(f"a pod of revision {version.revision}, once decorated, would not match the selector")
    pod["metadata"]["ownerReferences"] = decoration_owners(state, version.decorations)
    return pod


def decoration_owners(state: SetState, decorations: Decorations) -> list[Json]:
    known = state.decorator.decorations
    return [
        reference_to(names.POD_DECORATIONS, name, known[name].uid) for name, _ in decorations if name in known
    ]
