"""A fake operator process: real reconcilers on fake informers, run one step at a time."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from controller.runtime.definition import Controller
from controller.runtime.effects.environment import Environment
from controller.runtime.loop.caches import Caches
from controller.runtime.loop.reconciler import Reconciler, SyncObserver, SyncRecorder
from controller.testing.clock import FakeClock
from controller.testing.informer import FakeInformer
from controller.testing.server.api import FakeApi
from informers import Resource, Scope


class FakeOperator:
    def __init__(
        self,
        controllers: Sequence[Controller[Any]],
        api: FakeApi,
        environment: Environment,
        *,
        observers: Sequence[SyncObserver] = (),
        recorder: SyncRecorder | None = None,
    ) -> None:
        self._clock = cast(FakeClock, environment.clock)
        self._intervals_end = 0.0  # from then on, no `min_interval` holds a key back
        self.informers: dict[Scope, FakeInformer] = {}
        self.reconcilers: list[Reconciler] = []
        for controller in controllers:
            caches = Caches(
                controller,
                lambda scope: self.informers.setdefault(
                    scope, FakeInformer(scope, api, self._pass_intervals)
                ),
            )
            reconciler = Reconciler(controller, caches, environment, observers=observers, recorder=recorder)
            reconciler.add_handlers()
            self.reconcilers.append(reconciler)

    def catch_up(self, is_held: Callable[[Resource], bool]) -> None:
        for informer in self.informers.values():
            # A list is a new request, so it gets through where a watch is stuck.
            if informer.wants_list or not is_held(informer.scope.resource):
                informer.catch_up()

    def work(self, between: Callable[[], None]) -> bool:
        """Gives each key that is ready now one turn, calling `between` after each. Returns whether there was any."""
        worked = False
        for reconciler in self.reconcilers:
            for _ in range(len(reconciler.queue)):
                if len(reconciler.queue):
                    with reconciler.queue.take(timeout=0) as key:
                        reconciler.process(key)
                    end = self._clock.monotonic() + reconciler.controller.min_interval
                    self._intervals_end = max(self._intervals_end, end)
                    between()
                    worked = True
        return worked

    def next_due(self) -> float | None:
        """The next timer. With none, the end of the last interval, so that a settled cluster reacts at once."""
        return min(
            (due for reconciler in self.reconcilers if (due := reconciler.queue.next_due()) is not None),
            default=self._intervals_end if self._intervals_end > self._clock.monotonic() else None,
        )

    def _pass_intervals(self) -> None:
        """Otherwise the step after a resync could sync nothing, and a check for no writes would prove nothing."""
        self._clock.advance_to(self._intervals_end)
