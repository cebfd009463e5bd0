"""The order in which ready keys leave the queue. Nothing here is thread-safe."""

from collections import OrderedDict
from collections.abc import Callable, Container
from enum import IntEnum
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# One pop in this many goes to the keys that others overtake, so that a busy cluster cannot starve them.
_OVERTAKEN_SHARE = 10


class Priority(IntEnum):
    ROUTINE = -100  # first lists, resyncs and periodic checks
    FRESH = 0


class Ready(NamedTuple):
    key: str
    priority: Priority
    since: float


def namespace_of(key: str) -> str:
    return key.rpartition("/")[0]


class _Lane:
    """Namespaces take turns, and so do the groups of one namespace. A group is first in, first out."""

    def __init__(self, priority: Priority) -> None:
        self._priority = priority
        # Each key maps to when it became ready. No level holds an empty entry.
        self._namespaces: OrderedDict[str, OrderedDict[str, OrderedDict[str, float]]] = OrderedDict()
        self.groups: dict[str, str] = {}  # by key

    def push(self, key: str, group: str, since: float) -> None:
        self.groups[key] = group
        groups = self._namespaces.setdefault(namespace_of(key), OrderedDict())
        groups.setdefault(group, OrderedDict())[key] = since

    def remove(self, key: str) -> float:
        namespace, group = namespace_of(key), self.groups.pop(key)
        groups = self._namespaces[namespace]
        since = groups[group].pop(key)
        if not groups[group]:
            del groups[group]
        if not groups:
            del self._namespaces[namespace]
        return since

    def pop(self, barred: Container[str]) -> Ready | None:
        for namespace, groups in self._namespaces.items():
            if namespace not in barred:
                group, keys = next(iter(groups.items()))
                self._namespaces.move_to_end(namespace)
                groups.move_to_end(group)
                key = next(iter(keys))
                return Ready(key, self._priority, self.remove(key))
        return None


class Overtaking:
    """Chooses between two sources of keys. The first goes first, but the second gets one turn in ten."""

    def __init__(self) -> None:
        self._overtaken = 0

    def choose(
        self, first: Callable[[], T | None], second: Callable[[], T | None], *, second_waits: bool
    ) -> T | None:
        if not second_waits:
            self._overtaken = 0
            return first()
        if self._overtaken < _OVERTAKEN_SHARE - 1 and (chosen := first()):
            self._overtaken += 1
            return chosen
        if chosen := second():
            self._overtaken = 0
            return chosen
        return first()


class Lanes:
    """A lane for each priority."""

    def __init__(self, group_of: Callable[[str], str]) -> None:
        self._group_of = group_of
        self._fresh = _Lane(Priority.FRESH)
        self._routine = _Lane(Priority.ROUTINE)
        self._overtaking = Overtaking()

    def __len__(self) -> int:
        return len(self._fresh.groups) + len(self._routine.groups)

    def __contains__(self, key: str) -> bool:
        return key in self._fresh.groups or key in self._routine.groups

    def depth(self, priority: Priority) -> int:
        return len((self._fresh if priority is Priority.FRESH else self._routine).groups)

    def push(self, key: str, priority: Priority, now: float) -> None:
        """Queues a key. One that is already queued keeps its place, unless it moves up to the fresh lane."""
        if key in self._fresh.groups:
            return
        is_routine = key in self._routine.groups
        if priority is Priority.FRESH:
            self._fresh.push(key, self._group_of(key), self._routine.remove(key) if is_routine else now)
        elif not is_routine:
            self._routine.push(key, self._group_of(key), now)

    def pop(self, barred: Container[str]) -> Ready | None:
        """The next key outside the `barred` namespaces."""
        return self._overtaking.choose(
            lambda: self._fresh.pop(barred),
            lambda: self._routine.pop(barred),
            second_waits=bool(self._routine.groups),
        )
