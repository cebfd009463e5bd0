"""What syncs of one object leave for the next. A restart loses it."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_MARKERS = "kubestage/markers"


class Memory:
    """One sync's access to it. It holds plain JSON values, so that a journal can too."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._markers_in_use: dict[str, float] = {}

    def put(self, name: str, value: object) -> None:
        if value is None:
            self._values.pop(name, None)
        else:
            self._values[name] = msgspec.json.decode(msgspec.json.encode(value))

    def get(self, name: str, shape: type[T]) -> T | None:
        """A private copy."""
        if name not in self._values:
            return None
        return msgspec.json.decode(msgspec.json.encode(self._values[name]), type=shape)

    def first_seen(self, marker: str, now: float) -> float:
        since: float = self._values.setdefault(_MARKERS, {}).setdefault(marker, now)
        self._markers_in_use[marker] = since
        return since

    def forget_unused(self) -> None:
        self.put(_MARKERS, self._markers_in_use or None)
