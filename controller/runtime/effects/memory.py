"""Values that one sync of an object keeps for later ones. They are lost when the process restarts."""

from collections.abc import Callable, Container
from typing import Any, TypeVar

from controller.kube.jsondiff import round_trip

T = TypeVar("T")

# Both are lists, because a journal hides secrets in values but not in keys.
# Each marker of `ctx.elapsed`, as its name, its value and the time at which that value was first seen.
MARKERS = "kubestage/markers"
# Each event that was recorded with `once`, as its stage and its message.
ONCE_EVENTS = "kubestage/events"


class Memory:
    """One sync's access to its object's memory. Values are plain JSON, so that a journal can record them."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._markers_in_use: set[str] = set()
        self._messages_in_use: set[str] = set()

    def put(self, name: str, value: object) -> None:
        if value is None:
            self._values.pop(name, None)
        else:
            self._values[name] = round_trip(value)

    def get(self, name: str, shape: type[T]) -> T | None:
        """A copy of the value, decoded as `shape`."""
        return round_trip(self._values[name], shape) if name in self._values else None

    def first_seen(self, marker: str, value: str, now: float) -> float:
        self._markers_in_use.add(marker)
        for name, seen, since in self._values.get(MARKERS, ()):
            if (name, seen) == (marker, value):
                return float(since)
        self.forget_marker(marker)
        self._values.setdefault(MARKERS, []).append([marker, value, now])
        return now

    def forget_marker(self, marker: str) -> None:
        self._keep_markers(lambda name: name != marker)

    def forget_unused_markers(self) -> None:
        self._keep_markers(lambda name: name in self._markers_in_use)

    def _keep_markers(self, wanted: Callable[[str], bool]) -> None:
        self.put(MARKERS, [entry for entry in self._values.get(MARKERS, ()) if wanted(entry[0])] or None)

    def is_new_event(self, stage: str, message: str) -> bool:
        """Notes the event, and returns whether it was unknown."""
        self._messages_in_use.add(message)
        events = self._values.setdefault(ONCE_EVENTS, [])
        if is_new := all(message != known for _, known in events):
            events.append([stage, message])
        return is_new

    def forget_ended_events(self, stages_run: Container[str], *, converged: bool) -> None:
        """Drops the events that this sync did not repeat, except those of the stages that it stopped short of."""
        lasting = [
            (stage, message)
            for stage, message in self._values.get(ONCE_EVENTS, ())
            if message in self._messages_in_use or not (converged or stage in stages_run)
        ]
        self.put(ONCE_EVENTS, lasting or None)
