"""Digests that replay exactly, although the journal hides parts of what they were made from.

A journal works out each digest a second time, from the hidden form of its input, and records the pair. A replay
arrives at that second digest and exchanges it for the first. If today's code hashes something else, or in another
way, no pair fits and the difference shows.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, Protocol
from weakref import WeakMethod

P = ParamSpec("P")


class DigestListener(Protocol):
    def __call__(self, digest: str, value: Any, compute: Callable[[Any], str]) -> None: ...


# For the whole process, since a digest is often computed once, by any thread, and then cached.
_listeners: list[WeakMethod[DigestListener]] = []
_exchanged: ContextVar[Mapping[str, str] | None] = ContextVar("exchanged digests", default=None)


def replayable_digest(function: Callable[Concatenate[Any, P], str]) -> Callable[Concatenate[Any, P], str]:
    """Decorates a pure function that gives a hexadecimal digest of its first argument, a JSON value.

    Callers may shorten the digest to its first six digits or more.
    """

    @functools.wraps(function)
    def wrapper(value: Any, /, *args: P.args, **kwargs: P.kwargs) -> str:
        digest = function(value, *args, **kwargs)
        if (pairs := _exchanged.get()) is not None:
            return pairs.get(digest, digest)
        for reference in tuple(_listeners):
            if listener := reference():
                listener(digest, value, lambda other: function(other, *args, **kwargs))
        return digest

    return wrapper


def listen(method: DigestListener) -> Callable[[], None]:
    """Tells a bound method of every digest, and gives the function that ends this."""
    reference = WeakMethod(method)
    _listeners.append(reference)
    return lambda: _listeners.remove(reference)


@contextmanager
def exchanging(pairs: Mapping[str, str]) -> Iterator[None]:
    """Within it, a digest that is a key of `pairs` comes out as its value, and no listener is told."""
    token = _exchanged.set(pairs)
    try:
        yield
    finally:
        _exchanged.reset(token)
