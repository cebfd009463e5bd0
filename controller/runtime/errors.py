"""Failures that the runtime raises inside a stage, and settings with which it must not start."""

from collections.abc import Iterator
from contextlib import contextmanager

from informers import ApiError, Conflict, Invalid, Object


class NameTaken(Exception):
    """An object with the wanted name exists and is somebody else's."""


class Rewritten(ApiError):
    """The API server accepted a write, but stored something else, as it does for a mutating webhook."""

    def __init__(self, kind: str, name: str, field: str) -> None:
        super().__init__(
            f"{kind} {name} was not stored as it was sent: an admission webhook or policy overrides {field}"
        )


class DeadlineExceeded(Exception):
    """The sync has run for too long. Threads cannot be cancelled, so its next request raises this instead."""


class NotLeading(Exception):
    """This process does not hold the lease, so it must change nothing."""


class ConfigurationError(ValueError):
    """A setting with which a controller must not start. The message names it."""


class FlagError(ConfigurationError):
    """A `ConfigurationError` that comes from the command line."""


@contextmanager
def conflict_if_recreated(obj: Object | None) -> Iterator[None]:
    """The server takes a patch with another object's UID for an attempt to change that field. It is a conflict."""
    try:
        yield
    except Invalid as error:
        if obj is None or "metadata.uid" not in error.fields:
            raise
        raise Conflict(f"{obj.resource.kind} {obj.name} was deleted and made again") from None
