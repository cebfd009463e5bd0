"""Decodes the JSON in annotations and ConfigMaps, which anybody who may edit the object can damage."""

from typing import TypeVar

import msgspec

from informers.nesting import is_too_deep

T = TypeVar("T")
D = TypeVar("D")


def decode_stored(text: str | None, shape: type[T], default: D) -> T | D:
    """The text as `shape`. Gives `default` if it is missing, is not JSON of that shape, or is nested too deeply."""
    if not text:
        return default
    try:
        document = text.encode()
        return default if is_too_deep(document) else msgspec.json.decode(document, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return default
