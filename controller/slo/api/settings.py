"""The DatadogSLO controller's settings. Datadog's keys and address are read in `controller.slo.datadog`."""

import math
from collections.abc import Mapping
from typing import Literal, Self

import msgspec
from loguru import logger

from controller.runtime.errors import ConfigurationError

_DEFAULT_PERIOD_MINUTES = 60
_MAX_PERIOD_MINUTES = 365 * 24 * 60


class Settings(msgspec.Struct, frozen=True):
    #: Seconds between checks for edits made in Datadog. Zero or less: at every sync.
    force_sync_period: float = _DEFAULT_PERIOD_MINUTES * 60.0
    #: How long a create may take to show in Datadog's list. A guess, since Datadog publishes no bound:
    #: four times the deadline of a request.
    settle_window: float = 120.0
    sweep: Literal["delete", "report"] = "delete"

    def __post_init__(self) -> None:
        if not (math.isfinite(self.settle_window) and self.settle_window > 0):
            raise ConfigurationError(
                f"the SLO settle window must be above 0 seconds, not {self.settle_window}"
            )
        if self.sweep not in ("delete", "report"):
            raise ConfigurationError(f"the SLO sweep must be delete or report, not {self.sweep!r}")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        values: dict[str, object] = {"force_sync_period": _period_minutes(environment) * 60}
        for name in ("settle_window", "sweep"):
            variable = f"KUBESTAGE_SLO_{name.upper()}"
            if text := environment.get(variable, "").strip():
                try:
                    values[name] = getattr(msgspec.convert({name: text}, cls, strict=False), name)
                except msgspec.ValidationError:
                    expected = "delete or report" if name == "sweep" else "a number of seconds above 0"
                    raise ConfigurationError(f"{variable} must be {expected}, not {text!r}") from None
        return msgspec.convert(values, cls)


def _period_minutes(environment: Mapping[str, str]) -> int:
    text = environment.get("DD_SLO_FORCE_SYNC_PERIOD", "").strip()
    try:
        return max(0, min(int(text or _DEFAULT_PERIOD_MINUTES), _MAX_PERIOD_MINUTES))
    except ValueError:
        # Upstream starts with such a value, so a drop-in must too.
        logger.warning("DD_SLO_FORCE_SYNC_PERIOD is {!r}, not whole minutes; using 60", text)
        return _DEFAULT_PERIOD_MINUTES
