"""The labels of the PodOpsLifecycle handshake: `<step>.podopslifecycle.kusionstack.io/<operation ID>`."""

from collections.abc import Mapping

_DOMAIN = ".podopslifecycle.kusionstack.io"

OPERATING = "operating"
TYPE = "operation-type"
PRE_CHECK = "pre-check"
PRE_CHECKED = "pre-checked"
PREPARING = "preparing"
OPERATE = "operate"
OPERATED = "operated"
DONE_TYPE = "done-operation-type"
POST_CHECK = "post-check"
POST_CHECKED = "post-checked"
COMPLETING = "completing"
UNDO_TYPE = "undo-operation-type"
#: Keyed by the operation's type, not by its ID.
PERMISSION = "operation-permission"

STEPS_AFTER_OPERATE = (OPERATED, DONE_TYPE, POST_CHECK, POST_CHECKED, COMPLETING)
STEPS = frozenset(
    {OPERATING, TYPE, PRE_CHECK, PRE_CHECKED, PREPARING, OPERATE, UNDO_TYPE, *STEPS_AFTER_OPERATE}
)

SET_ID, UPDATE, SCALE_IN = "collaset", "update", "scale-in"
DELETE_ID, DELETE = "pod-delete", "delete"

#: One operation's labels, by step.
Steps = dict[str, str]


def label(step: str, operation: str) -> str:
    return f"{step}{_DOMAIN}/{operation}"


def operations_in(labels: Mapping[str, str]) -> dict[str, Steps]:
    found: dict[str, Steps] = {}
    for key, value in labels.items():
        step, separator, operation = key.partition(_DOMAIN + "/")
        if separator and step in STEPS:
            found.setdefault(operation, {})[step] = value
    return found


def is_present(steps: Steps) -> bool:
    return OPERATING in steps or OPERATE in steps or OPERATED in steps


def lacks_type(steps: Steps) -> bool:
    return OPERATING in steps and TYPE not in steps


def stamp(now: float) -> str:
    """Unix time in nanoseconds, the value of most of these labels."""
    return str(round(now * 1e6) * 1000)


def time_of(value: str | None) -> float:
    """A label's timestamp in Unix seconds, or 0 (long ago) if the value is not a timestamp."""
    is_number = value and value.isascii() and value.isdigit() and len(value) <= 19  # as many as an int64 has
    return int(value) / 1e9 if value and is_number else 0.0


def latest_step(steps: Steps) -> str:
    if OPERATE in steps and OPERATING not in steps:
        return OPERATED
    order = (COMPLETING, POST_CHECK, OPERATED, OPERATE, PREPARING, PRE_CHECKED, PRE_CHECK, OPERATING)
    return next((step for step in order if step in steps), "")
