"""What a request to the API server can fail with.

ApiError
├── BadRequest        400, and other refusals with no class of their own
├── Unauthorized      401, or credentials that could not be loaded
├── Forbidden         403: no rights, a quota or an admission policy
├── NotFound          404
│   └── NotServed     the whole kind is unknown, as when its CRD is missing
├── AlreadyExists     409 on create
├── Conflict          409: a precondition failed
├── Expired           410, or a resourceVersion from the future
├── Invalid           422
├── TooManyRequests   429
├── ServerError       5xx; a write may have landed
└── Unreachable       no answer; a write may have landed if it was sent
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from informers.refusals import without_values

# A body that is not a Status comes from a proxy and may be a whole HTML page, so quote only its start.
_QUOTED_BYTES = 200


class ApiError(Exception):
    """A failed request. `fields` are the paths that the server rejected, such as `spec.replicas`."""

    def __init__(
        self, message: str, *, code: int = 0, retry_after: float | None = None, fields: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after
        self.fields = fields

    @property
    def may_have_landed(self) -> bool:
        """Whether a write that failed like this could have been stored all the same."""
        return False


class BadRequest(ApiError):
    """The API server could not understand the request."""


class Unauthorized(ApiError): ...


class Forbidden(ApiError):
    """RBAC, a quota or an admission check refused the request."""


class NotFound(ApiError):
    """There is no such object."""


class NotServed(NotFound): ...


class AlreadyExists(ApiError):
    """An object of that name exists."""


class Conflict(ApiError):
    """The object changed since it was read."""


class Expired(ApiError): ...


class Invalid(ApiError):
    """The object breaks a rule of its kind. `fields` names the fields."""


class TooManyRequests(ApiError): ...


class ServerError(ApiError):
    @property
    def may_have_landed(self) -> bool:
        return True


class Unreachable(ApiError):
    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent

    @property
    def may_have_landed(self) -> bool:
        return self.sent


class _Details(msgspec.Struct, rename="camel"):
    name: Any = None
    kind: Any = None
    retry_after_seconds: float | None = None
    causes: list[dict[str, Any]] | None = None


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


_BY_CODE: dict[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: TooManyRequests,
}


def error_from(body: bytes, *, code: int = 0, retry_after: float | None = None) -> ApiError:
    """The error that a `Status` document, or any other body with HTTP status `code`, stands for."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        status = _Status()
    code = code or status.code
    details = status.details or _Details()
    kind = _BY_CODE.get(code, ServerError if code >= 500 or code == 408 else BadRequest)
    # A missing object gets a Status that names it. An unknown path gets plain text, or empty details.
    if kind is NotFound and (not status.message or status.details == _Details()):
        kind = NotServed
    if status.reason == "AlreadyExists":
        kind = AlreadyExists
    if any(cause.get("reason") == "ResourceVersionTooLarge" for cause in details.causes or ()):
        kind = Expired
    message = status.message or f"HTTP {code}: {body[:_QUOTED_BYTES].decode(errors='replace')!r}"
    causes = [cause["message"] for cause in details.causes or () if isinstance(cause.get("message"), str)]
    message = without_values(message, causes)
    waits = [wait for wait in (retry_after, details.retry_after_seconds) if wait]
    fields = [cause["field"] for cause in details.causes or () if isinstance(cause.get("field"), str)]
    return kind(message, code=code, retry_after=max(waits, default=None), fields=fields)
