"""The pod that a set would create for an ID."""

from collections.abc import Mapping

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Decorations, Version
from controller.collaset.context import reference_to
from controller.collaset.state.set_state import World
from controller.collaset.templates import render
from informers import Invalid, Manifest


def pod_manifest(world: World, version: Version, instance: int, claims: Mapping[str, str]) -> Manifest:
    """Raises `Invalid` for a pod that the set would let go of again at once."""
    recipe = world.recipe(version)
    assert recipe is not None, "only buildable versions are built"
    pod = render.pod_manifest(recipe, world.name, instance, claims, sequential=world.spec.sequential)
    if not world.checked.selector.matches(pod["metadata"]["labels"]):
        raise Invalid(f"a pod of revision {version.revision}, once decorated, would not match the selector")
    pod["metadata"]["ownerReferences"] = decoration_owners(world, version.decorations)
    return pod


def decoration_owners(world: World, decorations: Decorations) -> list[Json]:
    known = world.decorator.decorations
    return [
        reference_to(names.POD_DECORATIONS, name, known[name].uid) for name, _ in decorations if name in known
    ]
