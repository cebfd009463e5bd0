"""Writing StatefulSets. None of this restarts a pod."""

from controller.kube.jsondiff import extra_differences, missing_parts
from controller.kube.resources import STATEFUL_SETS
from controller.ndb.actions.children import annotate, ensure, set_owned
from controller.ndb.api.names import KEPT_REQUEST, REFUSED_SIZE, WRITTEN, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss, volumes
from controller.ndb.manifests import objects
from controller.ndb.plan.stored import digest
from controller.ndb.state.observed import Claim, StatefulSet
from controller.runtime import Continue, Rewritten, StageResult, Stop
from informers import Forbidden, Invalid, Manifest, Object

_MUTABLE = ("replicas", "updateStrategy", "template")
_REQUEST_FIELD = "spec.resources.requests.storage"


def replicas_now(ctx: NdbContext, node_type: NodeType) -> int:
    """The replicas to write now. It leaves out new data nodes, which may start only once all others know them."""
    plan, nodes = ctx.plan, ctx.nodes(node_type)
    count = plan.spec.count(node_type)
    if node_type is not NodeType.DATA or not plan.started:
        return count
    present = nodes.stateful_set.replicas if nodes.stateful_set else len(nodes.pods)
    return max(plan.committed, min(present, count))


def create(ctx: NdbContext, node_type: NodeType) -> None:
    manifest = _manifest(ctx, node_type, replicas_now(ctx, node_type))
    manifest["metadata"]["annotations"][WRITTEN] = _stamp(manifest, generation=1)
    ensure(ctx, STATEFUL_SETS, manifest)


def is_applied(ctx: NdbContext, node_type: NodeType) -> bool:
    plan, nodes = ctx.plan, ctx.nodes(node_type)
    if nodes.stateful_set is None or not volumes.same(nodes.stateful_set.claim, plan.spec.claim(node_type)):
        return False
    if volumes.to_resize(plan, node_type, nodes) or data_loss.claims_to_discard(plan, node_type, nodes):
        return False
    return _is_written(ctx, node_type, nodes.stateful_set, replicas_now(ctx, node_type))


def apply(ctx: NdbContext, node_type: NodeType) -> StageResult:
    """Updates the StatefulSet and its claims. Continues once a deleted pod would be recreated as the plan wants it."""
    if ctx.nodes(node_type).stateful_set is None:
        create(ctx, node_type)
    _apply_claims(ctx, node_type)
    stateful_set = ctx.nodes(node_type).stateful_set
    if stateful_set is None or stateful_set.object.deleting:
        return Stop(
            "RecreatingStatefulSet", f"StatefulSet {ctx.names.workload(node_type)} is being made again"
        )
    write(ctx, node_type, replicas_now(ctx, node_type))
    return Continue()


def write(ctx: NdbContext, node_type: NodeType, replicas: int) -> None:
    stateful_set = ctx.nodes(node_type).stateful_set
    if stateful_set is None:
        return
    obj = set_owned(ctx, stateful_set.object, owned=True)
    annotations = objects.stateful_set_annotations(ctx.names, ctx.plan, node_type)
    if not _is_written(ctx, node_type, stateful_set, replicas):
        manifest = _manifest(ctx, node_type, replicas)
        expected = {**obj.annotations, **annotations, WRITTEN: _stamp(manifest, obj.generation + 1)}
        # Replace whole values: a merge would keep whatever an edit or the Go operator had added.
        values = {f"/spec/{name}": manifest["spec"][name] for name in _MUTABLE}
        values["/metadata/annotations"] = expected
        operations = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        generation, obj = obj.generation, ctx.patch(obj, operations, if_unchanged=False)
        if field := _overridden_field(ctx, manifest, obj, has_changed=obj.generation != generation):
            if obj.generation != generation:  # the stamp would say that all was written
                annotate(ctx, obj, {WRITTEN: None})
            raise Rewritten(STATEFUL_SETS.kind, obj.name, field)
        annotations[WRITTEN] = _stamp(manifest, obj.generation)
    annotate(ctx, obj, annotations)


