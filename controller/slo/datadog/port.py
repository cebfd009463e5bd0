"""The port to Datadog: what can be asked of it, what it answers, and how a call fails.

DatadogError
├── NotDone           the call certainly had no effect
│   ├── NoKeys        not sent: the keys are missing or unusable
│   ├── NoConnection  not sent: no connection was made
│   ├── RateLimited   429, or not sent because of an earlier one
│   ├── KeysRefused   401 or 403
│   ├── InUse         409
│   └── Rejected      400, a redirect, and other refusals
└── NoAnswer          a timeout, a reset, 408, 5xx or an unreadable reply: it may have had its effect

The names become reasons in the status, so they differ from those of the API server's errors.
"""

from abc import abstractmethod
from typing import Annotated, Any

import msgspec

from controller.runtime import Port, PortError, effect, query

ID_PATTERN = r"\A[0-9A-Za-z_-]{1,64}\Z"
SloId = Annotated[str, msgspec.Meta(pattern=ID_PATTERN)]

_YEAR_10000 = 253_402_300_800


class Threshold(msgspec.Struct, frozen=True, omit_defaults=True):
    timeframe: str
    target: int | float
    warning: int | float | None = None


class Definition(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The part of an SLO that we set, under the API's own names."""

    name: str
    type: str
    thresholds: tuple[Threshold, ...]
    description: str | None = None
    tags: tuple[str, ...] | None = None
    query: dict[str, Any] | None = None
    monitor_ids: tuple[int, ...] | None = None
    groups: tuple[str, ...] | None = None
    sli_specification: dict[str, Any] | None = None


class Creator(msgspec.Struct, frozen=True):
    email: str | None = None


class Slo(Definition, frozen=True, kw_only=True):
    id: SloId
    creator: Creator | None = None
    created_at: Annotated[int, msgspec.Meta(ge=0, lt=_YEAR_10000)] = 0
    configured_alert_ids: tuple[int, ...] | None = None

    @property
    def made_by(self) -> str:
        return (self.creator and self.creator.email) or ""


class Sli(msgspec.Struct, frozen=True):
    """An SLO's history in one window."""

    #: In percent. None if the window has no data.
    value: float | None
    #: The end of the last data, in seconds since the epoch.
    data_until: int


class DatadogError(PortError):
    """A failed call to Datadog.

    `retry_after` is the least wait, and is long where a person must act. Editing the resource ends the wait.
    """

    retry_after: float | None = 5.0


class NotDone(DatadogError): ...


class NoKeys(NotDone):
    stalled = True


class NoConnection(NotDone): ...


class RateLimited(NotDone):
    def __init__(self, seconds_left: float) -> None:
        # No figure in the text, which would change the status at every attempt.
        super().__init__("Datadog's rate limit is reached; all SLOs wait until it resets")
        self.retry_after = seconds_left


class KeysRefused(NotDone):
    retry_after = 30.0
    stalled = True


class InUse(NotDone):
    retry_after = 30.0


class Rejected(NotDone):
    retry_after = 300.0
    stalled = True


class NoAnswer(DatadogError): ...


class Datadog(Port):
    """Datadog's SLO API. No method retries its request."""

    @query
    @abstractmethod
    def find(self, uid: str, scan: bool) -> list[str]:
        """The ids of the listed SLOs that carry this resource's owner tag. The list may lag either way.

        With `scan`, every SLO is read as well, to find a marker that went into a description.
        """

    @query
    @abstractmethod
    def get(self, slo_id: str) -> Slo | None:
        """The SLO, with the alerts built on it; None for a 404."""

    @query
    @abstractmethod
    def sli(self, slo_id: str, start: int, end: int) -> Sli | None:
        """The SLI between two times, in seconds since the epoch; None for a 404."""

    @effect
    @abstractmethod
    def create(self, definition: Definition) -> Slo:
        """Creates an SLO. Not idempotent: each call that arrives makes another one."""

    @effect
    @abstractmethod
    def update(self, slo_id: str, definition: Definition) -> bool:
        """Replaces the SLO's definition. False for a 404."""

    @effect
    @abstractmethod
    def delete(self, slo_id: str, force: bool) -> bool:
        """Deletes the SLO. False for a 404."""
