"""The journal's format: JSON Lines. A header opens each file and each run of the operator within it.

Object ids count from 1 after a header, and an object's record comes before any that names its id.
"""

from datetime import datetime
from typing import Any, Literal

import msgspec

from controller.runtime.results import StageResult
from informers import Resource

# Raise it when a reader of the present format would misread a new file, and keep reading the old ones.
# Format 2 added `Digests`.
FORMAT = 2


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="record"): ...


class Header(_Record, frozen=True, tag="kubestage-journal"):
    format: int
    release: str
    settings: dict[str, Any]  # by controller


class Seen(_Record, frozen=True, tag="object"):
    """One state of one object: a watch event that reached a sync, or a reply of the API server."""

    id: int
    resource: Resource
    object: msgspec.Raw


class Digests(_Record, frozen=True, tag="digests"):
    """Maps digests that a replay computes from pseudonyms to the real ones. Valid until the next header."""

    pairs: dict[str, str]


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    module: str
    type: str
    message: str
    attributes: dict[str, Any] = {}


class Exchange(msgspec.Struct, frozen=True, omit_defaults=True):
    """One request, port call or observation of a sync, with its answer."""

    kind: Literal["read", "write", "query", "effect", "fact"]
    label: str
    sent: Any = None
    value: Any = None
    objects: tuple[int, ...] = ()  # an answer that is made of objects
    failure: Failure | None = None

    @property
    def is_decision(self) -> bool:
        return self.kind in ("write", "effect")


class StageRecord(msgspec.Struct, frozen=True):
    stage: str
    result: StageResult


class EventRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    about: str
    reason: str
    message: str
    warning: bool = False


class Sync(_Record, frozen=True, tag="sync"):
    controller: str
    time: datetime
    object: int
    inputs: tuple[int, ...]
    stages: tuple[StageRecord, ...]
    memory: dict[str, Any] = {}
    failures: int = 0
    exchanges: tuple[Exchange, ...] = ()
    events: tuple[EventRecord, ...] = ()
    seconds: float = 0.0

    @property
    def object_ids(self) -> set[int]:
        """The ids of all the objects that this record names."""
        return {self.object, *self.inputs, *(id for exchange in self.exchanges for id in exchange.objects)}


Record = Header | Seen | Digests | Sync