def _overridden_field(ctx: NdbContext, manifest: Manifest, stored: Object, *, has_changed: bool) -> str:
    """A field that admission kept from being updated. Pods would be restarted in vain, or run without the change."""

    wanted, have = _mutable_part(manifest), _mutable_part(stored.to_dict())
    # The annotations tell which pods are outdated. Other fields may be rewritten, such as an image for a mirror.
    annotations = wanted["template"]["metadata"]["annotations"]
    needed = {"replicas": wanted["replicas"], "template": {"metadata": {"annotations": annotations}}}
    if field := next(missing_parts(needed, have, "spec"), ""):
        return field
    if has_changed and _images(wanted) <= _images(have):
        return ""
    as_new = ctx.check_as_new(STATEFUL_SETS, manifest)
    return (
        next(extra_differences(_mutable_part(as_new.to_dict()), have, wanted, "spec"), "") if as_new else ""
    )


def _mutable_part(manifest: Manifest) -> Manifest:
    return {name: manifest["spec"].get(name) for name in _MUTABLE}


def _images(spec: Manifest) -> set[tuple[str, str]]:
    pod = spec["template"]["spec"]
    return {(each["name"], each["image"]) for each in (*pod.get("initContainers", ()), *pod["containers"])}


def _apply_claims(ctx: NdbContext, node_type: NodeType) -> None:
    nodes, wanted = ctx.nodes(node_type), ctx.plan.spec.claim(node_type)
    if wanted is not None:
        resize = _try_to_grow if node_type in ctx.plan.sized else _resize
        for claim in volumes.to_resize(ctx.plan, node_type, nodes):
            resize(ctx, claim, wanted)
    if nodes.stateful_set is None or nodes.stateful_set.object.deleting:
        return
    if not volumes.same(nodes.stateful_set.claim, wanted):
        # Its claim template is immutable. The pods run on, and the next StatefulSet adopts them.
        ctx.delete(nodes.stateful_set.object, propagation="Orphan")
        return
    for claim in data_loss.claims_to_discard(ctx.plan, node_type, nodes):
        ctx.delete(claim.object, if_unchanged=True)
        message = f"Deleted claim {claim.object.name}, which never got a volume and no longer fits the spec"
        ctx.event("VolumeDeleted", message, action="Delete")


def _try_to_grow(ctx: NdbContext, claim: Claim, wanted: volumes.ClaimSpec) -> None:
    """Grows a claim to a size that the operator chose. The user did not ask for it, so a refusal only warns."""
    try:
        _resize(ctx, claim, wanted)
    except (Forbidden, Invalid) as error:
        size = volumes.request(wanted)
        ctx.event(
            "VolumeNotGrown",
            f"Claim {claim.object.name} stays at {volumes.request(claim.spec)}, although this configuration may "
            f"need {size}: {error}. To try again, remove the claim's annotation {REFUSED_SIZE}",
            action="Resize",
            warning=True,
        )
        annotate(ctx, claim.object, {REFUSED_SIZE: size})


def _resize(ctx: NdbContext, claim: Claim, wanted: volumes.ClaimSpec) -> None:
    size = volumes.request(wanted)
    try:
        patch = {"spec": {"resources": {"requests": {"storage": size}}}}
        ctx.patch(claim.object, patch, if_unchanged=False, verify=True)
    except Invalid as error:
        if volumes.size(wanted) > volumes.size(claim.spec) or _REQUEST_FIELD not in error.fields:
            raise
        # Not every API server lets a request be lowered. The volume works as it is, so the rollout goes on.
        kept = volumes.request(claim.spec)
        ctx.event(
            "VolumeRequestKept",
            f"Claim {claim.object.name} still asks for {kept}: lowering it to {size} needs the Kubernetes feature "
            f"RecoverVolumeExpansionFailure. To try again, remove the claim's annotation {KEPT_REQUEST}",
            action="Resize",
            warning=True,
        )
        annotate(ctx, claim.object, {KEPT_REQUEST: kept})


def _is_written(ctx: NdbContext, node_type: NodeType, stateful_set: StatefulSet, replicas: int) -> bool:
    obj = stateful_set.object
    return obj.annotations.get(WRITTEN) == _stamp(_manifest(ctx, node_type, replicas), obj.generation)


def _manifest(ctx: NdbContext, node_type: NodeType, replicas: int) -> Manifest:
    return objects.stateful_set(ctx.names, ctx.plan, node_type, ctx.settings, replicas)


def _stamp(manifest: Manifest, generation: int) -> str:
    """A digest of the spec that we wrote, with the generation that the write produced.

    Any edit raises the generation. So edits show without comparing specs, which defaults and webhooks alter.
    """
    return f"{digest([manifest['spec'][name] for name in _MUTABLE])}@{generation}"
