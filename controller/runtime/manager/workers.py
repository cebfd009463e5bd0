"""The threads of one controller."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from loguru import logger

from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Environment
from controller.runtime.loop.caches import Caches
from controller.runtime.loop.reconciler import Reconciler, SyncObserver, SyncRecorder
from controller.runtime.tracing import current_tracer
from informers import CacheNotSynced, InformerFactory
from workqueue import ShutDown
from workqueue.queue import QueueObserver

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_STOP_POLL = 0.1
# controller-runtime gives up on its caches after this long. We log the cause and keep waiting.
_WARN_AFTER_SECONDS = 120.0


class ControllerRunner:
    """Runs one controller's informer handlers and workers. Workers begin once its own caches are filled.

    Make all runners of a factory before starting any, since they may add indexes to shared informers. The factory's
    owner stops the informers, after the runners.
    """

    def __init__(
        self,
        controller: Controller[Any],
        factory: InformerFactory,
        environment: Environment,
        *,
        workers: int = 4,
        namespaces: Sequence[str] = (),
        observers: Sequence[SyncObserver] = (),
        recorder: SyncRecorder | None = None,
        queue_observer: QueueObserver | None = None,
        tracer: "Tracer | None" = None,
        serves: Callable[[str], bool] | None = None,
    ) -> None:
        if workers < 1:
            raise ValueError("a controller needs at least one worker")
        self.controller = controller
        self.workers = workers
        self._tracer = tracer
        self.caches = Caches(controller, factory.informer, namespaces)
        self.reconciler = Reconciler(
            controller,
            self.caches,
            environment,
            observers=observers,
            recorder=recorder,
            queue_observer=queue_observer,
            workers=workers,
            serves=serves,
        )
        self.queue = self.reconciler.queue
        # The worker threads. The liveness probe expects all to be alive until `stop`.
        self.threads: list[threading.Thread] = []
        self._synced = threading.Event()
        self._stopping = threading.Event()

    @property
    def has_synced(self) -> bool:
        return self._synced.is_set()

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        return self._synced.wait(timeout)

    @property
    def waiting_for(self) -> str | None:
        """Why the workers have not begun."""
        late = [informer for informer in self.caches.informers if not informer.has_synced]
        return str(CacheNotSynced.of(late[0])) if late else None

    def start(self) -> None:
        self.reconciler.add_handlers()
        for informer in self.caches.informers:
            informer.start()
        for number in range(self.workers):
            thread = threading.Thread(
                target=self._work, args=(number,), name=f"{self.controller.name} worker {number}", daemon=True
            )
            thread.start()
            self.threads.append(thread)

    def stop(self, grace: float = 0.0) -> bool:
        """Starts no more syncs. Returns whether the running ones finished within `grace` seconds; may be repeated."""
        self._stopping.set()
        return self.queue.shut_down(grace)

    def _work(self, number: int) -> None:
        current_tracer.set(self._tracer)
        if number == 0:
            self._await_caches()
        while not self._synced.wait(_STOP_POLL):
            if self._stopping.is_set():
                return
        while True:
            try:
                with self.queue.take() as key:
                    self._process(key)
            except ShutDown:
                return

    def _process(self, key: str) -> None:
        try:
            self.reconciler.process(key)
        except Exception:  # stages cannot raise this far, but a context's constructor or an observer can
            logger.bind(controller=self.controller.name, key=key).exception("The sync broke off")
            self.queue.retry(key)

    def _await_caches(self) -> None:
        warn_at = time.monotonic() + _WARN_AFTER_SECONDS
        for informer in self.caches.informers:
            while not informer.wait_for_sync(_STOP_POLL):
                if self._stopping.is_set():
                    return
                if time.monotonic() > warn_at:
                    logger.warning(
                        "The {} controller has not begun: {}", self.controller.name, self.waiting_for
                    )
                    warn_at = float("inf")
        logger.info("The {} controller begins, with {} workers", self.controller.name, self.workers)
        self._synced.set()
