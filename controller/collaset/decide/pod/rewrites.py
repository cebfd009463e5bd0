"""Tells whether a write took effect, although admission or another controller may have rewritten it.

Admission may spell a value its own way, as a registry mirror does with images. So a write counts as lost only
where the old value stands in place of the new one.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Container, Pod, Version
from controller.collaset.decide.pod import in_place
from controller.collaset.state.set_state import SetState
from controller.collaset.templates.render import Recipe, long_running, rendered

#: Images, by container name.
Images = Mapping[str, str]


class Kept(NamedTuple):
    """A field that a patch was to change, and that still has its old value."""

    #: "labels", "annotations" or "images".
    part: str
    key: str

    def __str__(self) -> str:
        if self.part == "images":
            return f"spec.containers[{self.key}].image"
        return f"metadata.{self.part}[{self.key}]"


def values_of(manifest: Json) -> dict[Kept, str | None]:
    """The labels, annotations and images in a pod, or in a patch of one."""
    metadata = manifest.get("metadata", {})
    values = {
        Kept(part, key): value
        for part in ("labels", "annotations")
        for key, value in (metadata.get(part) or {}).items()
    }
    return values | {Kept("images", name): image for name, image in _images(manifest).items()}


def kept(before: Pod, patch: Json, after: Pod) -> list[Kept]:
    """The fields that the patch should have changed, and that the API server returned unchanged."""
    return [
        field
        for field, wanted in values_of(patch).items()
        if wanted != value_in(before, field) == value_in(after, field)
    ]


def value_in(pod: Pod, field: Kept) -> str | None:
    if field.part == "images":
        return next((container.image for container in pod.containers if container.name == field.key), None)
    return (pod.labels if field.part == "labels" else pod.annotations).get(field.key)


def may_stand_for(image: str, wanted: str) -> bool:
    """Whether `image` can be admission's spelling of `wanted`: in another registry, or pinned to a digest."""
    pinned_only = "@" in image and ":" not in _last_part(image).partition("@")[0]
    return _same_tag(image, wanted) or (pinned_only and "@" not in wanted)


def _same_tag(image: str, wanted: str) -> bool:
    if "@" in wanted:
        return image.partition("@")[2] == wanted.partition("@")[2]
    return _tagged(image) == _tagged(wanted)


def _tagged(image: str) -> str:
    name = _last_part(image).partition("@")[0]
    return name if ":" in name else f"{name}:latest"


def _last_part(image: str) -> str:
    return image.rpartition("/")[2]


def kept_on_creation(state: SetState, pod: Pod, target: Version, admitted: Json) -> list[Kept]:
    """The images that change for this pod, and that admission would set back in a new pod, as in `admitted`."""
    old, new, given = (
        _images_of(state.recipe(pod.version)),
        _images_of(state.recipe(target)),
        _images(admitted),
    )
    return [
        Kept("images", container.name)
        for container in pod.containers
        if (wanted := new.get(container.name, ""))
        and given.get(container.name) == container.image
        and not may_stand_for(container.image, wanted)
        and (
            wanted != old.get(container.name, wanted)
            or container.name in undone(state, [pod]).get(pod.uid, ())
        )
    ]


def undone(state: SetState, pods: Iterable[Pod]) -> dict[str, Images]:
    """By UID, the pods that have an earlier image in place of their version's, with the images that they lack."""
    found: dict[str, Images] = {}
    alike: dict[tuple[Version, tuple[Container, ...]], Images] = {}
    for pod in pods:
        if in_place.recorded(pod):
            lacking = _lacking(state, pod)
        elif (key := (pod.version, pod.containers)) in alike:
            lacking = alike[key]
        else:
            lacking = alike[key] = _lacking(state, pod)
        if lacking:
            found[pod.uid] = lacking
    return found


def undoes_rollout(state: SetState, pod: Pod, lacking: Images) -> bool:
    """Whether the pod lacks an image that the rollout under way brings. Other images may be a person's choice."""
    if in_place.recorded(pod):
        return True
    current = _images_of(state.recipe(pod.version._replace(revision=state.history.current)))
    return not lacking.items() <= current.items()


def has_images_of(pod: Pod, recipe: Recipe) -> bool:
    return not _differing(pod, _images_of(recipe))


def _differing(pod: Pod, wanted: Images) -> list[Container]:
    return [
        container
        for container in pod.containers
        if container.name in wanted and not may_stand_for(container.image, wanted[container.name])
    ]


def _lacking(state: SetState, pod: Pod) -> Images:
    own = _images_of(state.recipe(pod.version))
    differing = _differing(pod, own)
    if not differing:
        return {}
    history = state.history.revisions
    number = history[pod.version.revision].number
    earlier = [_images_of(Recipe(revision)) for revision in history.values() if revision.number < number]
    earlier.append(in_place.images_replaced(pod))
    return {
        container.name: own[container.name]
        for container in differing
        if any(_same_tag(container.image, images.get(container.name, "")) for images in earlier)
    }


def _images_of(recipe: Recipe | None) -> Images:
    try:
        return _images(rendered(recipe)) if recipe else {}
    except (LookupError, TypeError, AttributeError, ValueError):
        return {}  # the rollout reports a revision that cannot be read


def _images(manifest: Json) -> Images:
    containers = long_running(manifest.get("spec", {}))
    return {container["name"]: str(container.get("image", "")) for container in containers}
