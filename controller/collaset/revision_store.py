"""Writing the ControllerRevisions of a CollaSet or a PodDecoration."""

from collections.abc import Collection, Iterable, Mapping

from controller.collaset.admitted import metadata_fault, write_intact
from controller.collaset.api import names
from controller.collaset.templates import revisions
from controller.collaset.templates.revisions import Content, Revision, revision_of
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.runtime import SyncContext
from informers import Invalid, Manifest, Object

_FROZEN = "frozen revision"
# Numbers are 64-bit. One this high was written by someone else, and counting on from it could overflow.
_HIGHEST_NUMBER = 2**62


def may_be_ours(revision: Object) -> bool:
    """Whether a set or a decoration controls the revision, or could adopt it. Of any other, only the name matters.

    No selector can tell: every label on an older Kuperator's revisions can also be on a StatefulSet's.
    """
    owner = revision.controller
    return owner is None or owner.kind in (names.COLLA_SETS.kind, names.POD_DECORATIONS.kind)


def owned_revisions(ctx: SyncContext) -> list[Revision]:
    return [obj.derive(revision_of) for obj in ctx.owned(CONTROLLER_REVISIONS)]


def unstored_revision(ctx: SyncContext, content: Content) -> tuple[Revision, int]:
    """The revision that `content` would become, and the collision count that frees its name."""
    collisions = ctx.status.get("collisionCount") or 0
    while ctx.get(CONTROLLER_REVISIONS, name := revisions.name_for(ctx.name, content, collisions)):
        collisions += 1
    return Revision(name, content, _number_after(owned_revisions(ctx))), collisions


def _number_after(history: Iterable[Revision]) -> int:
    return max((revision.number for revision in history if revision.number < _HIGHEST_NUMBER), default=0) + 1


def record(ctx: SyncContext, content: Content, found: Revision | None, labels: Mapping[str, str]) -> Revision:
    """Makes `found`, or else a new revision of `content`, the latest, and names it in the status."""
    obj = ctx.get(CONTROLLER_REVISIONS, found.name) if found else None
    ctx.status.setdefault("collisionCount", 0)
    if found is None or obj is None:
        _clear_name(ctx, content)
        new, collisions = unstored_revision(ctx, content)
        obj = _create(ctx, content, revisions.manifest(new, labels, collisions))
        ctx.status["collisionCount"] = collisions
    else:
        others = (revision for revision in owned_revisions(ctx) if revision.name != found.name)
        number = max(found.number, _number_after(others))
        if (number != found.number or not found.stands_for) and ctx.recall(_FROZEN, str) != obj.uid:
            annotations = {names.STANDS_FOR: found.stands_for or content.digest}
            try:
                obj = ctx.patch(obj, {"metadata": {"annotations": annotations}, "revision": number})
            except Invalid:
                # The API server refuses to patch a revision whose data is not in Go's spelling. It works as is.
                ctx.remember(_FROZEN, obj.uid)
    ctx.status["updatedRevision"] = obj.name
    return obj.derive(revision_of)


def _create(ctx: SyncContext, content: Content, manifest: Manifest) -> Object:
    """Creates a revision. One that the next sync would not recognise is deleted, or each sync would add another."""

    def fault_of(obj: Object) -> str:
        if revisions.matching([revision_of(obj)], content, "", observed=False) is None:
            return f"it loses both its data and its annotation {names.STANDS_FOR}"
        return metadata_fault({"ownerReferences": [ctx.owner_reference]}, obj)

    return write_intact(
        ctx,
        "each new ControllerRevision",
        write=lambda: ctx.create(CONTROLLER_REVISIONS, manifest),
        dry_run=lambda: ctx.check(CONTROLLER_REVISIONS, manifest, strict=False),
        fault_of=fault_of,
        undo=ctx.delete,
    )


def _clear_name(ctx: SyncContext, content: Content) -> None:
    """Deletes a revision left by an earlier owner of the same name, so that it counts as no collision."""
    name = revisions.name_for(ctx.name, content, ctx.status["collisionCount"])
    obj = ctx.get(CONTROLLER_REVISIONS, name)
    if obj is None or obj.controller is None or ctx.controls(obj):
        return
    if (obj.controller.kind, obj.controller.name) == (ctx.object.resource.kind, ctx.name):
        live = ctx.read(ctx.object.resource, ctx.name)
        if live is not None and live.uid == ctx.object.uid:
            ctx.delete(obj, if_unchanged=True)


def prune(ctx: SyncContext, in_use: Collection[str], limit: int) -> None:
    spared = {*in_use, ctx.status.get("currentRevision", ""), ctx.status.get("updatedRevision", "")}
    for revision in revisions.expired(owned_revisions(ctx), spared, limit):
        if obj := ctx.get(CONTROLLER_REVISIONS, revision.name):
            ctx.delete(obj)
