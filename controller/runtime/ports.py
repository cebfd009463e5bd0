"""Ports: how a stage talks to a server other than Kubernetes.

A port is an abstract class whose methods are marked `@query` or `@effect`. Stages reach it by `ctx.port`, so
each call can be faked, refused without the lease, journaled and replayed. For the journal's sake, methods
return what msgspec can serialise, and take passwords only as `Sensitive`.
"""

import functools
import hmac
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])
P = TypeVar("P", bound="Port")

_IS_EFFECT = "__port_effect__"


class Port(ABC):  # noqa: B024 (its subclasses declare the methods)
    """Base of all ports. An implementation is shared by all workers, and sets its own time limits."""


class PortError(Exception):
    """An outside call failed. The class name and the message go into the status, so keep secrets out of them.

    Keep further facts in plain attributes: a journal restores those, without calling `__init__`.
    """

    retry_after: float | None = None
    #: Whether the call will go on failing until a person acts. Deploy tools then report a failure.
    stalled: bool = False


class Sensitive:
    """A password or key that stays out of logs, tracebacks and journals."""

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        self._value = value

    def reveal(self) -> str:
        return self._value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sensitive) and hmac.compare_digest(self._bytes(), other._bytes())

    def __hash__(self) -> int:
        return hash(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __repr__(self) -> str:
        return "<hidden>"

    def _bytes(self) -> bytes:
        return self._value.encode(errors="surrogateescape")


def query(method: Method) -> Method:
    """Marks a port's method that changes nothing."""
    setattr(method, _IS_EFFECT, False)
    return abstractmethod(method)


def effect(method: Method) -> Method:
    """Marks a port's method that changes something outside."""
    setattr(method, _IS_EFFECT, True)
    return abstractmethod(method)


class PortCall(NamedTuple):
    port: type[Port]
    method: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def declaration(self) -> Callable[..., Any]:
        return cast(Callable[..., Any], getattr(self.port, self.method))

    @property
    def is_effect(self) -> bool:
        return bool(getattr(self.declaration, _IS_EFFECT))

    @property
    def arguments(self) -> dict[str, Any]:
        bound = inspect.signature(self.declaration).bind(None, *self.args, **self.kwargs)
        return dict(list(bound.arguments.items())[1:])

    def __repr__(self) -> str:
        return f"{self.port.__name__}.{self.method}"


class _Proxy:
    def __init__(self, port: type[Port], send: Callable[[PortCall], Any]) -> None:
        self._port = port
        self._send = send

    def __getattr__(self, name: str) -> Callable[..., Any]:
        declared = getattr(self._port, name)
        if not hasattr(declared, _IS_EFFECT):
            return functools.partial(declared, self)  # a helper of the port, built on its marked methods
        return lambda *args, **kwargs: self._send(PortCall(self._port, name, args, kwargs))


def proxy(port: type[P], send: Callable[[PortCall], Any]) -> P:
    """A stand-in for `port` that hands each call to `send`."""
    return cast(P, _Proxy(port, send))
