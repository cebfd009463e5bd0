"""What the process remembers of an object between syncs. All of it may be lost at any time."""

from dataclasses import dataclass, field
from typing import Any

from controller.runtime.jobs import Jobs
from informers import Object, Resource


@dataclass(slots=True)
class ObjectState:
    uid: str
    jobs: Jobs
    # Plain JSON values, so that a journal can hold them.
    memory: dict[str, Any] = field(default_factory=dict)
    # The users' objects that the last sync read, each with the cached version that it was read for.
    referenced: dict[tuple[Resource, str], tuple[str, Object]] = field(default_factory=dict)
    # The reason last logged, so that a lasting wait or failure is one line.
    logged: tuple[str, str, str] | None = None
