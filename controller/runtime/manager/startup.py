"""Starts each controller when the cluster is ready for it. One that must wait does not delay the others."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from loguru import logger

from controller.kube.discovery import is_served
from controller.kube.http.transport import Transport
from controller.kube.resources import BUILT_IN
from controller.runtime.definition import Controller
from controller.runtime.manager.probes import Check
from controller.runtime.manager.workers import ControllerRunner
from controller.runtime.manifests.rbac import watched_by
from informers import ApiError
from workqueue import Backoff

# Returns why a controller must not start yet, or None if it may. It may raise `ApiError`.
StartBlocker = Callable[[Controller[Any]], str | None]

_PAUSES = Backoff(base=0.25, cap=5.0, jitter=0)


class ControllerStarter:
    """Polls until every controller can start. The lock keeps a runner from starting after `stop`."""

    def __init__(
        self,
        runners: Sequence[ControllerRunner],
        transport: Transport,
        start_blocker: StartBlocker | None = None,
    ) -> None:
        self.started: tuple[ControllerRunner, ...] = ()
        # Why each unstarted controller waits. A missing CRD passes the readiness probe; an API error does not.
        self.waiting: dict[str, Check] = {}
        self.thread = threading.Thread(target=self._run, name="launcher", daemon=True)
        self._runners = runners
        self._transport = transport
        self._start_blocker = start_blocker
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        if self.thread.ident is not None:
            return
        names = (runner.controller.name for runner in self._runners)
        self.waiting = {name: Check(f"caches-{name}", False, "starting") for name in names}
        self.thread.start()

    def stop(self) -> None:
        """Starts no more controllers. Those in `started` keep running."""
        with self._lock:
            self._stopping.set()

    def _run(self) -> None:
        for rounds in itertools.count():
            for runner in self._runners:
                if runner not in self.started:
                    self._try(runner)
            if self._stopping.wait(_PAUSES.delay(rounds) if self.waiting else None):
                return

    def _try(self, runner: ControllerRunner) -> None:
        name = runner.controller.name
        try:
            obstacle, expected = self._obstacle(runner.controller), True
        except ApiError as error:
            obstacle, expected = str(error), False
        if obstacle:
            if obstacle != self.waiting[name].detail:
                logger.warning("The {} controller waits: {}", name, obstacle)
            self.waiting = {**self.waiting, name: Check(f"caches-{name}", expected, obstacle)}
            return
        with self._lock:
            if not self._stopping.is_set():
                runner.start()
                self.started += (runner,)
                self.waiting = {other: why for other, why in self.waiting.items() if other != name}

    def _obstacle(self, controller: Controller[Any]) -> str | None:
        if self._start_blocker and (reason := self._start_blocker(controller)):
            return reason
        for resource in watched_by(controller):
            if resource not in BUILT_IN and not is_served(self._transport, resource):
                return f"the CRD {resource} is not installed, or lacks the version {resource.version}"
        return None
