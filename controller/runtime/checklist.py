"""The `Synced` condition: which stage stopped the last sync, and why, in a form that people and `status` read."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from controller.runtime.conditions import LONGEST_MESSAGE, SYNCED, shortened
from controller.runtime.context import SyncContext
from controller.runtime.results import Continue, Done, Outcome, RequeueAfter, Retry, Stop, Terminal

_VERBS = {Done: "finished", Stop: "waits", RequeueAfter: "waits", Retry: "failed", Terminal: "refused"}
_ENTRY = re.compile(
    r"^(\S.*?) (finished|waits|failed|refused) \((.*?)\)(?:: (.*(?:\n  .*)*))?$", re.MULTILINE
)


class Entry(NamedTuple):
    stage: str
    verb: str
    reason: str
    message: str

    def __str__(self) -> str:
        head = f"{self.stage} {self.verb} ({self.reason})"
        # Later lines are indented, so that no message can pass for another entry.
        return f"{head}: " + self.message.replace("\n", "\n  ") if self.message else head


def entries_of(outcome: Outcome) -> list[Entry]:
    return [
        Entry(run.stage, _VERBS[type(run.result)], run.result.reason, run.result.message)
        for run in outcome.runs
        if not isinstance(run.result, Continue)
    ]


def parse_entries(message: str) -> list[Entry]:
    return [
        Entry(stage, verb, reason, text.replace("\n  ", "\n"))
        for stage, verb, reason, text in _ENTRY.findall(message)
    ]


def stopped_at(ctx: SyncContext, stage: str) -> bool:
    """Whether the last sync that was recorded did."""
    return any(entry.stage == stage for entry in _recorded(ctx))


def record(ctx: SyncContext, outcome: Outcome) -> None:
    entries = entries_of(outcome)
    # "Since when" is since this stage has waited for this reason, however its message has changed.
    moved = not outcome.converged and _places(_recorded(ctx)) != _places(entries)
    share = LONGEST_MESSAGE // max(len(entries), 1) - 1
    message = "\n".join(shortened(str(entry), share) for entry in entries) or "All stages passed"
    ctx.set_condition(SYNCED, outcome.converged, outcome.reason, message, renew=moved)


def _recorded(ctx: SyncContext) -> list[Entry]:
    return parse_entries((ctx.condition(SYNCED) or {}).get("message") or "")


def _places(entries: Sequence[Entry]) -> list[tuple[str, str]]:
    return [(entry.stage, entry.reason) for entry in entries]
