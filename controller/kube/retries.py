"""How long to wait before another attempt, and a wait that a shutdown can end."""

import threading
from typing import Any

from tenacity import RetryCallState, Retrying
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry


def retrying_until(stopping: threading.Event, **policy: Any) -> Retrying:
    """A `Retrying` that raises the last error when it gives up, and gives up as soon as `stopping` is set."""

    # With `sleep=stopping.wait`, tenacity would make one more attempt after it was woken.
    def wait_or_give_up(state: RetryCallState) -> None:
        if stopping.wait(state.upcoming_sleep) and state.outcome:
            state.outcome.result()

    return Retrying(before_sleep=wait_or_give_up, sleep=lambda seconds: None, reraise=True, **policy)


def parse_retry_after(header: str) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or a date. None if it is neither."""
    try:
        return Retry().parse_retry_after(header)
    except (InvalidHeader, ValueError):
        return None
