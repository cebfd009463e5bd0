"""Correcting what release 0.1.0 stored: its CRD filled `Delete` into an empty or partial retention policy."""

from contextlib import suppress

import msgspec

from controller.collaset import revision_store
from controller.collaset.api import names
from controller.collaset.api.spec import deleting_fields
from controller.collaset.context import SetContext
from controller.runtime import Continue, StageResult
from controller.runtime.conditions import SYNCED
from informers import MalformedObject, Object
from informers.stored_json import decode_stored

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
RETENTION_POLICY = "persistentVolumeClaimRetentionPolicy"
# Its presence records that the set has been checked. An annotation would not: `kubectl replace` drops those.
_CONFIRMED = "RetentionConfirmed"


def correct_retention(ctx: SetContext) -> StageResult:
    """Changes an unproven `Delete` to `Retain`, and asks the user to confirm. A later `Delete` stands."""
    condition = ctx.condition(_CONFIRMED)
    if condition["status"] == "True" if condition else not _is_older(ctx):
        return Continue()
    if fields := unproven_deletes(ctx):
        metadata = {"annotations": {names.RETENTION_CORRECTED: ",".join(fields)}}
        policy = {RETENTION_POLICY: dict.fromkeys(fields, "Retain")}
        ctx.patch(ctx.object, {"metadata": metadata, "spec": {"scaleStrategy": policy}})
        ctx.event("RetentionCorrected", request_to_confirm(ctx.name, fields), warning=True)
    corrected = ctx.object.annotations.get(names.RETENTION_CORRECTED, "").split(",")
    if waiting := [field for field in corrected if field and field not in deleting_fields(ctx.object)]:
        ctx.set_condition(_CONFIRMED, False, "DeleteUnconfirmed", request_to_confirm(ctx.name, waiting))
    else:
        ctx.set_condition(_CONFIRMED, True, "AsWritten")
    return Continue()


def unproven_deletes(ctx: SetContext) -> list[str]:
    """The policy's fields that 0.1.0 left as `Delete`, and that no client-side or server-side apply asked for.

    Kuperator, which writes no `Synced` condition, fills nothing in, so a `Delete` that it left is the user's.
    """
    checked = ctx.condition(_CONFIRMED) or names.RETENTION_CORRECTED in ctx.object.annotations
    if checked or not (ctx.condition(SYNCED) and _is_older(ctx)):
        return []
    fields = set(deleting_fields(ctx.object))
    applied = decode_stored(ctx.object.annotations.get(_LAST_APPLIED), dict[str, object], None) or {}
    with suppress(MalformedObject):
        manifest = Object.from_dict(names.COLLA_SETS, {"spec": applied.get("spec")})
        fields -= set(deleting_fields(manifest))
    return [
        field
        for field in sorted(fields)
        if not ctx.was_applied("spec", "scaleStrategy", RETENTION_POLICY, field)
    ]


def _is_older(ctx: SetContext) -> bool:
    """Whether the set has a revision that 0.1.0 or Kuperator recorded."""
    return not all(revision.strict for revision in revision_store.owned_revisions(ctx))


def request_to_confirm(name: str, fields: list[str]) -> str:
    patch = msgspec.json.encode(
        {"spec": {"scaleStrategy": {RETENTION_POLICY: dict.fromkeys(fields, "Delete")}}}
    )
    return (
        f"claims are kept: Delete in {' and '.join(fields)} may be only the old default, so it becomes Retain. "
        f"To keep that, remove the annotation {names.RETENTION_CORRECTED}. "
        f"To confirm Delete: kubectl patch collaset/{name} --type=merge -p '{patch.decode()}'"
    )
