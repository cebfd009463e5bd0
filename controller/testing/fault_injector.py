"""Records controllers' requests to the fake API and calls to fake ports, and injects faults into them."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from controller.kube.client import Api, Request
from controller.runtime.ports import Port, PortCall, PortError, proxy
from informers import ApiError, Unreachable

Act = Request | PortCall
Fault = Literal["die before", "die after", "lose reply"]


class Killed(BaseException):
    """Simulates a crash of the operator. It is a `BaseException`, so `except Exception` cannot catch it."""


def changes_something(act: Act) -> bool:
    return act.writes if isinstance(act, Request) else act.is_effect


class FaultInjector:
    def __init__(self, api: Api, ports: Mapping[type[Port], Port]) -> None:
        self.acts: list[Act] = []
        self.effects = 0  # outside effects that succeeded
        # Each is called before every request and port call. It may raise an error or return a fault to inject.
        self.interceptors: list[Callable[[Act], Fault | None]] = []
        # Each is told of every request that fails, with the error.
        self.on_error: list[Callable[[Request, ApiError], None]] = []
        # Makes the error that a controller gets when a port's reply is lost.
        self.lost_reply: Callable[[PortCall], PortError] = lambda call: PortError("no reply came")
        self.ports = {port: proxy(port, self._call) for port in ports}
        self._api = api
        self._ports = ports

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        try:
            reply: bytes = self._perform(request, lambda: self._api.send(request))
        except ApiError as error:
            for tell in self.on_error:
                tell(request, error)
            raise
        return reply

    def _call(self, call: PortCall) -> Any:
        def invoke() -> Any:
            reply = getattr(self._ports[call.port], call.method)(*call.args, **call.kwargs)
            self.effects += call.is_effect
            return reply

        return self._perform(call, invoke)

    def _perform(self, act: Act, perform: Callable[[], Any]) -> Any:
        self.acts.append(act)
        fault = next(filter(None, [intercept(act) for intercept in list(self.interceptors)]), None)
        if fault == "die before":
            raise Killed
        try:
            return perform()
        finally:
            if fault == "die after":
                raise Killed
            if fault == "lose reply":
                raise Unreachable("no reply came") if isinstance(act, Request) else self.lost_reply(act)
