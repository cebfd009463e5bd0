"""A cluster in memory, in which a test runs one stage, one sync or a whole rollout."""

import builtins
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from controller.kube.client import Client, Patch, Propagation, Request, Verb
from controller.kube.resources import BUILT_IN
from controller.runtime import Controller, Outcome, Port, Stage, StageResult, SyncContext
from controller.runtime.effects.environment import Environment, PendingEvent
from controller.runtime.loop.reconciler import Reconciler, SyncRecorder, SyncReport
from controller.runtime.ports import PortCall
from controller.testing.clock import FakeClock
from controller.testing.fault_injector import Act, FaultInjector, Killed
from controller.testing.operator import FakeOperator
from controller.testing.server.api import FakeApi
from informers import ApiError, Lister, Manifest, Object, Resource, Selector
from informers.objects import key_of
from informers.selectors import SelectorLike

C = TypeVar("C", bound=SyncContext)

# Simulates another part of the cluster, one step per call. Returns True while it waits for time to pass.
Actor = Callable[["FakeCluster"], bool | None]

_MAX_ROUNDS = 5000
_ACTOR_TICK_SECONDS = 1.0


class FakeCluster:
    """Runs real controllers, queues and stores on a fake API, fake informers and a fake clock, without threads.

    `objects` are manifests that exist already, status and all. Names are in the namespace `default` unless
    they are given as `namespace/name`. A stage's unexpected exception is raised in the test.
    """

    def __init__(
        self,
        controllers: Controller[Any] | Sequence[Controller[Any]],
        objects: Iterable[Mapping[str, Any]] = (),
        *,
        ports: Mapping[type[Port], Port] | None = None,
        actors: Iterable[Actor] = (),
        crds: Iterable[Mapping[str, Any]] = (),
        namespace: str = "default",
        clock: FakeClock | None = None,
        seed: int = 0,
        recorder: SyncRecorder | None = None,
    ) -> None:
        self.controllers = [controllers] if isinstance(controllers, Controller) else [*controllers]
        self.namespace = namespace
        self.clock = clock or FakeClock()
        self.api = FakeApi(clock=self.clock, crds=crds, seed=seed)
        self.client = Client(self.api)  # for the test itself; its requests are not recorded
        self.ports = dict(ports or {})
        self.actors = [*actors]
        self.injector = FaultInjector(self.api, self.ports)
        self.events: builtins.list[PendingEvent] = []
        self.outcomes: builtins.list[tuple[str, Outcome]] = []  # by key, oldest first
        self.raise_bugs = True
        # Each is called after every sync, and may fail the test.
        self.after_sync: builtins.list[Callable[[SyncReport], None]] = []
        self._recorder = recorder
        self._chance = random.Random(seed)
        self._held: dict[Resource, float] = {}
        self._actors_wait = False
        for manifest in objects:
            self.load(manifest)
        self.operators = [self._new_operator()]

    # What a user does.

    def load(self, manifest: Mapping[str, Any]) -> Object:
        return self.api.load(self.resource_of(manifest), self._with_namespace(manifest))

    def apply(self, manifest: Mapping[str, Any], *, dry_run: bool = False) -> Object:
        """Creates the object, or replaces all but its metadata and status. Labels and annotations are merged."""
        resource, wanted = self.resource_of(manifest), self._with_namespace(manifest)
        current = self.api.find(
            resource, wanted["metadata"].get("namespace", ""), wanted["metadata"].get("name", "")
        )
        if current is None:
            return self.client.create(resource, wanted, dry_run=dry_run)
        metadata = current.to_dict()["metadata"]
        for field in ("labels", "annotations"):
            metadata[field] = {**metadata.get(field, {}), **wanted["metadata"].get(field, {})}
        return self.client.replace(resource, {**wanted, "metadata": metadata}, dry_run=dry_run)

    def patch(self, resource: Resource, name: str, patch: Patch, *, subresource: str = "") -> Object:
        where = self._locate(resource, name)
        if isinstance(patch, Mapping):
            return self.client.patch(resource, *where, patch, subresource=subresource)
        return self.client.patch(resource, *where, patch, type="json", subresource=subresource)

    def delete(self, resource: Resource, name: str, *, propagation: Propagation = "Background") -> None:
        self.client.delete(resource, *self._locate(resource, name), propagation=propagation)

    def get(self, resource: Resource, name: str) -> Object | None:
        return self.api.find(resource, *self._locate(resource, name))

    def manifest(self, resource: Resource, name: str) -> Manifest:
        obj = self.get(resource, name)
        if obj is None:
            raise LookupError(f"there is no {resource.kind} {name}")
        return obj.to_dict()

    def list(self, resource: Resource, selector: SelectorLike = None) -> builtins.list[Object]:
        """The matching objects of all namespaces, sorted by key."""
        objects, wanted = self.api.objects(resource), Selector.of(selector)
        return objects if selector is None else [obj for obj in objects if wanted.matches(obj.labels)]

    # What the controllers did.

    @property
    def requests(self) -> builtins.list[Request]:
        return [act for act in self.injector.acts if isinstance(act, Request)]

    @property
    def writes(self) -> builtins.list[Request]:
        return [request for request in self.requests if request.writes]

    @property
    def calls(self) -> builtins.list[PortCall]:
        return [act for act in self.injector.acts if isinstance(act, PortCall)]

    def clear(self) -> None:
        """Forgets the requests, calls, events and outcomes so far."""
        self.injector.acts.clear()
        self.events.clear()
        self.outcomes.clear()

    # Running the controllers. `controller` names one of them, and defaults to the first.

    def context(
        self,
        name: str,
        *,
        controller: str = "",
        proposed: Mapping[str, Any] | None = None,
        listers: Iterable[Lister] = (),
    ) -> Any:
        """The context that a sync would get now. To test a `plan` hook, pass the new manifest as `proposed`.

        Each of `listers`, such as a `FakeLister`, takes the place of the cache of its resource.
        """
        self.catch_up()
        reconciler = self._reconciler(controller)
        resource = reconciler.controller.resource
        obj = self.get(resource, name) if proposed is None else self.apply(proposed, dry_run=True)
        if obj is None:
            raise LookupError(f"there is no {resource.kind} {name}")
        dependencies = reconciler.dependencies_for(obj, proposed=proposed is not None)
        dependencies.snapshot.listers = {
            **reconciler.caches.listers,
            **{new.resource: new for new in listers},
        }
        return reconciler.controller.context(dependencies)

    def run_stage(self, stage: Stage[C], name: str, *, controller: str = "") -> StageResult:
        """Runs one stage alone. Its errors are raised, and the status is not stored."""
        return stage(self.context(name, controller=controller))

    def sync(self, name: str, *, controller: str = "") -> Outcome | None:
        """Runs one sync, even if none is due. None if the object is gone, or a held watch hides our last writes."""
        self.catch_up()
        reconciler = self._reconciler(controller)
        return reconciler.process(key_of(*self._locate(reconciler.controller.resource, name)))

    def step(self) -> bool:
        """Syncs each ready key once, then steps each actor. Returns whether anything ran or changed."""
        before = self._progress()
        worked = False
        for number, operator in enumerate(self.operators):
            try:
                self.catch_up()
                worked |= operator.work(self.catch_up)
            except Killed:
                self.operators[number] = self._new_operator()
                worked = True
        self._actors_wait = any([actor(self) for actor in self.actors])  # noqa: C419 (all must get their step)
        return worked or self._progress() != before

    def settle(self, patience: float = 150.0, *, until: Callable[[], object] | None = None) -> None:
        """Runs, moving the clock, until nothing has been written for `patience` seconds or `until` holds."""
        last_change, progress = self.clock.monotonic(), self._progress()
        for _ in range(_MAX_ROUNDS):
            if until and until():
                return
            more = self.step()
            if progress != self._progress():
                last_change, progress = self.clock.monotonic(), self._progress()
            if not more and not self._skip_to_next(limit=last_change + patience):
                if until and not until():
                    raise AssertionError(f"the cluster came to rest too early; last: {self.outcomes[-1:]}")
                return
        raise AssertionError(
            f"the cluster never comes to rest; last: {self.injector.acts[-5:]}, {self.outcomes[-1:]}"
        )

    def run_for(self, seconds: float) -> None:
        end = self.clock.monotonic() + seconds
        for _ in range(_MAX_ROUNDS + int(seconds)):
            if not self.step() and not self._skip_to_next(limit=end):
                self.clock.advance_to(end)
                return
        raise AssertionError(f"the controllers spin; last: {self.injector.acts[-5:]}, {self.outcomes[-1:]}")

    def resync(self) -> None:
        """Makes every object due for a sync."""
        for operator in self.operators:
            for informer in operator.informers.values():
                informer.resync()

    # Faults.

    def restart(self) -> None:
        """Replaces the operators with new ones that remember nothing."""
        self.operators = [self._new_operator() for _ in self.operators]

    def add_operator(self) -> FakeOperator:
        """Adds another operator replica, as if leader election were off."""
        self.operators.append(self._new_operator())
        return self.operators[-1]

    def hold(self, resource: Resource, seconds: float = float("inf")) -> None:
        """Holds back the watch of one resource, so that its caches go stale."""
        self._held[resource] = self.clock.monotonic() + seconds

    def release(self, *, expired: bool = False) -> None:
        """Resumes all held watches. With `expired`, the caches relist and miss the events in between."""
        self._held.clear()
        for operator in self.operators if expired else ():
            for informer in operator.informers.values():
                informer.relist("expired")

    def fail(self, verb: Verb, resource: Resource, error: ApiError, *, times: float = 1) -> None:
        """Answers the controllers' next such requests with `error`."""

        def intercept(act: Act) -> None:
            nonlocal times
            if isinstance(act, Request) and (act.verb, act.resource) == (verb, resource) and times > 0:
                times -= 1
                raise error

        self.injector.interceptors.append(intercept)

    def catch_up(self) -> None:
        """Delivers the events of the watches that are not held."""
        held = [resource for resource, end in self._held.items() if end > self.clock.monotonic()]
        for operator in self.operators:
            operator.catch_up(lambda resource: resource in held)

    def resource_of(self, manifest: Mapping[str, Any]) -> Resource:
        watched = [watch.resource for controller in self.controllers for watch in controller.watches]
        for resource in (*(controller.resource for controller in self.controllers), *watched, *BUILT_IN):
            if resource.kind == manifest.get("kind"):
                return resource
        raise LookupError(f"no controller here knows the kind {manifest.get('kind')!r}")

    # The `SyncObserver` protocol.

    def synced(self, report: SyncReport) -> None:
        self.outcomes.append((report.object.key, report.outcome))
        for run in report.outcome.runs:
            if run.bug and self.raise_bugs:
                raise run.bug
        for check in self.after_sync:
            check(report)

    def forgotten(self, controller: Controller[Any], key: str) -> None:
        pass

    def _new_operator(self) -> FakeOperator:
        environment = Environment(
            api=self.injector,
            record_event=self.events.append,
            ports=self.injector.ports,
            clock=self.clock,
            chance=self._chance,
            threads=False,
        )
        return FakeOperator(
            self.controllers, self.api, environment, observers=[self], recorder=self._recorder
        )

    def _reconciler(self, name: str) -> Reconciler:
        for reconciler in self.operators[0].reconcilers:
            if name in ("", reconciler.controller.name):
                return reconciler
        raise LookupError(f"there is no controller named {name!r}")

    def _progress(self) -> tuple[int, int]:
        return len(self.api.history), self.injector.effects

    def _skip_to_next(self, limit: float) -> bool:
        """Moves the clock to when something is next due, unless that is after `limit`."""
        now = self.clock.monotonic()
        moments = [operator.next_due() for operator in self.operators]
        moments += [end for end in self._held.values() if end > now]
        moments += [now + _ACTOR_TICK_SECONDS] if self._actors_wait else []
        due = min((moment for moment in moments if moment is not None), default=float("inf"))
        if due <= limit:
            self.clock.advance_to(due)
        return due <= limit

    def _locate(self, resource: Resource, name: str) -> tuple[str, str]:
        namespace, _, name = name.rpartition("/")
        return (namespace or self.namespace) if resource.namespaced else "", name

    def _with_namespace(self, manifest: Mapping[str, Any]) -> Manifest:
        where = {"namespace": self.namespace} if self.resource_of(manifest).namespaced else {}
        return {**manifest, "metadata": {**where, **manifest["metadata"]}}
