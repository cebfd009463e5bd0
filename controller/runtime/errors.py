"""Failures that the runtime raises inside a stage, and settings with which it must not start."""

from informers import ApiError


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
