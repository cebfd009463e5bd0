"""For `kubestage plan`: the pods that the API server would not let an update change."""

import re
from collections.abc import Sequence
from functools import partial

from controller.collaset.actions.pod_writes import REFUSALS
from controller.collaset.context import SetContext
from controller.collaset.decide import update_order
from controller.collaset.decide.rollout import Change, Rollout
from controller.collaset.stages.updates import pod_changes
from informers import Forbidden

_MOST_TRIED = 50
# Only the message tells a user's lack of rights, which says nothing about the operator's, from a policy's refusal.
_NO_RIGHT = re.compile(r'User ".*" cannot \w+ resource ')


def refused_pods(ctx: SetContext, rollout: Rollout, changes: Sequence[Change]) -> tuple[set[int], list[str]]:
    """Dry-runs the first changes. Returns the IDs that are refused, which is all if all those are, and why."""
    wanted = update_order.in_order(rollout, [change for change in changes if not change.blocked])
    tried = wanted[:_MOST_TRIED]
    answers = ctx.concurrently(
        partial(pod_changes.dry_run, ctx, rollout.state, change, with_gate=change is tried[0])
        for change in tried
    )
    refused = [(change, answer) for change, answer in zip(tried, answers, strict=True) if refuses(answer)]
    if len(refused) == len(tried) > 1:
        message = f"none of the {len(wanted)} pods would be updated: {refused[0][1]}"
        return {change.instance.id for change in wanted}, [message]
    messages = [f"pod {change.pod.name} is left as is: {answer}" for change, answer in refused]
    return {change.instance.id for change, _ in refused}, messages


def refuses(answer: Exception | None) -> bool:
    if isinstance(answer, Forbidden) and _NO_RIGHT.search(str(answer)):
        return False
    return isinstance(answer, REFUSALS)
