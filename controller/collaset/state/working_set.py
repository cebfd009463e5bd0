"""The IDs that one sync looks at, and the counts that stand in for all others."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.collaset.api import names
from controller.collaset.api.pods import Version, parse_number
from informers import Object
from informers.store import Mark

#: The name of the index of pods and claims that `index_by_id` fills.
BY_ID = "owner and instance ID"


def index_by_id(obj: Object) -> list[str]:
    """Files an object under its controller and ID, or under its namespace if it has no controller."""
    owner = obj.controller
    return [index_value(owner.uid, id_of(obj)) if owner else obj.namespace]


def index_value(set_uid: str, instance_id: int | None) -> str:
    return f"{set_uid}/{instance_id}"


def id_of(obj: Object) -> int | None:
    return parse_number(obj.labels.get(names.INSTANCE_ID))


@dataclass(frozen=True)
class LeftOut:
    """The pods that a sync only counts. Each has served for `minReadySeconds`, and nothing is under way for it."""

    #: By version, the pods that are to stay as they are.
    idle: Counter[Version] = field(default_factory=Counter)
    #: By their present version, the pods that wait for their turn in an update.
    waiting: Counter[Version] = field(default_factory=Counter)
    #: The IDs and versions of the waiting pods that come first, in order. Their pool entries are `ahead`.
    window: Mapping[int, Version] = field(default_factory=dict)
    #: When one of them was last created or became ready.
    last_progress: float = 0.0

    @property
    def count(self) -> int:
        return self.idle.total() + self.waiting.total()

    @property
    def versions(self) -> Counter[Version]:
        return self.idle + self.waiting

    def on(self, revision: str | None) -> int:
        return sum(count for version, count in self.versions.items() if version.revision == revision)


@dataclass(frozen=True)
class WorkingSet:
    #: The IDs whose entries, pods and claims the sync reads.
    ids: frozenset[int]
    left_out: LeftOut
    #: Those of `ids` that were taken from the front of the window, and are unchanged.
    next_in_line: frozenset[int] = frozenset()


class Start(NamedTuple):
    """Where the caches stood when a sync began."""

    #: A digest of all that the sync decides by, besides pods, claims, the ID pool and the time.
    inputs: str
    pods: tuple[Mark, ...]
    claims: tuple[Mark, ...]
    claim_count: int
