"""What a controller tells `kubestage plan` and `kubestage status`."""

from typing import Literal

import msgspec


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that applying a change would cause. Each restart is one step of kind `Pod`, where `update` is none.

    Actions are lower case: create, update, delete, restart, restart-initial, recreate, update-in-place,
    replace, call; `refuse` for a change that would not be applied, and `wait` for one that is held back.
    """

    action: str
    kind: str
    name: str
    reason: str
    risk: Literal["data", "availability"] | None = None  # what the step would lose


class Table(msgspec.Struct, frozen=True):
    """A table that a controller's `describe` hook gives to `kubestage status`."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    #: What the resource lacks right now, such as ready pods. If set, `status` does not say "in sync".
    shortfall: str = ""


def ready_of(ready: int, wanted: int, plural: str) -> str:
    """Text such as "2 of 3 pods are ready", for a table's `shortfall`. Empty if enough are ready."""
    return f"{ready} of {wanted} {plural} {'is' if ready == 1 else 'are'} ready" if ready < wanted else ""
