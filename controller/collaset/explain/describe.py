"""What `kubestage status` shows of a set."""

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod
from controller.collaset.api.spec import checked_or_none
from controller.collaset.context import SetContext
from controller.collaset.decide.pod import blockers
from controller.collaset.state.claims import Claim
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Table
from controller.runtime.explain import ready_of

_COLUMNS = ("ID", "Pod", "Revision", "Lifecycle", "Waiting for")
_CLAIM_COLUMNS = ("ID", "Claim", "Template", "Size", "Use")


def describe(ctx: SetContext) -> list[Table]:
    claims = _claims(ctx)
    return [_pods(ctx), claims] if claims.rows else [_pods(ctx)]


def _pods(ctx: SetContext) -> Table:
    updated = ctx.status.get("updatedRevision")

    def revision(name: str) -> str:
        return name if name == updated else f"{name or 'none'} (old)"

    rows: list[tuple[int, tuple[str, ...]]] = []
    for pod in ctx.pods:
        cause = "" if pod.serving else blockers.blocker(pod, ctx.rule_sets, ctx.time).cause
        rows.append(
            (-1 if pod.id is None else pod.id, (pod.name, revision(pod.version.revision), _step(pod), cause))
        )
    occupied = {instance_id for instance_id, _ in rows}
    for entry in ctx.pool.entries(ctx.name).values():
        if entry.id not in occupied:
            cause = (
                "its claims to be deleted" if entry.scaling_in or entry.discarded else "a pod to be created"
            )
            rows.append((entry.id, ("", revision(entry.version.revision), "no pod", cause)))
    ready = sum(pod.live and pod.ready for pod in ctx.pods)
    wanted = ctx.spec.replicas if checked_or_none(ctx.object) else 0
    return Table("Pods", _COLUMNS, _by_id(rows), ready_of(ready, wanted, "pods"))


def _claims(ctx: SetContext) -> Table:
    """The table of the set's claims, and of ownerless ones left by an earlier set of the same name."""
    owned = {obj.name for obj in ctx.owned(PERSISTENT_VOLUME_CLAIMS)}
    users = {name: obj.name for obj in ctx.list(PODS) for name in obj.derive(Pod).claims.values()}
    rows: list[tuple[int, tuple[str, ...]]] = []
    for obj in ctx.list(PERSISTENT_VOLUME_CLAIMS):
        claim = obj.derive(Claim)
        template = claim.template(ctx.name)
        left_behind = obj.controller is None and claim.name.rpartition("-")[0] == f"{ctx.name}-{template}"
        if claim.name not in owned and not left_behind:
            continue
        use = f"mounted by {users[claim.name]}" if claim.name in users else "kept, unused"
        if claim.terminating:
            use = "being deleted"
        elif claim.name not in owned:
            use += ", not owned by the set"
        size = str(claim.spec.get("resources", {}).get("requests", {}).get("storage", ""))
        rows.append((-1 if claim.id is None else claim.id, (claim.name, template, size, use)))
    return Table("Claims", _CLAIM_COLUMNS, _by_id(rows))


def _by_id(rows: list[tuple[int, tuple[str, ...]]]) -> tuple[tuple[str, ...], ...]:
    return tuple(
        (str(instance_id) if instance_id >= 0 else "none", *rest) for instance_id, rest in sorted(rows)
    )


def _step(pod: Pod) -> str:
    if not pod.live:
        return "terminating" if pod.terminating else "finished"
    steps = [
        f"{steps.get(ops.TYPE) or steps.get(ops.DONE_TYPE) or operation}: {ops.latest_step(steps)}"
        for operation, steps in sorted(pod.operations.items())
    ]
    state = ", ".join(steps) or ("available" if pod.available else "not available")
    return f"{state}, being replaced" if pod.to_replace else state
