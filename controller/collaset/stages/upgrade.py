"""Correcting what release 0.1.0 stored."""

import msgspec

from controller.collaset import revision_store
from controller.collaset.api import names
from controller.collaset.api.spec import has_retention, stored_retention
from controller.collaset.context import SetContext
from controller.runtime import Continue, StageResult
from informers import MalformedObject, Object

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def correct_retention(ctx: SetContext) -> StageResult:
    """Changes to `Retain` a `Delete` that the CRD of 0.1.0 filled into an empty or partial retention policy.

    kubectl's last-applied annotation shows that nobody asked for it. This runs once, so a later `Delete` stands.
    """
    if names.RETENTION_CORRECTED in ctx.object.annotations:
        return Continue()
    unasked = _unasked_deletes(ctx.object)
    if unasked and not all(revision.strict for revision in revision_store.owned_revisions(ctx)):
        policy = {"persistentVolumeClaimRetentionPolicy": dict.fromkeys(unasked, "Retain")}
        metadata = {"annotations": {names.RETENTION_CORRECTED: "true"}}
        ctx.patch(ctx.object, {"metadata": metadata, "spec": {"scaleStrategy": policy}})
        ctx.event(
            "RetentionCorrected", f"set {' and '.join(unasked)} to Retain: Delete was only the old default"
        )
    return Continue()


def _unasked_deletes(obj: Object) -> list[str]:
    deletes = [field for field, value in stored_retention(obj).items() if value == "Delete"]
    if not deletes or _LAST_APPLIED not in obj.annotations:
        return []
    try:
        manifest = Object.from_json(obj.resource, obj.annotations[_LAST_APPLIED].encode())
        applied = stored_retention(manifest)
    except (msgspec.DecodeError, MalformedObject):
        return []
    # With no policy in the manifest the CRD stored none, so a `Delete` was set in some other way.
    return [field for field in deletes if has_retention(manifest) and field not in applied]
