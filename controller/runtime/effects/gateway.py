"""Every request and port call of a sync passes through here, for the deadline, the lease and the interceptor."""

from collections.abc import Callable
from typing import Any, Protocol

from controller.kube.client import Client, Request
from controller.runtime import tracing
from controller.runtime.effects.environment import Environment, Interceptor
from controller.runtime.effects.jobs import in_job
from controller.runtime.effects.snapshot import Snapshot
from controller.runtime.errors import DeadlineExceeded
from controller.runtime.ports import PortCall
from informers import ApiError, NotFound, Object
from informers.objects import split_key

_REQUEST_TIMEOUT = 30.0


class WriteTracker(Protocol):
    """Records a sync's writes, so that the next sync can wait until the caches show them."""

    def wrote(self, key: str, before: Object | None, after: Object) -> None: ...

    def deleted(self, key: str, obj: Object) -> None: ...

    def record_unknown_outcome(self, key: str, request: Request, before: Object | None) -> None: ...


class _Sender:
    """Adapts a function to the `Api` protocol."""

    def __init__(self, send: Callable[[Request], bytes]) -> None:
        self._send = send

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        return self._send(request)


class EffectGateway:
    def __init__(
        self,
        key: str,
        environment: Environment,
        snapshot: Snapshot,
        tracker: WriteTracker,
        interceptor: Interceptor,
    ) -> None:
        self.interceptor = interceptor
        # Whether the sync got an answer that no cache holds: a live read, a dry run, a failed write or a port's reply.
        self.asked_a_server = False
        self._key = key
        self._environment = environment
        self._snapshot = snapshot
        self._tracker = tracker
        self._deadline = environment.clock.monotonic() + environment.sync_deadline

    # The clients are not stored: the reference cycle would keep the sync's objects alive until the next GC run.
    @property
    def reader(self) -> Client:
        return Client(_Sender(self._send))

    @property
    def unrecorded_reader(self) -> Client:
        return Client(_Sender(self._transmit))

    def check_deadline(self) -> float:
        """Returns the seconds that the sync has left, or raises `DeadlineExceeded`."""
        left = self._deadline - self._environment.clock.monotonic()
        if left <= 0:
            raise DeadlineExceeded(f"the sync took more than {self._environment.sync_deadline:g} s")
        return left

    def allow_one_more_request(self) -> None:
        """Extends the deadline, so that a sync which ran out of time can still write its status."""
        self._deadline = max(self._deadline, self._environment.clock.monotonic() + _REQUEST_TIMEOUT)

    def write(self, before: Object | None, operation: Callable[[Client], Object]) -> Object:
        after = operation(self._writer(before))
        self._tracker.wrote(self._key, before, after)
        removed = before and after.deleting and before.finalizers and not after.finalizers
        gone = before and removed and after.resource_version == before.resource_version
        self._snapshot.wrote(after.resource, after.key, None if gone else after)
        return after

    def delete(self, obj: Object, operation: Callable[[Client], Object | None]) -> None:
        try:
            last_state = operation(self._writer(obj))
        except NotFound:
            last_state = None
        self._tracker.deleted(self._key, obj)
        self._snapshot.wrote(
            obj.resource, obj.key, last_state if last_state and last_state.deleting else None
        )

    def call(self, call: PortCall) -> Any:
        def invoke() -> Any:
            if call.port not in self._environment.ports:
                raise LookupError(f"no implementation of the port {call.port.__name__} was given")
            if not in_job.get():
                self.check_deadline()
            if call.is_effect:
                self._check_may_write()
            with tracing.span(repr(call)):
                return getattr(self._environment.ports[call.port], call.method)(*call.args, **call.kwargs)

        self.asked_a_server = True
        return self.interceptor.call(call, invoke)

    def _check_may_write(self, namespace: str = "") -> None:
        self._environment.check_lease()
        self._environment.check_namespace(namespace or split_key(self._key)[0])

    def _writer(self, before: Object | None) -> Client:
        def send(request: Request) -> bytes:
            try:
                return self._send(request)
            except ApiError as error:
                self.asked_a_server = True
                if error.may_have_landed:
                    self._tracker.record_unknown_outcome(self._key, request, before)
                raise

        return Client(_Sender(send))

    def _send(self, request: Request) -> bytes:
        self.asked_a_server |= not request.writes
        return self.interceptor.request(request, lambda: self._transmit(request))

    def _transmit(self, request: Request) -> bytes:
        timeout = min(self.check_deadline(), _REQUEST_TIMEOUT)
        if request.writes:
            self._check_may_write(request.namespace)
        with tracing.span(f"{request.verb} {request.resource.kind}", name=request.name):
            return self._environment.api.send(request, timeout)
