"""The results that a stage can return, and the outcome of a whole sync.

A `reason` is one CamelCase word for programs; a `message` tells a person what is awaited or what to do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec


class Continue(msgspec.Struct, frozen=True, tag=True):
    """Go on to the next stage."""


class Done(msgspec.Struct, frozen=True, tag=True):
    """The sync has succeeded, and the later stages do not apply."""

    reason: str = "Synced"
    message: str = ""


class Stop(msgspec.Struct, frozen=True, tag=True):
    """Wait until something that is watched changes."""

    reason: str
    message: str = ""


class RequeueAfter(msgspec.Struct, frozen=True, tag=True):
    """Wait for something that no watch reports, and sync again after `seconds` at the latest."""

    seconds: float
    reason: str
    message: str = ""


class Retry(msgspec.Struct, frozen=True, tag=True):
    """The stage failed. Retry with backoff, and no sooner than `at_least` seconds unless something changes.

    `stalled` says that it will go on failing until a person changes something that no watch reports.
    """

    reason: str
    message: str = ""
    at_least: float = 0.0
    stalled: bool = False


class Terminal(msgspec.Struct, frozen=True, tag=True):
    """The stage failed and would fail again. Wait until the spec, or something else that is watched, changes."""

    reason: str
    message: str = ""


# What a stage returns.
StageResult = Continue | Done | Stop | RequeueAfter | Retry | Terminal

# The reason of a `Retry` for a write that lost a race. It is routine: the next sync decides afresh.
CONFLICT = "Conflict"

_SEVERITY: dict[type, int] = {Continue: 0, Done: 1, Stop: 2, RequeueAfter: 2, Terminal: 3, Retry: 4}


class StageRun(NamedTuple):
    stage: str
    result: StageResult
    seconds: float = 0.0
    bug: Exception | None = None  # an unexpected exception that the stage raised


_ALL_PASSED = StageRun("", Continue())


class Outcome:
    """The stages that ran in one sync. `stage`, `result`, `reason` and `message` are those of the worst."""

    def __init__(self, runs: Sequence[StageRun]) -> None:
        self.runs = tuple(runs)
        worst = _ALL_PASSED
        for run in runs:
            if _SEVERITY[type(run.result)] > _SEVERITY[type(worst.result)]:
                worst = run
        self.result = worst.result
        self.stage = worst.stage
        told = Done() if isinstance(worst.result, Continue) else worst.result
        self.reason = told.reason
        self.message = told.message
        self.converged = isinstance(told, Done)
        self.failed = isinstance(told, (Retry, Terminal))
        self.lost_a_race = isinstance(told, Retry) and told.reason == CONFLICT

    def __repr__(self) -> str:
        return f"<Outcome {self.result!r} at {self.stage!r}>" if self.stage else "<Outcome converged>"
