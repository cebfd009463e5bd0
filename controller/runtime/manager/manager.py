"""One process's controllers, with all that they share: informers, events, the lease, probes and metrics."""

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self

from loguru import logger

from controller.kube.cluster import Cluster
from controller.kube.election.elector import Election, Elector
from controller.kube.election.shard_elector import ShardElector
from controller.kube.events import EventRecorder
from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Environment, PendingEvent
from controller.runtime.effects.jobs import join_jobs
from controller.runtime.errors import NotLeading
from controller.runtime.loop.reconciler import SyncObserver, SyncRecorder
from controller.runtime.manager import probes
from controller.runtime.manager.metrics import Metrics, Observed
from controller.runtime.manager.server import Endpoints, Route, bind
from controller.runtime.manager.shards import ShardKeeper
from controller.runtime.manager.startup import ControllerStarter, StartBlocker
from controller.runtime.manager.workers import ControllerRunner
from controller.runtime.ports import Port
from informers import Forbidden, InformerFactory, SharedInformer, Tuning

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

# Leaves time to release the lease and send the last events within a pod's default 30 s grace period.
GRACE_SECONDS = 20.0
# Enough for a job to notice that its effects are now refused. One that is in a long call is left behind.
_JOIN_JOBS_SECONDS = 1.0
_POLL_SECONDS = 0.02


