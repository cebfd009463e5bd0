"""Failures that the runtime raises inside a stage. The sync reports them and is retried."""


class NameTaken(Exception):
    """An object with the wanted name exists and is somebody else's."""


class DeadlineExceeded(Exception):
    """The sync has run for too long. Threads cannot be cancelled, so its next request raises this instead."""


class NotLeading(Exception):
    """This process does not hold the lease, so it must change nothing."""
