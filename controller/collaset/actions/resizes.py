"""Resizes pods, and finds out beforehand whether the cluster allows it."""

from collections import defaultdict
from collections.abc import Callable

from controller.collaset.actions.pod_writes import REFUSALS, not_changed, patch_pod
from controller.collaset.api.pods import Version
from controller.collaset.api.sizes import Amounts, Intent, Sizes
from controller.collaset.context import SetContext
from controller.collaset.decide.pod import resizing
from controller.collaset.decide.rollout import Change, Rollout
from informers import ApiError, Object
from informers.errors import NotServed

_OLD_KUBELET = "the pod's kubelet does not support it"
# One refusal may be for that pod alone, and must not get the others recreated.
_MOST_REFUSALS = 3


def send(ctx: SetContext, obj: Object, amounts: Amounts, *, dry_run: bool = False) -> None:
    """Raises the API server's refusal, or `ChangedByAdmission`."""
    patch = resizing.patch_for(obj.to_dict()["spec"], amounts)
    if dry_run:
        after = ctx.check_patch(obj, patch, subresource="resize")
    else:
        intent = Intent(tuple(amounts), ctx.time)
        after = ctx.patch(
            patch_pod(ctx, obj, {"metadata": {"annotations": intent.annotation()}}),
            patch,
            subresource="resize",
        )
    if unmet := resizing.unmet(amounts, after.derive(Sizes).asked):
        raise not_changed(
            f"pod {obj.name}", [f"{part}.{kind} of container {name}" for name, part, kind in unmet]
        )


def obstacles(
    ctx: SetContext, rollout: Rollout, *, counts: Callable[[ApiError], bool] = bool
) -> dict[str, str]:
    """Why each pod that could be resized cannot be, or "", by UID.

    For each pair of versions, pods are dry-run until one passes or a few are refused. The others get that last answer.
    A refusal that `counts` rejects is passed over.
    """

    def answer(change: Change) -> str:
        assert change.resize is not None
        try:
            send(ctx, ctx.object_of(change.pod), change.resize.amounts, dry_run=True)
        except NotServed:
            return "the API server has no pods/resize, which came with Kubernetes 1.33"
        except REFUSALS as error:
            return str(error) if counts(error) else ""
        return ""

    answers: dict[tuple[Version, Version], list[str]] = defaultdict(list)
    found = {}
    unasked = (change for change in rollout.changes.values() if change.resize and change.uncompared)
    for change in sorted(unasked, key=lambda change: change.pod.on_old_kubelet):
        given = answers[change.pod.version, change.target]
        if all(given) and len(given) < _MOST_REFUSALS:
            given.append(answer(change))
        found[change.pod.uid] = given[-1] or (_OLD_KUBELET if change.pod.on_old_kubelet else "")
    return found
