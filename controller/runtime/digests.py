"""Digests that come out the same in a replay, although the journal hides parts of their input.

The journal computes each digest a second time, from the redacted input, and records the pair. A replay computes
that second digest and swaps it for the real one. If the code now hashes something else, or hashes differently, no
pair matches and the replay reports a difference.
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


# Process-wide, since a digest is often computed once, by any thread, and then cached.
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
    """Calls a bound method with every digest that is computed. Returns a function that unsubscribes it."""
    reference = WeakMethod(method)
    _listeners.append(reference)
    return lambda: _listeners.remove(reference)


@contextmanager
def exchanging(pairs: Mapping[str, str]) -> Iterator[None]:
    """Within the block, each digest that is a key of `pairs` is swapped for its value. No listener is called."""
    token = _exchanged.set(pairs)
    try:
        yield
    finally:
        _exchanged.reset(token)
