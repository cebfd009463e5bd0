"""The create intent: the `Creating` condition, stored before a POST so that no other sync sends a second.

It is a condition because upstream's CRD would prune a status field of ours. Its reason is the phase, and its
message is a random token. Reasons and messages that users see call the intent a claim.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

CREATING = "Creating"


class Phase(enum.StrEnum):
    #: No condition: this resource never sent a POST.
    NEVER = ""
    #: Open: a POST may be under way.
    CLAIMED = "Claimed"
    #: Open, and an earlier POST was never accounted for.
    RECLAIMED = "Reclaimed"
    #: Closed, but a second SLO may yet appear.
    SWEEP_DUE = "SweepDue"
    SETTLED = "Settled"


class CreateIntent(NamedTuple):
    phase: Phase = Phase.NEVER
    token: str = ""

    @classmethod
    def from_condition(cls, condition: Mapping[str, Any] | None) -> "CreateIntent":
        if condition is None:
            return cls()
        is_open, reason = condition.get("status") == "True", condition.get("reason")
        intent = cls(
            next((phase for phase in Phase if phase == reason), Phase.NEVER), condition.get("message", "")
        )
        if intent.phase and intent.open == is_open:
            return intent
        # Written by another version or by hand: take the cautious reading.
        return cls(Phase.RECLAIMED if is_open else Phase.SWEEP_DUE, intent.token)

    @property
    def open(self) -> bool:
        return self.phase in (Phase.CLAIMED, Phase.RECLAIMED)

    @property
    def in_doubt(self) -> bool:
        """Whether an SLO may exist, or appear, that the status does not know of."""
        return self.open or self.phase == Phase.SWEEP_DUE

    def renewed(self, token: str) -> "CreateIntent":
        return CreateIntent(Phase.RECLAIMED if self.in_doubt else Phase.CLAIMED, token)

    def answered(self) -> "CreateIntent":
        """The intent once its POST's outcome is known. Doubt about an earlier POST remains."""
        return SETTLED if self.phase == Phase.CLAIMED else self.doubted()

    def doubted(self) -> "CreateIntent":
        return CreateIntent(Phase.SWEEP_DUE, self.token)


SETTLED = CreateIntent(Phase.SETTLED, "No create is under way")
