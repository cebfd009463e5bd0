"""Which changes of a pod's metadata take effect only when its containers start anew."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from controller.collaset.api.fields import Json
from controller.collaset.templates.render import Difference

# Keys that exist only to force a restart: Helm's `checksum/config` and `rollme`, and kubectl's `restartedAt`.
_FORCING = re.compile(r"checksum|(^|/)(restarted-?at|rollme|last-reloaded-from)$", re.IGNORECASE)


def needing_new_pod(spec: Json, difference: Difference) -> str:
    """The first changed label or annotation that a container would not see without a restart, or ""."""
    forcing = (
        field for field, key in _changed(difference) if field in difference.metadata and _FORCING.search(key)
    )
    forced = next(forcing, "") if _not_restarted(spec, difference) else ""
    return forced or read_by_variable(spec, difference)


def read_by_variable(spec: Json, difference: Difference) -> str:
    read = {
        str(((variable.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath")).replace("'", "")
        for container in _not_restarted(spec, difference)
        for variable in container.get("env") or ()
    }
    return next((field for field, _ in _changed(difference) if field in read), "")


def _not_restarted(spec: Json, difference: Difference) -> list[Json]:
    """The containers that keep their image. The others restart anyway, and then see the new metadata."""
    containers = (*spec["containers"], *(spec.get("initContainers") or ()))
    return [container for container in containers if container["name"] not in difference.images]


def _changed(difference: Difference) -> Iterator[tuple[str, str]]:
    """The field path and key of each changed label and annotation."""
    yield from ((f"metadata.labels[{key}]", key) for key in sorted(difference.labels))
    yield from ((f"metadata.annotations[{key}]", key) for key in sorted(difference.annotations))


def injected_difference(old: Json, new: Json, new_again: Json) -> str:
    """The first field in which two admitted pod specs differ, or "".

    Fields that also differ between two dry runs of the same pod are ignored, such as the token volume's name.
    """
    before, after, again = (dict(_leaves(spec, "spec")) for spec in (old, new, new_again))
    paths = sorted(before.keys() | after.keys())
    return next((path for path in paths if before.get(path) != after.get(path) == again.get(path)), "")


def _leaves(value: Any, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value
