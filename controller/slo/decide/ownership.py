"""The one place that decides whether an SLO may be overwritten or deleted.

The owner marker alone proves nothing, because a copy made in Datadog carries it too. The proof is the
resource's record, together with the markers. `kubestage plan` and `status` cannot ask Datadog, so they
pass no SLO and get the answer that the record alone gives.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from controller.slo.api.spec import ADOPT_ANNOTATION, DELETE, POLICY_ANNOTATION, RETAIN
from controller.slo.datadog.port import Slo
from controller.slo.datadog.tags import Marker
from controller.slo.decide.desired import fingerprint
from controller.slo.decide.migration import record_of
from controller.slo.decide.record import Create, Origin, OwnerState, Record
from controller.slo.decide.schedule import until_takeover
from informers import Object

_NOT_CREATED = {
    Origin.ADOPTED: "it was adopted",
    Origin.RESTORED: "this resource was restored from a backup, and did not create it",
    Origin.UNKNOWN: "nothing proves that this resource created it",
}


# Who owns the SLO in the status.


def reviewed(record: Record, slo: Slo, managed_here: bool, now: datetime) -> Record:
    """The record, updated from the markers on the SLO that the status names.

    `managed_here` says that another resource of this cluster manages it. If the result has another id than
    the SLO, the status is wrong.
    """
    marked = Marker.OWNER.on(slo)
    if record.uid in marked:
        return _as_owner(record, slo)
    if slo.id != record.id or record.standing == OwnerState.DISPLACED:
        return record
    if record.standing == OwnerState.UNCONFIRMED:
        return _reviewed_as_successor(record, slo, managed_here, now)
    # An SLO with no owner marker at all has only had its tags edited.
    return _displaced(record) if managed_here or marked - {*record.taking_from} else record


def _as_owner(record: Record, slo: Slo) -> Record:
    if slo.id != record.id:
        made_by = {create.token for create in record.creates} & Marker.CREATE.on(slo)
        record = replace(record, id=slo.id, origin=Origin.CREATED if made_by else Origin.UNKNOWN)
    accounted_for = {"", *Marker.CREATE.on(slo)}
    creates = tuple(create for create in record.creates if create.token not in accounted_for)
    return replace(record, standing=OwnerState.OWNER, taking_from=(), asked_at=None, creates=creates)


def _reviewed_as_successor(record: Record, slo: Slo, managed_here: bool, now: datetime) -> Record:
    """Lets a restored resource take the SLO, unless its former owner proves to be alive.

    Clusters cannot see each other, so a live owner shows itself by removing the successor marker.
    """
    if record.asked_at is None:
        if managed_here:
            return replace(record, standing=OwnerState.COPY)
    elif managed_here or record.uid not in Marker.SUCCESSOR.on(slo):
        return _displaced(record)
    marked = Marker.OWNER.on(slo)
    if marked and until_takeover(record, now) > 0:
        return record
    return replace(record, standing=OwnerState.OWNER, taking_from=tuple(sorted(marked)), asked_at=None)


def _displaced(record: Record) -> Record:
    return replace(record, standing=OwnerState.DISPLACED, taking_from=(), asked_at=None)


def other_manager(obj: Object, slo_id: str, marked: set[str], resources: Iterable[Object]) -> str:
    """The key of another resource of this cluster that manages the SLO, if there is one."""
    ours = obj.derive(record_of)
    for other in resources:
        if other.key == obj.key:
            continue
        theirs = other.derive(record_of)
        if other.uid in marked or (theirs.id == slo_id and theirs.standing == OwnerState.OWNER):
            return other.key
        # Of two that only have the id in their status, the older one is the original.
        waits = theirs.id == slo_id and theirs.standing == OwnerState.UNCONFIRMED
        if waits and (ours.id != slo_id or (ours.standing == theirs.standing and _is_older(other, obj))):
            return other.key
    return ""


def _is_older(one: Object, other: Object) -> bool:
    first, second = ((obj.created.timestamp() if obj.created else math.inf, obj.key) for obj in (one, other))
    return first < second


# Overwriting.


def objection_to_update(record: Record) -> str:
    """Why the SLO in the record must not be overwritten with the spec; empty if it may be."""
    take = f"set {ADOPT_ANNOTATION}={record.id}"
    if record.followed == record.id:
        take = f"remove {ADOPT_ANNOTATION} and set it again"
    if record.standing == OwnerState.DISPLACED:
        return (
            f"another resource, perhaps in another cluster, manages SLO {record.id}, so this one does not write "
            f"to it. Delete this resource, which leaves the SLO alone, or {take} to take the SLO"
        )
    if record.standing == OwnerState.UNCONFIRMED and record.asked_at:
        return (
            f"SLO {record.id} has the owner tag of another resource, which may live on in another cluster. This "
            f"one takes it if that owner shows no sign of life for two of its checks. To take it now, {take}"
        )
    return ""


def adoption_request(obj: Object) -> str:
    """The id in the adopt annotation; empty if that request has already been followed.

    A request that stayed in force would let two clusters take the SLO from each other for ever.
    """
    named = obj.annotations.get(ADOPT_ANNOTATION, "")
    return "" if named == obj.derive(record_of).followed else named


def objection_to_adoption(obj: Object, slo_id: str, marked: set[str], resources: list[Object]) -> str:
    if manager := other_manager(obj, slo_id, marked, resources):
        return f"{manager} manages it"
    # Two resources that are synced side by side would each find the SLO free, so the older one gets it.
    older_requests = (
        other for other in resources if adoption_request(other) == slo_id and _is_older(other, obj)
    )
    return next((f"{other.key} names it too" for other in older_requests), "")


def adopted(record: Record, slo: Slo) -> Record:
    marked = Marker.OWNER.on(slo)
    if slo.id == record.id and record.uid in marked:
        return replace(record, followed=slo.id)
    return replace(
        record,
        id=slo.id,
        origin=Origin.ADOPTED,
        standing=OwnerState.OWNER,
        followed=slo.id,
        taking_from=tuple(sorted(marked)),
        asked_at=None,
    )


# The results of creates that had no answer.


def result_of(create: Create, hits: Iterable[Slo]) -> Slo | None:
    """The SLO that a POST made. It made one at most, so any younger SLO with its token is a copy."""
    tokens = {create.token} - {""}
    candidates = (
        slo
        for slo in hits
        if Marker.CREATE.on(slo) == tokens
        and create.result in ("", slo.id)
        and slo.id not in create.not_results
    )
    return min(candidates, key=_age, default=None)


def to_recover(record: Record, hits: list[Slo]) -> Slo | None:
    """The SLO to take as the resource's own: the oldest unedited one that one of its POSTs made."""
    results = ((create, result_of(create, hits)) for create in record.creates)
    unedited = (slo for create, slo in results if slo and fingerprint(slo) == create.fingerprint)
    return min(unedited, key=_age, default=None)


