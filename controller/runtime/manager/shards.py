"""Runs the sharded controllers for the shards that this replica holds, and hands shards over.

A shard that was taken is added to the informers' filter, and opens for a controller once all its caches have been
listed again. A shard that must go is closed, and is given up once its syncs and jobs have ended.
"""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Protocol

from loguru import logger

from controller.kube.election.shard_elector import ShardElector
from controller.kube.election.shard_table import shard_of
from controller.kube.resources import NAMESPACES
from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Environment
from controller.runtime.errors import NotLeading
from controller.runtime.manager.probes import Check
from controller.runtime.manager.startup import ControllerStarter
from controller.runtime.manager.workers import ControllerRunner
from informers import CacheNotSynced, InformerFactory, ListWatch, Scope, SharedInformer, Tuning

NAMESPACE_NAMES = Scope(NAMESPACES, metadata_only=True)

# A closed shard's other keys wait too, so a shard whose syncs take longer than this stays here for now.
_DRAIN_SECONDS = 0.5
_DRAIN_AGAIN_SECONDS = 5.0
_POLL_SECONDS = 0.02


class RunnerMaker(Protocol):
    def __call__(
        self,
        controller: Controller[Any],
        factory: InformerFactory,
        environment: Environment,
        serves: Callable[[str], bool],
    ) -> ControllerRunner: ...


class _Shards:
    """Some of the shards, asked about by namespace. The set is replaced whole, so any thread may ask."""

    def __init__(self, count: int) -> None:
        self.numbers: frozenset[int] = frozenset()
        self._count = count

    def keeps(self, namespace: str) -> bool:
        return shard_of(namespace, self._count) in self.numbers


class _CachedShards(_Shards):
    """The informers' `NamespaceFilter`."""

    namespaces: SharedInformer | None = None

    def known_namespaces(self) -> list[str]:
        return self.namespaces.store.keys() if self.namespaces else []


class _Gate:
    """The shards in which one controller may sync, and those that wait for its caches."""

    def __init__(self, runner: ControllerRunner, opened: _Shards) -> None:
        self.runner = runner
        self._opened = opened
        self._awaited: dict[
            int, dict[SharedInformer, int]
        ] = {}  # the number of each informer's last stale list

    def await_lists(self, shards: Collection[int]) -> None:
        # An informer that has yet to begin needs no entry: the workers wait for its first list.
        begun = {each: each.lists_begun for each in self.runner.caches.informers if each.lists_begun}
        self._awaited |= dict.fromkeys(shards, begun)

    def open_listed(self, count: int) -> None:
        listed = {
            shard
            for shard, begun in self._awaited.items()
            if all(informer.last_list > stale for informer, stale in begun.items())
        }
        if listed:
            self._awaited = {shard: begun for shard, begun in self._awaited.items() if shard not in listed}
            self._opened.numbers |= listed
            self.runner.reconciler.adopt(lambda namespace: shard_of(namespace, count) in listed)

    def close(self, shards: Collection[int]) -> None:
        self._opened.numbers = self._opened.numbers.difference(shards)
        self._awaited = {shard: begun for shard, begun in self._awaited.items() if shard not in shards}


