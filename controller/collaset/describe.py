"""What `kubestage status` shows of a set."""

from controller.collaset import blockers
from controller.collaset import operations as ops
from controller.collaset.context import SetContext
from controller.collaset.pods import Pod
from controller.runtime import Table

_COLUMNS = ("ID", "Pod", "Revision", "Lifecycle", "Waiting for")


def describe(ctx: SetContext) -> list[Table]:
    updated = ctx.status.get("updatedRevision")

    def revision(name: str) -> str:
        return name if name == updated else f"{name or 'none'} (old)"

    rows: list[tuple[int, tuple[str, ...]]] = []
    for pod in ctx.pods:
        cause = "" if pod.serving else blockers.blocker(pod, ctx.rule_sets, ctx.time).cause
        rows.append(
            (-1 if pod.id is None else pod.id, (pod.name, revision(pod.version.revision), _step(pod), cause))
        )
    occupied = {instance for instance, _ in rows}
    for entry in ctx.pool.entries(ctx.name).values():
        if entry.id not in occupied:
            cause = (
                "its claims to be deleted" if entry.scaling_in or entry.discarded else "a pod to be created"
            )
            rows.append((entry.id, ("", revision(entry.version.revision), "no pod", cause)))
    listed = tuple((str(instance) if instance >= 0 else "none", *rest) for instance, rest in sorted(rows))
    return [Table("Pods", _COLUMNS, listed)]


def _step(pod: Pod) -> str:
    if not pod.live:
        return "terminating" if pod.terminating else "finished"
    steps = [
        f"{steps.get(ops.TYPE) or steps.get(ops.DONE_TYPE) or operation}: {ops.latest_step(steps)}"
        for operation, steps in sorted(pod.operations.items())
    ]
    state = ", ".join(steps) or ("available" if pod.available else "not available")
    return f"{state}, being replaced" if pod.to_replace else state