def _age(slo: Slo) -> tuple[int, str]:
    return slo.created_at, slo.id


# Deleting.


def reason_to_keep_duplicate(create: Create, duplicate: Slo, manager: str, sweep: str) -> str:
    """Why a duplicate that one of our POSTs made must be kept; empty if it may be deleted."""
    if manager:
        return f"{manager} manages it"
    if not create.token:
        return "it cannot be told from a copy"
    if fingerprint(duplicate) != create.fingerprint:
        return "it has been edited"
    if duplicate.configured_alert_ids:
        return "alerts are built on it"
    return "the sweep is set to report only" if sweep == "report" else ""


def reason_to_keep(record: Record, annotations: Mapping[str, str], slo: Slo | None = None) -> str:
    """Why the SLO stays when its resource is deleted; empty if it is deleted too."""
    if record.standing in (OwnerState.DISPLACED, OwnerState.COPY):
        return "another resource manages it"
    if record.standing == OwnerState.UNCONFIRMED:
        return "another resource may manage it"
    if slo and (slo.id != record.id or Marker.OWNER.on(slo) - {record.uid}):
        return "another resource manages it"
    if slo and Marker.SUCCESSOR.on(slo) - {record.uid}:
        return "a restored copy of this resource is waiting to take it"
    policy = annotations.get(POLICY_ANNOTATION)
    if policy == DELETE:
        return ""
    if policy is not None:
        return f"{POLICY_ANNOTATION} is {RETAIN if policy == RETAIN else f'not {DELETE}'}"
    if record.origin != Origin.CREATED:
        return _NOT_CREATED[record.origin]
    return "its owner tag has been removed" if slo and not Marker.OWNER.on(slo) else ""


def released(record: Record, slo: Slo) -> Slo:
    """A kept SLO without this resource's markers. The markers of other resources stay."""
    if record.uid in Marker.OWNER.on(slo):
        slo = Marker.CREATE.removed(Marker.OWNER.removed(slo, record.uid))
    return Marker.SUCCESSOR.removed(slo, record.uid)
