"""Writes that are judged by the API server's reply, since admission may have changed what was sent."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from controller.collaset.api.fields import Json
from controller.runtime import SyncContext
from informers import Forbidden, Object

# If dry runs pass although real writes are changed, each further write waits twice as long as the last.
_FIRST_PAUSE = 5.0
_MAX_DOUBLINGS = 6


class ChangedByAdmission(Forbidden):
    """A write was accepted, but without something that the controller relies on."""

    @classmethod
    def of(cls, subject: str, fault: str) -> "ChangedByAdmission":
        return cls(f"an admission webhook or policy changes {subject}: {fault}")


#: The reason that the status gives for that error.
REASON = ChangedByAdmission.__name__


class _Change(msgspec.Struct):
    """What admission did to the last real write, when, and to how many writes in a row."""

    fault: str
    time: float
    count: int


def metadata_fault(wanted: Json, obj: Object) -> str:
    """The first label, annotation or owner that is not as a merge patch of the metadata wants it, or ""."""
    for key, value in (wanted.get("labels") or {}).items():
        if (found := obj.labels.get(key)) != value:
            # Not the wanted value: it may be a time, and each retry would then rewrite the status.
            return f"it lacks the label {key}" if found is None else f"its label {key} is set to {found!r}"
    for key, value in (wanted.get("annotations") or {}).items():
        if obj.annotations.get(key) != value:
            return f"its annotation {key} is not stored as it was sent"
    controls = {owner.uid: bool(owner.controller) for owner in obj.owners}
    for owner in wanted.get("ownerReferences") or ():
        if controls.get(owner["uid"]) != bool(owner.get("controller")):
            return f"it loses its owner reference to {owner['kind']} {owner['name']}"
    return ""


def patch_metadata(
    ctx: SyncContext,
    obj: Object,
    metadata: Json,
    *,
    optional_labels: Mapping[str, str] | None = None,
    if_unchanged: bool = True,
) -> Object:
    """Patches an object's metadata. Raises `ChangedByAdmission` if a part of the patch did not take effect.

    `optional_labels` are sent too, but admission may change them.
    """
    sent = {**metadata, "labels": {**optional_labels, **metadata["labels"]}} if optional_labels else metadata
    stored = ctx.patch(obj, {"metadata": sent}, if_unchanged=if_unchanged)
    _require(obj, metadata, stored)
    return stored


def patch_together(ctx: SyncContext, patches: Sequence[tuple[Object, Json]]) -> None:
    """Patches the metadata of objects in turn, if dry runs show that all of it will take effect."""
    for obj, metadata in patches:
        _require(obj, metadata, ctx.check_patch(obj, {"metadata": metadata}))
    for obj, metadata in patches:
        patch_metadata(ctx, obj, metadata)


def _require(before: Object, metadata: Json, after: Object) -> None:
    if fault := metadata_fault(metadata, after) or _kept_owner(before, metadata, after):
        raise ChangedByAdmission.of(f"{before.resource.kind} {before.name}", fault)


def _kept_owner(before: Object, metadata: Json, after: Object) -> str:
    if "ownerReferences" not in metadata:
        return ""
    removed = {owner.uid for owner in before.owners} - {owner["uid"] for owner in metadata["ownerReferences"]}
    kept = (owner for owner in after.owners if owner.uid in removed)
    return next((f"it keeps its owner reference to {owner.kind} {owner.name}" for owner in kept), "")


def write_intact(
    ctx: SyncContext,
    subject: str,
    *,
    write: Callable[[], Object],
    dry_run: Callable[[], Object],
    fault_of: Callable[[Object], str],
    undo: Callable[[Object], object],
) -> Object:
    """Makes a write. If the reply has a fault, undoes it and raises `ChangedByAdmission`.

    Later writes of the same `subject` are then only dry-run until one passes, so that retries store nothing.
    """
    key, now = f"changed by admission: {subject}", ctx.now().timestamp()
    last = ctx.recall(key, _Change)
    if last is not None:
        if fault := fault_of(dry_run()):
            raise ChangedByAdmission.of(subject, fault)
        if last.count > 1 and now < last.time + _FIRST_PAUSE * 2 ** min(last.count - 2, _MAX_DOUBLINGS):
            raise ChangedByAdmission.of(subject, last.fault)
    stored = write()
    if fault := fault_of(stored):
        ctx.remember(key, _Change(fault, now, last.count + 1 if last else 1))
        undo(stored)
        raise ChangedByAdmission.of(subject, fault)
    ctx.remember(key, None)
    return stored
