"""What a set remembers of updates that failed, so that it does not take pod after pod out of service for them.

It is kept in memory. After a restart of the operator, a failure that no dry run shows costs one more attempt.
"""

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod, Version
from controller.collaset.decide.pod import rewrites
from controller.collaset.decide.rollout import Change, Rollout
from controller.kube.times import timestamp

_FIRST_WAIT, _LONGEST_WAIT = 60.0, 3600.0
# A set can have thousands of refused pods. Only this many keep the server's answer.
_MOST_ANSWERS = 3


class Refusal(msgspec.Struct):
    """The API server refused to change one pod, or left it as it was. A dry run tells when that ends."""

    uid: str
    target: Version
    answer: str
    tried: float


class Failure(msgspec.Struct):
    """An update passed its dry run and then failed, so only a real attempt tells when it works."""

    target: Version
    cause: str = ""
    #: The ID that gets the next attempt, while the others wait. None once that has succeeded.
    first: int | None = None
    until: float = 0.0
    wait: float = 0.0


class Setbacks(msgspec.Struct, omit_defaults=True):
    refusals: list[Refusal] = []
    failures: list[Failure] = []
    #: By UID, the versions of the pods whose drain has begun, and that are still to be changed.
    draining: dict[str, Version] = {}
    #: The UIDs of the pods whose old image has been counted as a failure.
    undone: set[str] = set()

    def end_drains(self, uids: set[str]) -> None:
        self.draining = {uid: version for uid, version in self.draining.items() if uid not in uids}

    def refuse(self, change: Change, answer: str, now: float) -> None:
        for position, refusal in enumerate(self.refusals):
            if refusal.uid == change.pod.uid:
                refusal.answer, refusal.tried = answer * (position < _MOST_ANSWERS), now
                return
        answer *= len(self.refusals) < _MOST_ANSWERS
        self.refusals.append(Refusal(change.pod.uid, change.target, answer, now))

    def accept(self, changes: list[Change]) -> None:
        """Notes dry runs that passed. If one had been refused, the other refusals have probably ended too."""
        passed = {change.pod.uid for change in changes}
        if any(refusal.uid in passed for refusal in self.refusals):
            self.refusals = []

    def fail(self, instance_id: int, target: Version, cause: str, now: float) -> None:
        failure = next((failure for failure in self.failures if failure.target == target), None)
        if failure is None:
            self.failures.append(failure := Failure(target))
        if now >= failure.until:
            failure.wait = min(max(2 * failure.wait, _FIRST_WAIT), _LONGEST_WAIT)
            failure.cause, failure.first, failure.until = cause, instance_id, now + failure.wait

    def review(self, rollout: Rollout) -> None:
        """Forgets what no longer applies, and notes the writes that others have undone since the last sync."""
        if not (rollout.changes or rollout.undone or self != Setbacks()):
            return
        state = rollout.state
        changes = {change.pod.uid: change for change in rollout.changes.values()}
        self.refusals = [
            refusal
            for refusal in self.refusals
            if refusal.uid in changes and changes[refusal.uid].target == refusal.target
        ]
        # A pod with another version has been updated by its own key.
        begun = [changes[uid] for uid in sorted(self.draining.keys() & changes.keys())]
        begun = [change for change in begun if change.pod.version == self.draining[change.pod.uid]]
        for change in begun:
            if not change.pod.undergoing:
                cause = f"the labels that drain pod {change.pod.name} were removed"
                self.fail(change.instance.id, change.target, cause, state.now)
        self.draining = {
            change.pod.uid: change.pod.version for change in begun if change.pod.undergoing == ops.UPDATE
        }
        self._note_undone(rollout)
        targets = {rollout.target(instance) for instance in rollout.staying} if self.failures else ()
        self.failures = [failure for failure in self.failures if failure.target in targets]
        for failure in self.failures:
            if failure.first is not None and _is_updated(rollout, failure.first):
                failure.first, failure.until = None, 0.0
        # A failure that has ended is kept until the rollout has, so that the next wait is longer.
        if not changes:
            self.failures = [
                failure
                for failure in self.failures
                if failure.first is not None or failure.target.revision != state.history.current
            ]

    def _note_undone(self, rollout: Rollout) -> None:
        lost = [(change.instance.id, change.pod) for change in rollout.changes.values() if change.again]
        lost += [(origin.id, pod) for origin, pod in rollout.undone_replacements]
        for instance_id, pod in lost:
            if pod.uid not in self.undone:
                self.fail(
                    instance_id, pod.version, why_undone(pod, rollout.undone[pod.uid]), rollout.state.now
                )
        self.undone = {pod.uid for _, pod in lost}

    def held(self, rollout: Rollout) -> set[int]:
        """The IDs whose update must wait."""
        # The pod that was tried longest ago gets another dry run.
        refused = {refusal.uid for refusal in sorted(self.refusals, key=lambda refusal: refusal.tried)[1:]}
        failures = {failure.target: failure for failure in self.failures if failure.first is not None}
        return {
            instance_id
            for instance_id, change in (rollout.changes.items() if refused or failures else ())
            if change.pod.uid in refused
            or (
                (failure := failures.get(change.target))
                and (rollout.state.now < failure.until or instance_id != failure.first)
            )
        }

    def next_attempt(self, now: float) -> float | None:
        """Seconds until a failed update is tried again."""
        return min((failure.until - now for failure in self.failures if failure.until > now), default=None)

    @property
    def messages(self) -> list[str]:
        failed = [
            f"{failure.cause}; the update is tried again on one pod, from {timestamp(failure.until)}"
            for failure in self.failures
            if failure.first is not None
        ]
        refused = [refusal.answer for refusal in self.refusals if refusal.answer]
        if self.refusals and not refused:
            refused = ["the API server refused to change some pods"]
        return failed + refused


def why_undone(pod: Pod, lacking: rewrites.Images) -> str:
    name = min(lacking)
    has = rewrites.value_in(pod, rewrites.Kept("images", name))
    return f"pod {pod.name} has the earlier image {has} in place of {lacking[name]}: something sets it back"


def _is_updated(rollout: Rollout, instance_id: int) -> bool:
    instance = rollout.state.instances.get(instance_id)
    if instance is None or instance not in rollout.staying:
        return True
    pod = instance.pod
    if pod is None or pod.to_replace or instance_id in rollout.changes:
        return False
    return rollout.state.is_stable(pod)
