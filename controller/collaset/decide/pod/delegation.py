"""A set delegates a plain update in place to the pod's own key, so that it only has to decide who is next.

The annotation that does so goes into the patch that begins the drain. The set takes the update over again when
that annotation is removed or runs out of time, and so it alone has to judge refusals and changes of plan.
"""

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.decide.pod import transition_rules
from informers import MalformedObject, Object
from informers.stored_json import decode_stored

# Counted from when the new image is due. It ends the set's wait if the pod's key cannot even hand the update back.
_LONGEST_SECONDS = 30.0
# The steps of a pod come in bursts: its kubelet reports a change, and its own key answers with a write or two.
_BURST_SECONDS = 2.0


class Delegation(msgspec.Struct, frozen=True):
    revision: str
    #: The set's, when it decided. A newer spec may want something else.
    generation: int

    def annotation(self) -> dict[str, str]:
        return {names.UPDATE_TO: msgspec.json.encode(self).decode()}


def of(pod: Pod) -> Delegation | None:
    return decode_stored(pod.annotations.get(names.UPDATE_TO), Delegation, None)


def time_left(pod: Pod, delay: float, now: float) -> float:
    """Seconds for which the pod's own key is still in charge of a drained pod; 0 if it is not."""
    drained = pod.drained_at(ops.SET_ID)
    if drained is None or pod.undergoing != ops.UPDATE or of(pod) is None:
        return 0.0
    return max(drained + delay + _LONGEST_SECONDS - now, 0.0)


def step_delay(old: Object, new: Object) -> float:
    """Seconds that a pod's update may wait for a sync of its set or decoration. 0 unless they only count it."""
    try:
        before, after = old.derive(Pod), new.derive(Pod)
    except MalformedObject:
        return 0.0  # the sync reports that
    is_same_member = (old.owners, before.id) == (new.owners, after.id)
    return (
        _BURST_SECONDS if is_same_member and _needs_no_decision(before) and _needs_no_decision(after) else 0.0
    )


def _needs_no_decision(pod: Pod) -> bool:
    """Whether the pod is out of service, and its own key and its kubelet are to bring it back."""
    if (
        not pod.live
        or pod.available
        or pod.trouble
        or any(label in pod.labels for label in names.REMOVAL_LABELS)
    ):
        return False
    return transition_rules.stage_of(pod) is None and (not pod.undergoing or of(pod) is not None)
