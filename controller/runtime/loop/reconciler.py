"""The reconciler turns watch events into queued keys, and runs one sync for each key. It starts no threads."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, Protocol

import msgspec
from loguru import logger

from controller.kube.client import Client
from controller.runtime import tracing
from controller.runtime.conditions import has_new_spec
from controller.runtime.definition import Controller
from controller.runtime.effects.dependencies import ObjectState, SyncDependencies, SyncOutput
from controller.runtime.effects.environment import Environment, Interceptor
from controller.runtime.effects.gateway import EffectGateway
from controller.runtime.effects.jobs import Jobs
from controller.runtime.effects.memory import Memory
from controller.runtime.effects.referenced import References
from controller.runtime.effects.snapshot import Snapshot
from controller.runtime.effects.task_pool import TaskPool
from controller.runtime.logs import running_sync
from controller.runtime.loop.caches import Caches
from controller.runtime.loop.expectations import CACHE_LAG_TIMEOUT, Expectations
from controller.runtime.loop.sync import has_work, sync
from controller.runtime.loop.trouble import announce_changes
from controller.runtime.results import Continue, Outcome, RequeueAfter, Retry
from controller.runtime.stopped_stages import stopped_in
from controller.runtime.watches import Watch
from informers import ApiError, Event, Object
from informers.objects import split_key
from workqueue import Backoff, Bucket, MaxOf, Priority, WorkQueue
from workqueue.queue import QueueObserver

# A stage that asks to be woken at once must not turn another's failure into a busy loop.
_MIN_DELAY_AFTER_FAILURE = 1.0
# About 20 s of backoff. A conflict that outlasts this many syncs is not caused by a lagging cache.
_MAX_ROUTINE_CONFLICTS = 12


class SyncReport(msgspec.Struct, frozen=True):
    controller: Controller[Any]
    object: Object  # as the sync found it
    outcome: Outcome
    seconds: float
    output: SyncOutput
    inputs: Sequence[Object]  # all that it read from the caches
    interceptor: Interceptor
    failures: int  # in a row, before this sync

    @property
    def is_routine_race(self) -> bool:
        return self.outcome.lost_a_race and self.failures < _MAX_ROUTINE_CONFLICTS


class SyncObserver(Protocol):
    """Is told of each sync, on the worker's thread. The worker waits for it."""

    def synced(self, report: SyncReport) -> None: ...

    def forgotten(self, controller: Controller[Any], key: str) -> None:
        """The object is gone."""


class SyncRecorder(SyncObserver, Protocol):
    def interceptor(self, memory: Mapping[str, Any], failures: int) -> Interceptor:
        """The interceptor for a sync that starts with this memory. The sync's report carries it back."""


