"""A journal as a test fixture, so that an incident becomes a regression test."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from controller.runtime import Controller
from controller.runtime.context.reading import CHANGES_OF
from controller.runtime.journal.reader import RecordedSync, read_journal
from controller.runtime.journal.replay import replay
from controller.testing.clock import FakeClock
from controller.testing.cluster import FakeCluster
from informers import Object


class Incident:
    """The syncs of a journal file, numbered as `kubestage replay` prints them."""

    def __init__(
        self, path: str | os.PathLike[str], controllers: Controller[Any] | Sequence[Controller[Any]]
    ) -> None:
        self.controllers = [controllers] if isinstance(controllers, Controller) else [*controllers]
        names = {controller.name for controller in self.controllers}
        self.syncs = {
            recorded.number: recorded
            for recorded in read_journal(Path(path))
            if recorded.record.controller in names
        }
        if not self.syncs:
            raise LookupError(f"{path} holds no sync of {', '.join(sorted(names))}")

    def differences(self) -> dict[int, list[str]]:
        """Replays every sync. Returns the differences by sync number, for those that now decide differently."""
        found = {
            number: replay(recorded, self._controller_of(recorded)) for number, recorded in self.syncs.items()
        }
        return {number: differences for number, differences in found.items() if differences}

    def cluster_at(self, number: int, **options: Any) -> FakeCluster:
        """A cluster that holds what that sync read or counted, at its time. `options` are those of `FakeCluster`."""
        recorded = self.syncs[number]
        options.setdefault("namespace", recorded.object.namespace or "default")
        cluster = FakeCluster(self.controllers, clock=FakeClock(recorded.record.time), **options)
        facts = [exchange for exchange in recorded.record.exchanges if exchange.kind == "fact"]
        answers = (recorded.objects[id] for fact in facts for id in fact.objects)
        for obj in (*self._only_counted(recorded), *recorded.inputs, *answers):
            cluster.api.load(obj.resource, obj.to_dict())
        return cluster

    def _only_counted(self, recorded: RecordedSync) -> list[Object]:
        """The children that the sync passed over after `ctx.changes`, as the object's earlier syncs last read them."""
        kinds, uid = _counted_kinds(recorded), recorded.object.uid
        earlier = (
            each for each in self.syncs.values() if each.number < recorded.number and each.object.uid == uid
        )
        known: dict[str, Object] = {}
        for sync in earlier if kinds else ():
            known = known if _counted_kinds(sync) else {}
            known |= {obj.uid: obj for obj in sync.inputs if obj.resource.kind in kinds}
        read = {(obj.resource, obj.key) for obj in recorded.inputs}
        return [obj for obj in known.values() if not obj.deleting and (obj.resource, obj.key) not in read]

    def _controller_of(self, recorded: RecordedSync) -> Controller[Any]:
        return next(
            controller for controller in self.controllers if controller.name == recorded.record.controller
        )


def _counted_kinds(recorded: RecordedSync) -> set[str]:
    labels = (exchange.label for exchange in recorded.record.exchanges if exchange.kind == "fact")
    return {label.removeprefix(CHANGES_OF) for label in labels if label.startswith(CHANGES_OF)}
