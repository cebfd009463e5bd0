"""What becomes of the claims and Secrets when the cluster is deleted.

The cluster does not own them, since Kubernetes would then delete them by a policy that may be out of date.
A cluster with `volumeRetention: Delete` has a finalizer, and the policy is read when it is deleted.
"""

from controller.kube.resources import SECRETS, STATEFUL_SETS
from controller.ndb.actions.children import annotate, set_owned
from controller.ndb.api.names import CLUSTER_LABEL, DELETE_VOLUMES, USED_BY
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss
from controller.runtime import Continue, StageResult
from informers import Object, View


class _Spec(View, frozen=True):
    volume_retention: str = "Retain"


class _Cluster(View, frozen=True):
    """A view of `volumeRetention` alone, so that a mistake in another field does not hide it."""

    spec: _Spec = _Spec()


def protect_volumes(ctx: NdbContext) -> StageResult:
    """Marks used claims, disowns claims and Secrets, and sets the finalizer. It runs while paused too.

    Release 0.1.0 and the Go operator made the cluster their owner, so they would be deleted with it.
    """
    observed, cluster = ctx.observed, ctx.object
    for nodes in observed.values():
        for claim in nodes.claims:
            was_made_for_it = ctx.controls(claim.object) and data_loss.is_younger(claim, cluster)
            mark = (
                {USED_BY: cluster.uid} if was_made_for_it or data_loss.is_used(claim, nodes, cluster) else {}
            )
            set_owned(ctx, annotate(ctx, claim.object, mark), owned=False)
    if data_loss.secrets_are_needed(ctx.plan if ctx.has_plan else None, observed):
        for secret in _secrets(ctx):
            set_owned(ctx, secret, owned=False)
    _set_finalizer(ctx, present=_deletes_volumes(ctx))
    return Continue()


def delete_volumes(ctx: NdbContext) -> StageResult:
    """Applies `volumeRetention: Delete`. Nodes still stop in order, since a claim stays until its pod has stopped."""
    if DELETE_VOLUMES not in ctx.object.finalizers or not ctx.refresh():
        return Continue()
    if _deletes_volumes(ctx) and not _is_orphaning(ctx):
        observed = ctx.observed
        for claim in data_loss.claims_deleted_with(ctx.object, observed):
            _delete(ctx, claim.object, "VolumeDeleted")
        if data_loss.secrets_go_with(ctx.object, observed):
            for secret in _secrets(ctx):
                _delete(ctx, secret, "SecretDeleted")
        else:
            message = "The claims that this cluster never used are kept, with the Secrets that open them"
            ctx.event("VolumesKept", message, action="None", warning=True)
    _set_finalizer(ctx, present=False)
    return Continue()


def _deletes_volumes(ctx: NdbContext) -> bool:
    return ctx.object.view(_Cluster).spec.volume_retention == "Delete"


def _is_orphaning(ctx: NdbContext) -> bool:
    """Whether the cluster is deleted with `--cascade=orphan`. Its pods then run on, so their volumes must stay."""
    stateful_sets = ctx.read_all(STATEFUL_SETS, {CLUSTER_LABEL: ctx.name})
    return "orphan" in ctx.object.finalizers or any(
        stateful_set.controller is None for stateful_set in stateful_sets
    )


def _secrets(ctx: NdbContext) -> list[Object]:
    names = ctx.names
    generated = (names.operator_secret, names.generated_root_secret, names.keys_secret, names.applied_secret)
    return [found for name in (*generated, *names.tls_secrets) if (found := ctx.child(SECRETS, name))]


def _delete(ctx: NdbContext, obj: Object, reason: str) -> None:
    if not obj.deleting:
        ctx.delete(obj)
        message = f"Deleted {obj.resource.kind} {obj.name} with the cluster, as volumeRetention: Delete asks"
        ctx.event(reason, message, action="Delete", warning=True)


def _set_finalizer(ctx: NdbContext, *, present: bool) -> None:
    others = [finalizer for finalizer in ctx.object.finalizers if finalizer != DELETE_VOLUMES]
    if (DELETE_VOLUMES in ctx.object.finalizers) != present:
        ctx.patch(ctx.object, {"metadata": {"finalizers": [*others, DELETE_VOLUMES] if present else others}})
