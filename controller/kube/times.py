"""Times as Kubernetes writes them, and durations as Go does."""

from datetime import UTC, datetime

import durationpy


def timestamp(moment: datetime | float) -> str:
    """A Kubernetes Time, in whole seconds. A number counts seconds since the epoch."""
    utc = moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return utc.strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch_seconds(text: str) -> float:
    """Reads a Kubernetes Time. An empty one is the epoch, and so older than any other."""
    return datetime.fromisoformat(text).timestamp() if text else 0.0


def micro_time(moment: datetime) -> str:
    """A Kubernetes MicroTime, which must have exactly six decimals."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def duration_seconds(text: str) -> float:
    """Reads a duration such as `1m30s`, or bare seconds. Raises `ValueError`."""
    return durationpy.from_str(f"{text}s" if text[-1:].isdigit() else text).total_seconds()
