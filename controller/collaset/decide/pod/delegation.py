"""A set delegates a plain update in place to the pod's own key, so that it only has to decide who is next.

The annotation that does so goes into the patch that begins the drain. The set takes the update over again when
that annotation is removed or runs out of time, and so it alone has to judge refusals and changes of plan.
"""

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from informers.stored_json import decode_stored

# Counted from when the new image is due. It ends the set's wait if the pod's key cannot even hand the update back.
_LONGEST_SECONDS = 30.0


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
