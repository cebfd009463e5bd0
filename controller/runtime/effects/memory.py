"""Values that one sync of an object keeps for later ones. They are lost when the process restarts."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_MARKERS = "kubestage/markers"


class Memory:
    """One sync's access to its object's memory. Values are plain JSON, so that a journal can record them."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._markers_in_use: dict[str, float] = {}

    def put(self, name: str, value: object) -> None:
        if value is None:
            self._values.pop(name, None)
        else:
            self._values[name] = msgspec.json.decode(msgspec.json.encode(value))

    def get(self, name: str, shape: type[T]) -> T | None:
        """A copy of the value, decoded as `shape`."""
        if name not in self._values:
            return None
        return msgspec.json.decode(msgspec.json.encode(self._values[name]), type=shape)

    def first_seen(self, marker: str, now: float) -> float:
        since: float = self._values.setdefault(_MARKERS, {}).setdefault(marker, now)
        self._markers_in_use[marker] = since
        return since

    def forget_unused(self) -> None:
        self.put(_MARKERS, self._markers_in_use or None)
