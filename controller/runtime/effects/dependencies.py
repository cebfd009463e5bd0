"""The parts that a SyncContext is built from. Some last for one sync, and some are kept between syncs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from controller.runtime.effects.environment import Environment, PendingEvent
from controller.runtime.effects.gateway import EffectGateway
from controller.runtime.effects.jobs import Jobs
from controller.runtime.effects.memory import Memory
from controller.runtime.effects.referenced import Known, References
from controller.runtime.effects.snapshot import Snapshot
from controller.runtime.effects.task_pool import TaskPool
from controller.runtime.monitoring import Sample
from controller.runtime.watches import Watch
from informers import Object, Resource


@dataclass(slots=True)
class ObjectState:
    """What the process remembers of an object. All of it may be lost at any time."""

    uid: str
    jobs: Jobs
    memory: dict[str, Any] = field(default_factory=dict)
    referenced: Known = field(default_factory=dict)
    # For each child, its fingerprint after the last `ctx.apply`. It is kept out of `memory`, which journals record.
    applied: dict[tuple[Resource, str], str] = field(default_factory=dict)
    # The stage, reason and message last logged, so that a lasting wait or failure is logged only once.
    logged: tuple[str, str, str] | None = None


class SyncOutput(msgspec.Struct):
    """What the stages leave for the runtime, besides their results."""

    events: list[PendingEvent] = []
    wake_in: float | None = None
    wake_is_urgent: bool = False
    wake_is_fallback: bool = False  # no stage set a timer, so the runtime did
    # The children that `ctx.ensure` found to differ from their manifests, by kind and key, with the first field.
    outdated_children: dict[tuple[Resource, str], str] = {}
    samples: Callable[[], Iterable[Sample]] | None = None


class SyncDependencies(msgspec.Struct):
    event_source: str
    settings: Any
    watches: Sequence[Watch]
    object: Object
    environment: Environment
    snapshot: Snapshot
    references: References
    gateway: EffectGateway
    memory: Memory
    state: ObjectState
    tasks: TaskPool
    output: SyncOutput = msgspec.field(default_factory=SyncOutput)

    def note_write(self, written: Object) -> None:
        self.references.wrote(written)
        self.output.outdated_children.pop((written.resource, written.key), None)

    def forget_unused(self) -> None:
        """Drops the markers and referenced objects that this sync did not use. Call it only if it converged."""
        if self.state.memory:
            self.memory.forget_unused_markers()
        if self.state.referenced:
            self.references.forget_unused()
