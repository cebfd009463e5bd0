"""The controller's timings: when an SLO is next compared with Datadog, and the waits around a create."""

import zlib
from datetime import datetime

from controller.slo.api.settings import Settings
from controller.slo.decide.record import Record

#: With a period of zero every sync checks, and upstream syncs once a minute.
_FALLBACK_PERIOD = 60.0
_JITTER = 0.1


def until_force_sync(last: str, now: datetime, uid: str, period: float) -> float:
    """Seconds until the periodic check; zero or less when it is due."""
    try:
        age = (now - datetime.fromisoformat(last)).total_seconds()
    except (ValueError, TypeError):
        return 0.0
    # A time far ahead came from a wrong clock, and would put off every check.
    if period <= 0 or age < -period:
        return 0.0
    # The jitter comes from the UID, so SLOs applied together drift apart and replicas agree on the time.
    return period * (1 - _JITTER * zlib.crc32(uid.encode()) / 2**32) - age


def until_next_sync(force_sync_in: float) -> float:
    return force_sync_in if force_sync_in > 0 else _FALLBACK_PERIOD


def until_takeover(record: Record, now: datetime) -> float:
    """Seconds left for an SLO's former owner to respond. It gets two check periods, in case one check fails."""
    waited = (now - record.asked_at).total_seconds() if record.asked_at else 0.0
    return 2 * max(record.check_period, _FALLBACK_PERIOD) - waited


def confirmation_delay(settings: Settings) -> float:
    """How much later a 404 must be seen again before it is believed."""
    return min(5.0, settings.settle_window / 4)


def max_intent_age(settings: Settings) -> float:
    """How old an intent may be when its POST is sent. The rest of the settle window is for Datadog's lag."""
    return min(10.0, settings.settle_window / 4)


def poll_delay(waited: float, settings: Settings) -> float:
    """Seconds until the next search for an unanswered POST's SLO.

    Most are listed at once, so the delay starts short. The last search falls at the end of the window.
    """
    return max(1.0, min(waited, 15.0, settings.settle_window - waited))
