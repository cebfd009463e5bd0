"""The error by which the helper tells the operator why it could not do its work."""


class Failure(Exception):
    """`reason` is one CamelCase word for programs. The message goes into a status, so it holds no secret."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
