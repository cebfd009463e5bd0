"""Failures that the runtime raises inside a stage, and settings with which it must not start."""


class NameTaken(Exception):
    """An object with the wanted name exists and is somebody else's."""


class DeadlineExceeded(Exception):
    """The sync has run for too long. Threads cannot be cancelled, so its next request raises this instead."""


class NotLeading(Exception):
    """This process does not hold the lease, so it must change nothing."""


class ConfigurationError(ValueError):
    """A setting with which a controller must not start. The message names it."""


class FlagError(ConfigurationError):
    """A `ConfigurationError` that comes from the command line."""
