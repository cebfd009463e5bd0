"""Works out the ownership record of a resource that has not stored its own.

Such a resource is new, restored from a backup, copied, taken over from Datadog's operator, or was stored by
release 0.1.0. The record asserts only what the resource's status and annotations prove.
"""

import re
from datetime import UTC, datetime

from msgspec.structs import replace

from controller.runtime.conditions import find_condition, stored_status
from controller.slo.api.spec import ADOPT_ANNOTATION, DUPLICATE, NOT_OWNER, OWNED, WithSpec, WithStatus
from controller.slo.decide.create_intent import CREATING, CreateIntent
from controller.slo.decide.desired import definition_of, fingerprint
from controller.slo.decide.record import Create, Origin, OwnerState, Record, stored_record
from controller.slo.decide.validation import refusal
from informers import Object

# Release 0.1.0 stored the SLOs that it had decided to keep only in the message of the Duplicate condition.
_KEPT_BY_0_1_0 = re.compile(r"SLO (\S+) has this resource's owner tag and is kept")
_CUT_SHORT = "…"


def record_of(obj: Object) -> Record:
    found = obj.derive(stored_record)
    if found and found.uid == obj.uid:
        return found
    status_id = obj.view(WithStatus).status.id
    record = Record(obj.uid, obj.key, followed=found.followed if found else "", creates=_open_creates(obj))
    if status_id and status_id == obj.annotations.get(ADOPT_ANNOTATION):
        record = replace(record, followed=status_id)
    if found and found.resource != obj.key and status_id in ("", found.id):
        return replace(record, id=found.id, standing=OwnerState.COPY)
    if found and found.id and status_id in ("", found.id):
        record = replace(record, id=found.id, origin=Origin.RESTORED, check_period=found.check_period)
    elif status_id:
        record = replace(record, id=status_id)
    if not record.id:
        return record
    lost_it = _had_lost_its_slo(obj, found if found and found.id == record.id else None)
    return replace(record, standing=OwnerState.DISPLACED if lost_it else OwnerState.UNCONFIRMED)


def _had_lost_its_slo(obj: Object, found: Record | None) -> bool:
    """Whether another resource had taken the SLO. A restore or a lost record does not give it back."""
    if found:
        return found.standing == OwnerState.DISPLACED
    return (find_condition(stored_status(obj), OWNED) or {}).get("reason") == NOT_OWNER


def _open_creates(obj: Object) -> tuple[Create, ...]:
    """The POST that an open intent stands for. It carried the intent's token, or none if 0.1.0 sent it."""
    status = stored_status(obj)
    intent = CreateIntent.from_condition(find_condition(status, CREATING))
    if not intent.open or refusal(obj):
        return ()
    sent = fingerprint(definition_of(obj.view(WithSpec).spec, obj.uid))
    with_token = Create(intent.token, sent, obj.created or datetime.fromtimestamp(0, UTC), needs_scan=True)
    report = (find_condition(status, DUPLICATE) or {}).get("message", "")
    if report.endswith(_CUT_SHORT):
        return (with_token,)  # any SLO without a token may be one of the copies that were cut off
    return with_token, replace(with_token, token="", not_results=tuple(_KEPT_BY_0_1_0.findall(report)))
