"""The annotation on a pod that was drained, could not be deleted, and was returned to service.

A dry run had passed, so only another drain tells when the deletion works. The annotation spaces those out.
"""

import msgspec

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.times import timestamp
from informers.stored_json import decode_stored

_FIRST_WAIT, _LONGEST_WAIT = 60.0, 3600.0
_LONGEST_ANSWER = 1000


class FailedDeletion(msgspec.Struct, frozen=True):
    answer: str
    #: When the pod may be drained again, in Unix seconds.
    until: float
    wait: float

    def message(self, pod: Pod) -> str:
        again = timestamp(self.until)
        return f"pod {pod.name} could not be deleted: {self.answer}; it is tried again from {again}"


def last_failure(pod: Pod) -> FailedDeletion | None:
    text = pod.annotations.get(names.FAILED_DELETION)
    return decode_stored(text, FailedDeletion, None) if text else None


def holding(pod: Pod, now: float) -> FailedDeletion | None:
    """The failure for which the pod must not be drained yet."""
    failure = last_failure(pod)
    # Anyone can write the annotation, so it may hold any time.
    return failure if failure and now < failure.until <= now + 2 * _LONGEST_WAIT else None


def annotation_after(pod: Pod, answer: str, now: float) -> dict[str, str]:
    """The annotation that records one more failure, with twice the last wait."""
    last = last_failure(pod)
    wait = min(max(2 * last.wait if last else 0.0, _FIRST_WAIT), _LONGEST_WAIT)
    failure = FailedDeletion(answer[:_LONGEST_ANSWER], now + wait, wait)
    return {names.FAILED_DELETION: msgspec.json.encode(failure).decode()}