class Manager:
    """Runs controllers: `run()` in a program, or `with manager:` in a test. It can be started once.

    With an `election`, nothing is watched or written until the lease is won, so a new leader starts from fresh
    lists. An address is `host:port` or `:port`. `namespaces` is one list for all controllers, or a list by name.
    If the election has `shards`, every replica runs the `sharded` controllers for its part of the namespaces.
    """

    def __init__(
        self,
        cluster: Cluster,
        controllers: Sequence[Controller[Any]],
        *,
        ports: Mapping[type[Port], Port] | None = None,
        workers: int = 4,
        namespaces: Sequence[str] | Mapping[str, Sequence[str]] = (),
        election: Election | None = None,
        metrics_address: str | None = None,
        probe_address: str | None = None,
        recorder: SyncRecorder | None = None,
        observers: Sequence[SyncObserver] = (),
        start_blocker: StartBlocker | None = None,
        tracer: "Tracer | None" = None,
        tuning: Tuning | None = None,
        sync_deadline: float = Environment.sync_deadline,
    ) -> None:
        if len({controller.name for controller in controllers}) < len(controllers):
            raise ValueError("two controllers have the same name")
        self._addresses = {"metrics": metrics_address, "probes": probe_address}
        self._stuck_after = 2 * sync_deadline
        # A quiet watch is reopened after `Tuning.silence` seconds, and reopening counts as contact.
        self._stale_after = 1.5 * (tuning or Tuning()).silence
        self._wake: SimpleQueue[None] = SimpleQueue()  # a signal handler may put into it
        self._stopping = self._stopped = self._released = False
        self.endpoints: dict[str, Endpoints] = {}

        self._metrics = metrics = Metrics(cluster.transport.host, sync_deadline) if metrics_address else None
        fork, observer = cluster.transport.fork, metrics.requested if metrics else None
        self._transport = fork(observer=observer, guard=self._check_lease)
        self._event_transport = fork(observer=observer, guard=self._check_may_report)
        self._lease_transport = fork(observer=observer, limited=False)
        self.events = EventRecorder(self._event_transport)
        scopes = {controller.name: list(_namespaces_of(controller, namespaces)) for controller in controllers}
        self.elector = self._elector_for(election, controllers, scopes) if election else None
        self.factory = InformerFactory(self._transport, tuning=tuning)
        self._environment = Environment(
            api=self._transport,
            record_event=self._record_event,
            ports={kind: port for part in controllers for kind, port in part.ports().items()}
            | dict(ports or {}),
            check_lease=self._check_lease,
            sync_deadline=sync_deadline,
        )

        def make_runner(
            controller: Controller[Any],
            factory: InformerFactory,
            environment: Environment,
            serves: Callable[[str], bool] | None = None,
        ) -> ControllerRunner:
            return ControllerRunner(
                controller,
                factory,
                environment,
                workers=workers,
                namespaces=scopes[controller.name],
                observers=[*observers, *([metrics] if metrics else [])],
                recorder=recorder,
                tracer=tracer,
                queue_observer=metrics.for_controller(controller.name) if metrics else None,
                serves=serves,
            )

        make_starter = partial(ControllerStarter, transport=self._transport, start_blocker=start_blocker)
        self._keeper: ShardKeeper | None = None
        if isinstance(self.elector, ShardElector):
            self._keeper = ShardKeeper(
                self.elector,
                [controller for controller in controllers if controller.sharded],
                self._transport,
                self._environment,
                make_runner=make_runner,
                make_starter=make_starter,
                tuning=tuning,
            )
            controllers = [controller for controller in controllers if not controller.sharded]
        unsharded = [make_runner(controller, self.factory, self._environment) for controller in controllers]
        self.runners = [*unsharded, *(self._keeper.runners if self._keeper else ())]
        self._starter = make_starter(unsharded)
        self._starters = [self._starter, *([self._keeper.starter] if self._keeper else ())]

    def run(self) -> None:
        """Runs, on the main thread, until SIGTERM or SIGINT; a second signal ends the process at once.

        It exits with status 1 if the lease is lost, or if a sync outlasts the grace period. It also returns
        once it has `yielded`.
        """
        signals: list[int] = []

        def on_signal(number: int, frame: object) -> None:
            if signals:
                os._exit(128 + number)
            signals.append(number)
            self._wake.put(None)

        previous = {number: signal.signal(number, on_signal) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            self.start()
            while not (signals or self._stopping or self._loss):
                with suppress(Empty):  # the lease can also expire while the elector's thread hangs
                    self._wake.get(timeout=1.0)
            loss = self._loss
            if self.yielded:
                logger.warning("Giving way, because {}", loss)
            elif loss:
                logger.error("Exiting, because {}", loss)
            else:
                logger.info("Stopping: running syncs may finish")
            if not self.stop():
                os._exit(1)  # the interpreter would wait for the stuck sync's helper threads
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self.yielded and signals:
            raise SystemExit(0)  # or the caller would stand by again
        if loss and not self.yielded:
            raise SystemExit(1)

    @property
    def yielded(self) -> bool:
        """Whether it has given way to the leader of another lease. A new manager can then stand by."""
        return self.elector is not None and self.elector.yielded

    def listen(self) -> None:
        """Binds the probe and metrics addresses, or raises `AddressError`. `start` calls it too."""
        routes: dict[str, dict[str, Route]] = {
            "probes": {
                "/healthz": lambda query: probes.page_of("healthz", self.liveness(), "verbose" in query),
                "/readyz": lambda query: probes.page_of("readyz", self.readiness(), "verbose" in query),
            }
        }
        if metrics := self._metrics:
            routes["metrics"] = {"/metrics": lambda query: metrics.page(self._observed())}
        wanted = {purpose: address for purpose, address in self._addresses.items() if address}
        self.endpoints = self.endpoints or bind(wanted, routes)

    def start(self) -> None:
        """Starts the servers, the election and the controllers in the background."""
        self.listen()
        for server in dict.fromkeys(self.endpoints.values()):
            server.thread.start()
            logger.info("Serving {} on port {}", ", ".join(server.routes), server.port)
        self.events.start()
        (self.elector or self._starter).start()

    def wait_until_running(self, timeout: float = 120.0) -> None:
        """Waits until the workers have begun, or raises `TimeoutError` with the cause.

        With shards it waits only for the sharded controllers, since another replica may run the rest.
        """
        deadline = time.monotonic() + timeout
        for runner in (self._keeper or self).runners:
            while not runner.wait_for_sync(_POLL_SECONDS):
                if time.monotonic() >= deadline:
                    causes = "; ".join(map(str, self.readiness()))
                    raise TimeoutError(f"the {runner.controller.name} controller has not begun: {causes}")

    def stop(self, grace: float = GRACE_SECONDS) -> bool:
        """Stops workers, informers, HTTP, jobs, the lease and events in turn. Returns whether every sync finished."""
        self._stopping = True
        self._wake.put(None)
        finished = self._stop_workers(grace)
        if self._stopped:
            return finished
        self._stopped = True
        self._transport.close()
        self.factory.stop(timeout=0.5)
        if self._keeper:
            self._keeper.stop()
        for server in set(self.endpoints.values()):
            server.stop()
        self._released = self.yielded or not self._loss
        if not finished and self._released:
            logger.warning("A sync is still running after {:g} s; it can write nothing more", grace)
        join_jobs(self._environment, _JOIN_JOBS_SECONDS if self._released else 0.0)
        if self.elector:
            self.elector.stop(release=finished and self._released)
        self.events.stop(timeout=2.0 if self._released else 0.0)
        self._event_transport.close()
        self._lease_transport.close()
        return finished

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def liveness(self) -> list[probes.Check]:
        """The `/healthz` checks. An API outage alone fails none of them, since a restart would not help."""
        runners = self._started
        threads = [
            self.events.thread,
            *(starter.thread for starter in self._starters),
            *(server.thread for server in self.endpoints.values()),
        ]
        threads += [self.elector.thread] if self.elector else []
        threads += [self._keeper.thread] if self._keeper else []
        threads += [thread for runner in runners for thread in runner.threads]
        threads += [informer.thread for informer in self._informers]
        return [
            probes.threads_alive(() if self._stopping else threads),
            probes.syncs_moving(runners, self._stuck_after),
            *([probes.lease_valid(self.elector)] if self.elector else []),
        ]

    def readiness(self) -> list[probes.Check]:
        return [
            probes.Check("shutdown", not self._stopping),
            *([probes.lease_reachable(self.elector)] if self.elector else []),
            *([self._keeper.readiness()] if self._keeper else []),
            *self._waiting.values(),
            *(probes.caches_current(runner, self._stale_after) for runner in self._started),
        ]

    def _elector_for(
        self, election: Election, controllers: Sequence[Controller[Any]], scopes: Mapping[str, Sequence[str]]
    ) -> Elector:
        api = self._lease_transport
        if election.shards:
            sharded = [controller.name for controller in controllers if controller.sharded]
            return ShardElector(api, election, self._term_changed, controllers=scopes, sharded=sharded)
        return Elector(
            api,
            election,
            self._term_changed,
            controllers=scopes,
            on_restore=lambda: self.factory.relist("restored"),
        )

    @property
    def _started(self) -> list[ControllerRunner]:
        return [runner for starter in self._starters for runner in starter.started]

    @property
    def _waiting(self) -> dict[str, probes.Check]:
        return {name: why for starter in self._starters for name, why in starter.waiting.items()}

    @property
    def _loss(self) -> str | None:
        return self.elector.loss if self.elector and not self._released else None

    @property
    def _informers(self) -> list[SharedInformer]:
        return list(
            dict.fromkeys(informer for runner in self._started for informer in runner.caches.informers)
        )

    def _check_lease(self) -> None:
        if self._stopped:
            raise NotLeading("this process has stopped")
        if self.elector and not self.elector.leading:
            raise NotLeading(self.elector.loss or f"{self.elector.election} is not ours")

    def _check_may_report(self) -> None:
        """Forbids events once the lease is lost. After a voluntary release they are allowed: they change nothing."""
        if loss := self._loss:
            raise Forbidden(loss)

    def _record_event(self, event: PendingEvent) -> None:
        type = "Warning" if event.warning else "Normal"
        self.events.record(event.controller, event.about, type, event.reason, event.message, event.action)

    def _term_changed(self) -> None:
        if self._loss:
            self._stop_workers(0.0)
            self._wake.put(None)
        elif not self._stopping:
            if self._keeper:
                self._keeper.follow()
            if self.elector and self.elector.runs_unsharded:
                self._starter.start()

    def _stop_workers(self, grace: float) -> bool:
        for starter in self._starters:
            starter.stop()
        for runner in self.runners:
            runner.stop()
        if self._keeper:
            self._keeper.leave()
        deadline = time.monotonic() + grace
        while not all(runner.stop() for runner in self.runners):
            if (self._loss and not self.yielded) or time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _observed(self) -> Observed:
        waiting = [name for name, why in self._waiting.items() if why.ok]
        return Observed(self._started, self._informers, waiting, self.elector, self.events)


def _namespaces_of(
    controller: Controller[Any], namespaces: Sequence[str] | Mapping[str, Sequence[str]]
) -> Sequence[str]:
    chosen = namespaces.get(controller.name, ()) if isinstance(namespaces, Mapping) else namespaces
    return [chosen] if isinstance(chosen, str) else chosen
