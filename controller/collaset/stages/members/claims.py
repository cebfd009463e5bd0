"""Stages that protect claims from the garbage collector, record consent and pods on them, and delete them."""

from collections.abc import Mapping, Sequence

from loguru import logger

from controller.collaset.admitted import patch_metadata
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide.claims import claim_changes, claim_deletion, naming
from controller.collaset.decide.claims.claim_deletion import Deletion
from controller.collaset.state.claims import Claim
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from controller.runtime import StageResult
from informers import Object

_UNGUARDED = "claims that the garbage collector may delete"


def protect_claims(ctx: SetContext) -> StageResult:
    """Adds the pool as a second owner of claims that must outlive the set. Works on an invalid spec."""
    claims = [obj for obj in ctx.in_working_set(PERSISTENT_VOLUME_CLAIMS) if not obj.deleting]
    kept = claim_deletion.outlive_set(ctx.object)
    if ctx.working_set is None:
        ctx.remember(_UNGUARDED, None if kept else [obj.name for obj in claims] or None)
    if claims and kept and ctx.pool_object is None:
        ctx.create_pool([])
    pools = [owner["uid"] for owner in ctx.claim_owners()[1:]]
    kind = names.RESOURCE_CONTEXTS.kind
    writes = Writes(ctx)
    writes.each(
        [obj for obj in claims if [owner.uid for owner in obj.owners if owner.kind == kind] != pools],
        lambda obj: own(ctx, obj),
    )
    return writes.result("ProtectingClaimsFailed")


def own(
    ctx: SetContext,
    obj: Object,
    labels: Mapping[str, str | None] | None = None,
    *,
    optional: Mapping[str, str] | None = None,
) -> None:
    """Gives a claim the set's owner references, and labels. Admission may change only the `optional` ones."""
    others = owners_without(obj, names.COLLA_SETS, names.RESOURCE_CONTEXTS)
    metadata = {
        "labels": labels or {},
        "annotations": {names.CLAIM_OF: ctx.name},
        "ownerReferences": [*ctx.claim_owners(), *others],
    }
    patch_metadata(ctx, obj, metadata, optional_labels=optional)


def record_pods(ctx: SetContext) -> StageResult:
    """Stores on each claim the pod that mounts it. The name of the ID's next pod follows from that."""

    def record(item: tuple[Claim, str]) -> None:
        claim, pod = item
        # A new claim is being bound at this moment, so a version precondition would often fail.
        patch_metadata(ctx, ctx.object_of(claim), {"annotations": {names.LAST_POD: pod}}, if_unchanged=False)

    writes = Writes(ctx)
    writes.each(list(naming.unrecorded_pods(ctx.state)), record)
    return writes.result("RecordingPodsFailed")


def record_consent(ctx: SetContext) -> StageResult:
    writes = Writes(ctx)
    given = ctx.object.annotations.get(names.GIVE_UP_CLAIMS)
    marks: list[tuple[Claim | Pod, Json]] = [
        *claim_changes.marks(ctx.state, given),
        *claim_changes.pod_marks(ctx.state, given),
    ]
    written = writes.each(
        marks, lambda mark: patch_metadata(ctx, ctx.object_of(mark[0]), {"annotations": mark[1]})
    )
    if given_up := sum(bool(annotations[names.GIVEN_UP_FOR]) for _, annotations in written):
        ctx.event("ClaimsGivenUp", f"{names.GIVE_UP_CLAIMS} lets pods leave {given_up} volumes")
    return writes.result("RecordingConsentFailed")


def set_aside_replaced(ctx: SetContext, writes: Writes) -> None:
    """Takes the ID off the claims that a replaced pod leaves, so that no other pod gets them."""
    state = ctx.state
    replaced = [
        claim
        for instance in (state.instances.values() if claim_deletion.outlive_ids(state) else ())
        if instance.entry.discarded and instance.removed and not instance.others
        for claim in instance.claims
    ]
    for claim in writes.each(
        replaced,
        lambda claim: ctx.set_labels(claim, {names.INSTANCE_ID: None, names.REPLACED_ID: str(claim.id)}),
    ):
        ctx.event(
            "ClaimKept", f"kept claim {claim.name} of replaced instance ID {claim.id}; no pod will get it"
        )


def delete_claims(ctx: SetContext, writes: Writes, deletions: Sequence[Deletion]) -> None:
    """The only code that deletes a claim."""

    def delete(deletion: Deletion) -> None:
        if obj := ctx.get(PERSISTENT_VOLUME_CLAIMS, deletion.claim):
            ctx.delete(obj, if_unchanged=True)
            _announce(ctx, deletion)

    _forget(ctx, writes.each(deletions, delete))


def announce_collected(ctx: SetContext) -> None:
    """Reports the claims that the garbage collector deleted in a foreground deletion, often before we saw it."""
    remembered = ctx.recall(_UNGUARDED, list[str]) or ()
    gone = [
        name
        for name in remembered
        if (obj := ctx.get(PERSISTENT_VOLUME_CLAIMS, name)) is None or obj.deleting
    ]
    deletions = claim_deletion.with_set(ctx.object, gone)
    for deletion in deletions:
        _announce(ctx, deletion)
    _forget(ctx, deletions)


def _announce(ctx: SetContext, deletion: Deletion) -> None:
    logger.info("Deleted claim {}: {}", deletion.claim, deletion.cause)
    ctx.event("ClaimDeleted", f"deleted claim {deletion.claim}: {deletion.cause}")


def _forget(ctx: SetContext, deletions: Sequence[Deletion]) -> None:
    if announced := {deletion.claim for deletion in deletions}:
        remembered = ctx.recall(_UNGUARDED, list[str]) or ()
        ctx.remember(_UNGUARDED, [name for name in remembered if name not in announced] or None)
