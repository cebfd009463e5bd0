"""Sends many writes in concurrent batches of 1, 2, 4 and so on, so that a refusal costs few requests."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from controller.collaset import admitted
from controller.collaset.admitted import ChangedByAdmission
from controller.runtime import Continue, RequeueAfter, Retry, StageResult, SyncContext, result_of
from informers import AlreadyExists, Conflict, NotFound
from informers.errors import NotServed

T = TypeVar("T")

_LARGEST_BATCH = 256
# A few refusals are tolerated, so that one pod which cannot be written does not hold up the others.
_MAX_REFUSALS = 3
_MAX_QUOTED = 3

#: The set usually syncs sooner than this, woken by our own writes or by the change that we conflicted with.
WRITES_LEFT = RequeueAfter(1.0, "Writing", "some writes are left for the next sync")


class Writes:
    """Sends the writes of one stage, and collects their errors."""

    def __init__(self, ctx: SyncContext) -> None:
        self._ctx = ctx
        self.errors: list[Exception] = []
        #: Whether some writes met a conflict, or were left for the next sync.
        self.unfinished = False

    def each(
        self,
        items: Sequence[T],
        write: Callable[[T], object],
        *,
        creates: bool = False,
        progress: Callable[[], None] | None = None,
    ) -> list[T]:
        """Calls `write` on each item and returns those that succeeded. With `creates`, one refusal ends it.

        It also ends once there is a newer spec. `progress` is called between batches of the largest size.
        """
        written: list[T] = []
        start, size, refusals = 0, 1, 0
        while start < len(items) and refusals <= (0 if creates else _MAX_REFUSALS):
            if start and self._ctx.is_outdated():
                break
            if progress and size == _LARGEST_BATCH:
                progress()
            batch = items[start : start + size]
            results = self._ctx.concurrently(partial(write, item) for item in batch)
            for item, result in zip(batch, results, strict=True):
                if not isinstance(result, Exception):
                    written.append(item)
                elif _lost_a_race(result) and not creates:
                    self.unfinished = True
                else:
                    self.errors.append(result)
                    # A name that is taken says nothing about the other names.
                    refusals += not isinstance(result, AlreadyExists)
            start, size = start + len(batch), min(2 * size, _LARGEST_BATCH)
        self.unfinished |= start < len(items)
        return written

    @property
    def message(self) -> str:
        return first_few(list(dict.fromkeys(map(str, self.errors))))

    def result(self, failure: str) -> StageResult:
        if self.errors:
            first = result_of(self.errors[0])
            changed = any(isinstance(error, ChangedByAdmission) for error in self.errors)
            retry = first if isinstance(first, Retry) else Retry(failure)
            reason = admitted.REASON if changed else failure
            return Retry(reason, self.message, at_least=retry.at_least, stalled=changed or retry.stalled)
        return WRITES_LEFT if self.unfinished else Continue()


def _lost_a_race(error: Exception) -> bool:
    return isinstance(error, Conflict | NotFound) and not isinstance(error, NotServed)


def first_few(messages: Sequence[str]) -> str:
    """The first few messages, and the number of the others."""
    more = len(messages) - _MAX_QUOTED
    return "; ".join(messages[:_MAX_QUOTED]) + (f"; and {more} more" if more > 0 else "")