class Reconciler:
    """Runs the syncs of one controller. Informers queue keys on their own threads, and workers call `process`.

    It needs no lock, because only one worker has a key at a time. Keys outside the namespaces that it `serves`
    are dropped, so whoever changes that answer calls `adopt` or `disown`.
    """

    def __init__(
        self,
        controller: Controller[Any],
        caches: Caches[Any],
        environment: Environment,
        *,
        observers: Sequence[SyncObserver] = (),
        recorder: SyncRecorder | None = None,
        queue_observer: QueueObserver | None = None,
        workers: int | None = None,
        serves: Callable[[str], bool] | None = None,
    ) -> None:
        self.controller = controller
        self.caches = caches
        clock = environment.clock.monotonic
        limiter = MaxOf(
            Backoff(cap=controller.longest_backoff, chance=environment.chance), Bucket(clock=clock)
        )
        self.queue = WorkQueue(
            limiter=limiter,
            clock=clock,
            observer=queue_observer,
            min_interval=controller.min_interval,
            workers=workers,
            group_of=self._owner_of,
        )
        self.expectations = Expectations(caches.informers, release=self.queue.add, clock=clock)
        self._environment = environment
        self._serves = serves
        self._observers = [*observers, *([recorder] if recorder else [])]
        self._recorder = recorder
        self._client = Client(environment.api)
        # Ids are counted, because asking the system for a random one would release the GIL.
        self._sync_ids = itertools.count(environment.chance.getrandbits(31))
        self._states: dict[str, ObjectState] = {}

    def add_handlers(self) -> None:
        """Queues the keys of what the caches hold, and from now on those of each event."""
        for informer, watch in self.caches.feeds:
            informer.add_handler(functools.partial(self._enqueue, watch))

    def process(self, key: str) -> Outcome | None:
        """Syncs a key that the caller has taken, and schedules its next turn. None if no sync was due."""
        if not (self.is_served(key) and self._admit(key)):
            return None
        obj = self.caches.listers[self.controller.resource].get(*split_key(key))
        if key in self._states and (obj is None or obj.uid != self._states[key].uid):
            self._forget(key)
        if obj is None or not has_work(self.controller, obj):
            self.queue.forget(key)
            return None
        token = running_sync.set((self.controller.name, key, next(self._sync_ids)))
        try:
            report = self._sync(obj)
            self._log(report, self._states[key])
        finally:
            running_sync.reset(token)
        self._schedule(key, report.outcome, report.output)
        for observer in self._observers:
            observer.synced(report)
        return report.outcome

    def is_served(self, key: str) -> bool:
        return self._serves is None or self._serves(split_key(key)[0])

    def adopt(self, is_new: Callable[[str], bool]) -> None:
        """Queues the objects of the namespaces that it has begun to serve. Those with a new spec go first."""
        for obj in self.caches.listers[self.controller.resource].list():
            if is_new(obj.namespace):
                is_fresh = self.controller.synced_condition and has_new_spec(obj)
                self.queue.add(obj.key, Priority.FRESH if is_fresh else Priority.ROUTINE)

    def disown(self, is_gone: Callable[[str], bool]) -> None:
        """Forgets the objects of the namespaces that it no longer serves. None of them may be in a sync."""
        for key in list(self._states):
            if is_gone(split_key(key)[0]):
                self._forget(key)
                self.expectations.forget(key)

    def busy_namespaces(self, longer_than: float) -> set[str]:
        """The namespaces with a running job, or with a sync that has run for at least so many seconds."""
        # Syncs come first: one that ends meanwhile has started its jobs by then.
        keys = [key for key, seconds in self.queue.stats().running.items() if seconds >= longer_than]
        keys += [key for key, state in self._states.copy().items() if state.jobs.are_running]
        return {split_key(key)[0] for key in keys}

    def dependencies_for(self, obj: Object, *, proposed: bool = False) -> SyncDependencies:
        """Builds the dependencies of a context for `obj`. With `proposed`, `ctx.get` still gives the stored object."""
        if obj.key not in self._states:
            jobs = Jobs(self._environment, on_done=lambda: self.queue.add(obj.key))
            self._states[obj.key] = ObjectState(obj.uid, jobs)
        state = self._states[obj.key]
        interceptor = (
            self._recorder.interceptor(state.memory, self.queue.failures(obj.key))
            if self._recorder
            else Interceptor()
        )
        snapshot = Snapshot(self.caches.listers)
        if not proposed:
            snapshot.pin(obj)
        gateway = EffectGateway(obj.key, self._environment, snapshot, self.expectations, interceptor)
        return SyncDependencies(
            event_source=self.controller.event_source or self.controller.name,
            settings=self.controller.settings,
            watches=self.controller.watches,
            object=obj,
            environment=self._environment,
            snapshot=snapshot,
            references=References(self.caches.identities, state.referenced, snapshot, gateway),
            gateway=gateway,
            memory=Memory(state.memory),
            state=state,
            tasks=TaskPool(obj.key, threads=self._environment.threads),
        )

    def _enqueue(self, watch: Watch, event: Event) -> None:
        priority = Priority.ROUTINE if event.routine else Priority.FRESH
        for key in filter(self.is_served, sorted(self.caches.keys_for(watch, event))):
            if watch.delay and event.old and (seconds := watch.delay(event.old, event.object)) > 0:
                self.queue.add_after(key, seconds, priority)
            else:
                self.queue.add(key, priority)

    def _owner_of(self, key: str) -> str:
        """The queue's group for a key, so that the pods of a large set do not hold up those of a small one."""
        obj = self.caches.listers[self.controller.resource].get(*split_key(key))
        return owner.uid if obj and (owner := obj.controller) else ""

    def _admit(self, key: str) -> bool:
        try:
            admitted = self.expectations.admit(key, self._client)
        except ApiError as error:
            logger.debug("Cannot learn yet what became of a write for {}: {}", key, error)
            self.queue.retry(key, at_least=error.retry_after or 0.0)
            return False
        if not admitted:
            self.queue.add_after(key, CACHE_LAG_TIMEOUT)  # in case no release comes
        return admitted

    def _sync(self, obj: Object) -> SyncReport:
        began = time.perf_counter()
        dependencies = self.dependencies_for(obj)
        ctx = self.controller.context(dependencies)
        failures = self.queue.failures(obj.key)
        with closing(dependencies.tasks), tracing.span(f"sync {self.controller.name}", key=obj.key):
            outcome = sync(self.controller, ctx, dependencies, failures)
            if outcome.failed:
                tracing.mark_failed(outcome.reason)
        announce_changes(self.controller, dependencies, ctx.object)
        seconds = time.perf_counter() - began
        return SyncReport(
            self.controller,
            obj,
            outcome,
            seconds,
            dependencies.output,
            dependencies.snapshot.inputs,
            dependencies.gateway.interceptor,
            failures,
        )

    def _schedule(self, key: str, outcome: Outcome, output: SyncOutput) -> None:
        wake_in = output.wake_in
        if outcome.converged and wake_in is None:
            self.queue.forget(key)
            return
        results = [run.result for run in outcome.runs]
        delays = [result.seconds for result in results if isinstance(result, RequeueAfter)]
        delays += [] if wake_in is None else [wake_in]
        retries = [result.at_least for result in results if isinstance(result, Retry)]
        if retries:
            self.queue.retry(key, at_least=max(retries))
        else:
            self.queue.forget(key)
        if delays:
            soonest = max(*retries, _MIN_DELAY_AFTER_FAILURE) if retries else 0.0
            # With no priority, the key keeps the one that it was taken with.
            priority = (
                Priority.FRESH if output.wake_is_urgent else Priority.ROUTINE if outcome.converged else None
            )
            self.queue.add_after(key, max(min(delays), soonest), priority)

    def _forget(self, key: str) -> None:
        del self._states[key]
        self.queue.forget(key)
        for observer in self._observers:
            observer.forgotten(self.controller, key)

    def _log(self, report: SyncReport, state: ObjectState) -> None:
        outcome = report.outcome
        summary = (outcome.stage, outcome.reason, outcome.message)
        routine = report.is_routine_race or summary == state.logged
        if not routine:
            state.logged = summary
        # A controller of other people's objects, such as pods, would log a line for each step of each.
        quiet = routine or not (outcome.failed or self.controller.synced_condition)
        if quiet and isinstance(outcome.result, Continue):  # by far the most syncs
            logger.debug("In sync")
            return
        bug = None if routine else next((run.bug for run in outcome.runs if run.bug), None)
        level = "DEBUG" if quiet else "ERROR" if bug else "WARNING" if outcome.failed else "INFO"
        text = "; ".join(map(str, stopped_in(outcome))) or "In sync"
        (logger.opt(exception=bug) if bug else logger).log(level, "{}", text, stage=outcome.stage)
