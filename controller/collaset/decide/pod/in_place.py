"""Builds the patch that updates a running pod, and tells when its containers have restarted."""

import msgspec

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.templates.render import Difference
from informers.stored_json import decode_stored

# Within this time a kubelet has stopped a container whose image changed, given the default grace period.
_DOUBT_SECONDS = 60.0

#: The edit of the annotations that removes the record of an update.
CLEARED = dict.fromkeys((names.LAST_POD_STATUS, names.LAST_CONTAINERS))


class _State(msgspec.Struct, omit_defaults=True):
    latest_image: str = msgspec.field(default="", name="latestImage")
    last_image_id: str = msgspec.field(default="", name="lastImageID")


class _LastStatus(msgspec.Struct, omit_defaults=True, rename="camel"):
    container_states: dict[str, _State] | None = None


class _Before(msgspec.Struct, omit_defaults=True):
    """A container as it was when its image was changed."""

    id: str
    image: str
    #: When the image was changed, in whole Unix seconds. Release 0.1.0 did not record it.
    changed: int = 0
    #: The image that the latest patch replaced, if the container has been changed again without a restart.
    latest: str = ""


def in_flight(pod: Pod) -> bool:
    return names.LAST_POD_STATUS in pod.annotations


def recorded(pod: Pod) -> bool:
    """Whether the pod records the images that an update replaced: while that runs, or after it was undone."""
    return names.LAST_CONTAINERS in pod.annotations


def images_replaced(pod: Pod) -> dict[str, str]:
    """The images that the latest patch replaced. Not the first one's: a rollback returns to those."""
    return {name: was.latest or was.image for name, was in _before(pod).items()}


def metadata_patch(pod: Pod, difference: Difference) -> Json:
    """A patch of only the metadata that differs between the versions, so that others' additions survive."""
    metadata: Json = {"labels": dict(difference.labels), "annotations": dict(difference.annotations)}
    if pod.sizes:
        metadata["annotations"][names.RESIZING] = None
    if difference.added_finalizers or difference.removed_finalizers:
        kept = [name for name in pod.finalizers if name not in difference.removed_finalizers]
        metadata["finalizers"] = kept + [name for name in difference.added_finalizers if name not in kept]
    return metadata


def update_patch(pod: Pod, spec: Json, difference: Difference, now: float) -> Json:
    """One patch with the new images, the revision and the restarts to await. `spec` is the live pod's."""
    live = {container.name: container.image for container in pod.containers}
    images = {name: image for name, image in difference.images.items() if live.get(name, image) != image}
    statuses = {status.name: status for status in pod.status.all_containers}
    last = _last_status(pod)
    # If an earlier update is still in flight, keep waiting for the containers that it has not replaced.
    earlier = _before(pod) if in_flight(pod) else {}
    before = {name: was for name, was in earlier.items() if not _replaced(pod, name, was)}
    for name in images:
        status = statuses.get(name)
        if name in before:
            before[name].latest = live[name]
        else:
            before[name] = _Before(status.container_id if status else "", live[name], int(now))
    states = {}
    for name, image in (live | images).items():
        states[name] = _State(image, last.get(name, _State()).last_image_id if name in before else "")
        if name in images and name in statuses:
            states[name].last_image_id = statuses[name].image_id
    metadata = metadata_patch(pod, difference)
    metadata["annotations"][names.LAST_POD_STATUS] = _text(_LastStatus(states if before else None))
    metadata["annotations"][names.LAST_CONTAINERS] = _text(before) if before else None
    if not images:
        return {"metadata": metadata}
    updated = {
        group: [
            {**each, "image": images[each["name"]]} if each["name"] in images else each
            for each in spec[group]
        ]
        for group in ("containers", "initContainers")
        if any(container["name"] in images for container in spec.get(group, ()))
    }
    return {"metadata": metadata, "spec": updated}


def awaited(pod: Pod) -> list[str]:
    """The containers that do not yet run their new image."""
    last, before = _last_status(pod), _before(pod)
    statuses = {status.name: status for status in pod.status.all_containers}
    waiting = []
    for container in pod.containers:
        state, was = last.get(container.name), before.get(container.name)
        status = statuses.get(container.name)
        # A container that we changed must restart, also if a webhook has rewritten its image's name.
        if state is None or (was is None and state.latest_image != container.image):
            continue
        if status is None:
            done = False
        elif was is not None:
            # A new tag for the same digest keeps the imageID, and a rollback may find the old container running.
            followed = status.container_id != was.id or status.image_id != state.last_image_id
            done = status.state.running is not None and (followed or container.image == was.image)
        elif state.last_image_id:  # begun by Kuperator, which records nothing else
            done = status.state.running is not None and status.image_id != state.last_image_id
        else:
            done = True
        if not done:
            waiting.append(container.name)
    return waiting


def in_doubt_until(pod: Pod) -> float:
    """Until when a restarted container may be one that crashed on its old image, and was reported late. Else 0.

    It may also have a new tag for the same digest, on a node whose clock is behind. Only waiting tells them apart.
    """
    before = _before(pod)
    times = (
        was.changed + _DOUBT_SECONDS
        for container in pod.containers
        if (was := before.get(container.name)) and container.image != was.image
        if _restarted_too_early(pod, container.name, was)
    )
    return max(times, default=0.0)


def _restarted_too_early(pod: Pod, name: str, was: _Before) -> bool:
    last_image_id = _last_status(pod).get(name, _State()).last_image_id
    return any(
        status.name == name
        and last_image_id in ("", status.image_id)
        and (running := status.state.running) is not None
        and running.started_at is not None
        and running.started_at.timestamp() < was.changed
        for status in pod.status.all_containers
    )


def shows_former_image(pod: Pod) -> bool:
    """Whether the pod's status still describes an image that an update has changed."""
    last = _last_status(pod)
    return any(
        status.image_id and status.image_id == last.get(status.name, _State()).last_image_id
        for status in pod.status.all_containers
    )


def _replaced(pod: Pod, name: str, was: _Before) -> bool:
    return not _restarted_too_early(pod, name, was) and any(
        status.name == name and status.container_id != was.id and status.state.running is not None
        for status in pod.status.all_containers
    )


def _last_status(pod: Pod) -> dict[str, _State]:
    stored = decode_stored(pod.annotations.get(names.LAST_POD_STATUS), _LastStatus, _LastStatus())
    return stored.container_states or {}


def _before(pod: Pod) -> dict[str, _Before]:
    return decode_stored(pod.annotations.get(names.LAST_CONTAINERS), dict[str, _Before], None) or {}


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()
