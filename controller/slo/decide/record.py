"""The ownership record: what a resource can prove about its SLO, stored as JSON in an annotation.

It is an annotation because upstream's CRD prunes status fields that it lacks, and because backups keep
annotations but often drop the status.
"""

import enum
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from controller.slo.api.spec import RECORD_ANNOTATION
from controller.slo.datadog.port import ID_PATTERN
from informers import Object
from informers.stored_json import decode_stored

AwareDatetime = Annotated[datetime, Meta(tz=True)]

_YEAR = 365 * 24 * 3600


class Origin(enum.StrEnum):
    """How the resource came by its SLO."""

    CREATED = "Created"
    ADOPTED = "Adopted"
    RESTORED = "Restored"
    #: Taken over from Datadog's operator, stored by release 0.1.0, or the record was lost.
    UNKNOWN = "OriginUnknown"


class OwnerState(enum.StrEnum):
    """Whether the resource owns the SLO that its record names."""

    OWNER = "Owner"
    #: The id came with a backup or an older status, and another resource may still manage that SLO.
    UNCONFIRMED = "Unconfirmed"
    #: Another resource manages the SLO.
    DISPLACED = "Displaced"
    #: The resource is a copy of another one, and has yet to forget the original's id.
    COPY = "Copy"


class Create(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A POST that may have made an SLO which is not accounted for. It is stored before it is sent."""

    #: Sent as a marker. Empty for a POST of release 0.1.0, which sent none.
    token: str
    fingerprint: str
    sent_at: AwareDatetime
    #: The owner marker went into the description, so only a scan of all SLOs finds the result.
    needs_scan: bool = False
    #: The id of the SLO that it made. Stored before that SLO is deleted, so that a retry deletes no copy.
    result: str = ""
    #: SLOs that are known to be older than this POST.
    not_results: tuple[str, ...] = ()


class Record(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    #: The resource that wrote the record. These two tell a restored resource and a copy from the original.
    uid: str
    resource: str
    id: Annotated[str, Meta(pattern=rf"\A\Z|{ID_PATTERN}")] = ""
    origin: Origin = Origin.UNKNOWN
    standing: OwnerState = OwnerState.OWNER
    #: The value of the adopt annotation that has been followed. Each request counts once.
    followed: str = ""
    #: The UIDs whose owner marker the next update may replace.
    taking_from: tuple[str, ...] = ()
    #: When the successor marker was put on the SLO.
    asked_at: AwareDatetime | None = None
    #: Seconds between the owner's checks, so that a restored resource knows how long to wait for it.
    check_period: Annotated[float, Meta(ge=0, le=_YEAR)] = 0.0
    creates: tuple[Create, ...] = ()

    def without_create(self, token: str) -> "Record":
        return msgspec.structs.replace(
            self, creates=tuple(create for create in self.creates if create.token != token)
        )


def stored_record(obj: Object) -> Record | None:
    """The record in the annotation, whichever resource wrote it. None if it is missing or unreadable."""
    return decode_stored(obj.annotations.get(RECORD_ANNOTATION), Record, None)


def has_own_record(obj: Object) -> bool:
    record = obj.derive(stored_record)
    return record is not None and record.uid == obj.uid