class ShardKeeper:
    """Follows the elector on a thread of its own, which alone changes the filter and the gates.

    The sharded controllers have their own informers. An unsharded controller that watches the same kind needs
    all namespaces, and has another informer for them.
    """

    def __init__(
        self,
        elector: ShardElector,
        controllers: Sequence[Controller[Any]],
        source: ListWatch,
        environment: Environment,
        *,
        make_runner: RunnerMaker,
        make_starter: Callable[[Sequence[ControllerRunner]], ControllerStarter],
        tuning: Tuning | None,
    ) -> None:
        self._elector = elector
        self._count = elector.election.shards
        self._cached = _CachedShards(self._count)
        self.factory = InformerFactory(source, tuning=tuning, namespaces=self._cached)
        fenced = replace(environment, check_namespace=self._check_namespace)
        self._gates = []
        for controller in controllers:
            opened = _Shards(self._count)
            self._gates.append(_Gate(make_runner(controller, self.factory, fenced, opened.keeps), opened))
        self.runners = [gate.runner for gate in self._gates]
        self.starter = make_starter(self.runners)
        self._wake = threading.Event()
        self._informers = self.factory.informers
        for informer in self._informers:
            informer.on_progress(self._wake_after_list)
        if any(each.scope.resource.namespaced and not each.scope.namespace for each in self._informers):
            self._cached.namespaces = self.factory.informer(NAMESPACE_NAMES)
        self._leaving = self._stopping = False
        self._drain_at = 0.0
        self._may_hold_strays = False
        self.thread = threading.Thread(target=self._run, name="shards", daemon=True)

    def follow(self) -> None:
        """Acts on what the elector now says. The first call starts the controllers, with no shards."""
        if self.thread.ident is None:
            self.thread.start()
        self._wake.set()

    def leave(self) -> None:
        """Gives each shard up as soon as its work has ended, so that one slow sync does not hold up the rest."""
        self._leaving = True
        self._elector.leave()
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self.factory.stop(timeout=0.5)
        if self.thread.is_alive():
            self.thread.join(2 * _DRAIN_SECONDS)

    def readiness(self) -> Check:
        names = self._cached.namespaces
        if names and self.thread.ident is not None and not names.has_synced:
            return Check("shards", False, str(CacheNotSynced.of(names)))
        return Check("shards", True, f"holding {len(self._elector.held)} of {self._count}")

    def _run(self) -> None:
        # Without the names, the first lists would bring every other replica's objects too.
        if names := self._cached.namespaces:
            names.start()
            while not (names.wait_for_sync(_DRAIN_SECONDS) or self._stopping):
                pass
        self.starter.start()
        while not self._stopping:
            self._wake.clear()
            if not self.runners or any(runner.has_synced for runner in self.runners):
                self._elector.accept()
            self._take(self._elector.held - self._cached.numbers)
            for gate in self._gates:
                gate.open_listed(self._count)
            if self._leaving:
                self._give_up(self._cached.numbers - self._busy())
            elif self._elector.surplus and time.monotonic() >= self._drain_at:
                self._hand_over(self._elector.surplus)
            if self._may_hold_strays:
                self._drop_strays()
            self._wake.wait(_POLL_SECONDS if self._leaving else None)

    def _wake_after_list(self, changed_key: str | None) -> None:
        if changed_key is None:
            self._may_hold_strays = True  # a shard may have been given up while the list ran
            self._wake.set()

    def _drop_strays(self) -> None:
        """Frees the objects of other replicas' shards. A new list would do so too, but would slow the taker's."""
        self._may_hold_strays = False
        for informer in self._informers:
            informer.retain(self._cached.keeps)

    def _take(self, shards: frozenset[int]) -> None:
        if shards:
            self._cached.numbers |= shards
            self._list_again(shards)
            self._log("Took", shards)

    def _list_again(self, to_open: Collection[int]) -> None:
        for gate in self._gates:
            gate.await_lists(to_open)
        for informer in self._informers:
            informer.relist("shards")

    def _hand_over(self, count: int) -> None:
        working = self._busy()
        movable = self._cached.numbers - self._busy(longer_than=_DRAIN_SECONDS)
        chosen = frozenset(sorted(movable, key=lambda shard: (shard in working, -shard))[:count])
        if not chosen:
            return
        for gate in self._gates:
            gate.close(chosen)
        deadline = time.monotonic() + _DRAIN_SECONDS
        while (kept := chosen & self._busy()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._give_up(chosen - kept)
        self._may_hold_strays = True
        if kept:
            self._list_again(kept)
            self._drain_at = time.monotonic() + _DRAIN_AGAIN_SECONDS

    def _give_up(self, shards: frozenset[int]) -> None:
        if not shards:
            return
        for gate in self._gates:
            gate.close(shards)
        self._cached.numbers -= shards
        self._elector.give(shards)
        for runner in self.runners:
            runner.reconciler.disown(lambda namespace: shard_of(namespace, self._count) in shards)
        self._log("Gave up", shards)

    def _busy(self, longer_than: float = 0.0) -> set[int]:
        """The shards with a running job, or with a sync that has run for this long."""
        return {
            shard_of(namespace, self._count)
            for runner in self.runners
            for namespace in runner.reconciler.busy_namespaces(longer_than)
        }

    def _check_namespace(self, namespace: str) -> None:
        if not self._cached.keeps(namespace):
            raise NotLeading(f"the namespace {namespace} is not in one of this replica's shards")

    def _log(self, verb: str, shards: Collection[int]) -> None:
        numbers, held = ", ".join(map(str, sorted(shards))), len(self._cached.numbers)
        logger.info("{} the shards {}: holding {} of {}", verb, numbers, held, self._count)
