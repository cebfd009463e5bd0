"""The part of an NdbCluster's status that says which times it can be recovered to."""

from typing import Annotated

from msgspec import Meta, field

from controller.runtime.schema import LIST_ATOMIC, Timestamp
from informers import View


class Period(View, frozen=True, omit_defaults=True):
    """Any time in it can be recovered."""

    start: Timestamp = field(name="from")
    end: Annotated[
        Timestamp | None,
        Meta(description="Absent while it lasts, and the archive is within a minute of now."),
    ] = field(default=None, name="to")


class Gap(View, frozen=True, omit_defaults=True):
    """No time in it can be recovered."""

    start: Timestamp = field(name="from")
    end: Annotated[Timestamp | None, Meta(description="Absent until there is a new backup.")] = field(
        default=None, name="to"
    )
    cause: str = ""


class Recovery(View, frozen=True):
    """The times that the archived log can recover, oldest first."""

    windows: Annotated[tuple[Period, ...], LIST_ATOMIC] = ()
    gaps: Annotated[tuple[Gap, ...], LIST_ATOMIC] = ()
