"""The first stages: validate the spec, record its revision, and wait for the decorations' revisions."""

from controller.collaset import revision_store
from controller.collaset.admitted import ChangedByAdmission, patch_metadata
from controller.collaset.api.spec import InvalidSpec, has_replicas
from controller.collaset.batches import Writes
from controller.collaset.context import SetContext
from controller.collaset.decide import template_checks
from controller.collaset.stages.updates.update import return_to_service
from controller.collaset.templates import revisions
from controller.collaset.templates.revisions import Revision
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.runtime import Continue, StageResult, Stop, Terminal
from informers import Conflict


def check_spec(ctx: SetContext) -> StageResult:
    try:
        _ = ctx.checked
    except InvalidSpec as error:
        ctx.set_condition("Scale", False, "ScaleOutFailed", str(error))
        ctx.event("InvalidSpec", str(error), warning=True, once=True)
        writes = Writes(ctx)
        return_to_service(ctx, writes, ctx.pods)
        outcome = writes.result("InvalidSpec")
        return Terminal("InvalidSpec", str(error)) if isinstance(outcome, Continue) else outcome
    return Continue()


def matching_revision(ctx: SetContext) -> Revision | None:
    content = ctx.object.derive_from_spec(revisions.set_content)
    last_updated = ctx.status.get("updatedRevision", "")
    observed = ctx.status.get("observedGeneration") == ctx.object.generation
    return revisions.matching(revision_store.owned_revisions(ctx), content, last_updated, observed=observed)


def record_revision(ctx: SetContext) -> StageResult:
    known = {revision.name for revision in revision_store.owned_revisions(ctx)}
    if matching_revision(ctx) is None or any(pod.version.revision not in known for pod in ctx.pods):
        _adopt_revisions(ctx)
    content = ctx.object.derive_from_spec(revisions.set_content)
    ctx.updated = revision_store.record(ctx, content, matching_revision(ctx), ctx.checked.selected_labels)
    return Continue()


def keep_replicas(ctx: SetContext) -> StageResult:
    """Stores the present count where `replicas` is left out, since `/scale` cannot be read without it."""
    if not has_replicas(ctx.object):
        if not has_replicas(ctx.patch(ctx.object, {"spec": {"replicas": ctx.spec.replicas}})):
            raise ChangedByAdmission.of(f"CollaSet {ctx.name}", "it loses spec.replicas")
        ctx.event("ReplicasKept", f"spec.replicas was left out; set it to {ctx.spec.replicas}")
    return Continue()


def _adopt_revisions(ctx: SetContext) -> None:
    orphans = [
        obj
        for obj in ctx.list(CONTROLLER_REVISIONS, ctx.checked.selector)
        if not obj.owners and not obj.deleting and revisions.is_named_after(obj.name, ctx.name)
    ]
    if orphans and not ctx.still_exists():
        raise Conflict("the set has been deleted")
    for obj in orphans:
        patch_metadata(ctx, obj, {"ownerReferences": [ctx.owner_reference]})


def await_decorations(ctx: SetContext) -> StageResult:
    """Waits until each decoration has its revision. A pod created a moment earlier would have to be recreated."""
    for decoration in ctx.decorations:
        if decoration.selector is None:
            continue
        stored = not decoration.updated or ctx.get(CONTROLLER_REVISIONS, decoration.updated) is not None
        if not (decoration.observed and stored):
            labels = (ctx.checked.template_labels, *(pod.labels for pod in ctx.pods))
            if any(map(decoration.selects, labels)):
                return Stop("AwaitingDecoration", f"PodDecoration {decoration.name} has no revision yet")
    if ctx.status.get("observedGeneration") != ctx.object.generation:
        for warning in template_checks.unmounted_claims(ctx.state):
            ctx.event("ClaimNotMounted", warning, warning=True, once=True)
    return Continue()
