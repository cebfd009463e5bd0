"""`status.stoppedStages`: the stages that did not pass in the last sync, and why."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from controller.runtime.conditions import SYNCED, find_condition
from controller.runtime.results import Continue, Done, Outcome, RequeueAfter, Retry, Stop, Terminal

STOPPED_STAGES = "stoppedStages"

Verb = Literal["finished", "waits", "failed", "refused"]

_VERBS: dict[type, Verb] = {
    Done: "finished",
    Stop: "waits",
    RequeueAfter: "waits",
    Retry: "failed",
    Terminal: "refused",
}


class StoppedStage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stage that did not pass in the last sync."""

    stage: Annotated[str, Meta(description="The stage's name.")]
    verb: Annotated[Verb, Meta(description="What the stage did.")]
    reason: Annotated[str, Meta(description="Why, as one word for programs.")] = ""
    message: Annotated[str, Meta(description="Why, for people.")] = ""

    def __str__(self) -> str:
        head = f"{self.stage} {self.verb} ({self.reason})"
        # Later lines are indented, so that they cannot be mistaken for another stage's.
        return f"{head}: " + self.message.replace("\n", "\n  ") if self.message else head


def stopped_in(outcome: Outcome) -> list[StoppedStage]:
    return [
        StoppedStage(run.stage, _VERBS[type(run.result)], run.result.reason, run.result.message)
        for run in outcome.runs
        if not isinstance(run.result, Continue)
    ]


def stored_in(status: Mapping[str, Any]) -> list[StoppedStage]:
    if STOPPED_STAGES in status:
        return msgspec.convert(status[STOPPED_STAGES], list[StoppedStage])
    return _migrated((find_condition(status, SYNCED) or {}).get("message") or "")


_LINE_OF_0_1_0 = re.compile(
    r"^(\S.*?) (finished|waits|failed|refused) \((.*?)\)(?:: (.*(?:\n  .*)*))?$", re.MULTILINE
)


def _migrated(message: str) -> list[StoppedStage]:
    """Parses the stopped stages from the `Synced` message.

    Release 0.1.0 stored only that message. So does a CRD that lacks `stoppedStages`, such as upstream's.
    """
    return [
        StoppedStage(stage, verb, reason, text.replace("\n  ", "\n"))
        for stage, verb, reason, text in _LINE_OF_0_1_0.findall(message)
    ]
