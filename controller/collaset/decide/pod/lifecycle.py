"""The PodOpsLifecycle handshake, as a function of one pod.

    operating ▸ pre-check ▸ preparing ▸ operate ▸ (the operator acts) ▸ post-check ▸ completing ▸ available

Kuperator moves these labels in a webhook. Here whoever writes the pod moves them as far as they can go,
guarded by the pod's resourceVersion. `preparing` and `completing` are always stored before they are
passed, since traffic controllers act on them.
"""

from collections.abc import Mapping, Sequence

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.api.rule_spec import RuleSet
from controller.collaset.decide.pod import in_place, transition_rules
from controller.kube.jsondiff import merge_patch
from informers import Object
from informers.stored_json import decode_stored

#: How long a drain waits for the kubelet to turn Ready false. A node that is down never will.
UNREADY_WAIT = 10.0


class _AvailableConditions(msgspec.Struct, rename="camel"):
    expected_finalizers: dict[str, str] | None = None


def expected_finalizers(pod: Pod) -> dict[str, str] | None:
    """The finalizers that traffic controllers will add, by who adds them. None if that is unreadable."""
    text = pod.annotations.get(names.AVAILABLE_CONDITIONS)
    if not text:
        return {}
    conditions = decode_stored(text, _AvailableConditions, None)
    return None if conditions is None else conditions.expected_finalizers or {}


def missing_finalizers(pod: Pod) -> dict[str, str]:
    expected = expected_finalizers(pod) or {}
    return {source: name for source, name in expected.items() if name not in pod.finalizers}


def wanted_gate(pod: Pod) -> bool | None:
    """The value that the readiness gate's condition should get, or None to leave it."""
    if not pod.gated:
        return None
    operations = pod.operations.values()
    if any(ops.PREPARING in steps or ops.OPERATE in steps for steps in operations):
        wanted = False
    elif any(ops.COMPLETING in steps for steps in operations):
        wanted = True
    elif any(map(ops.is_present, operations)) or names.STAY_OFFLINE in pod.labels:
        return None
    elif not pod.node and pod.status.phase == "Pending":
        # It cannot serve yet, and a write now would only race the scheduler's.
        return None
    else:
        wanted = True
    return None if wanted == pod.gate else wanted


def needs_attention(obj: Object) -> bool:
    """Whether the handshake has anything to do on this pod. For nearly all pods it has not."""
    pod = obj.derive(Pod)
    if pod.terminating:
        return False
    if pod.to_delete or ops.DELETE_ID in pod.operations or wanted_gate(pod) is not None:
        return True
    if any(ops.PREPARING in steps or ops.lacks_type(steps) for steps in pod.operations.values()):
        return True
    if not pod.annotations.keys().isdisjoint(
        (names.AVAILABLE_CONDITIONS, names.GRANTED_BY, names.APPROVED_BY)
    ):
        return True
    if (
        names.UPDATE_TO in pod.annotations
        and pod.drained_at(ops.SET_ID) is not None
        and not in_place.awaited(pod)
    ):
        return True
    return bool(Handshake(pod, (), 0.0).advance().patch())


class Handshake:
    """Edits a copy of a pod's lifecycle labels. `patch` returns the changes."""

    def __init__(self, pod: Pod, rule_sets: Sequence[RuleSet], now: float) -> None:
        self._pod = pod
        self._rule_sets = rule_sets
        self._now = now
        self._stamp = ops.stamp(now)
        self._labels = dict(pod.labels)
        self._operations = {name: dict(steps) for name, steps in pod.operations.items()}
        self._annotations: dict[str, str | None] = {}

    def begin(self, operation: str, kind: str, *, deletes: bool) -> "Handshake":
        """Starts an operation afresh, or changes the kind of a running one and keeps its progress."""
        steps = self._operations.get(operation, {})
        if ops.OPERATING in steps and ops.UNDO_TYPE not in steps:
            previous = steps.get(ops.TYPE)
            self._set(operation, ops.TYPE, kind)
            self._withdraw_permission(previous)
        else:
            self.undo(operation)
            self._set(operation, ops.OPERATING)
            self._set(operation, ops.TYPE, kind)
        if deletes:
            self._labels.setdefault(names.PREPARING_TO_DELETE, self._stamp)
        elif len(self._operations) == 1:
            self._labels.pop(names.PREPARING_TO_DELETE, None)
        return self

    def finish(self, operation: str) -> "Handshake":
        self._drop(operation, ops.OPERATING)
        return self

    def undo(self, operation: str) -> "Handshake":
        steps = self._operations.get(operation)
        if steps is not None:
            kind = steps.get(ops.TYPE)
            self._drop(operation, *steps)
            self._withdraw_permission(kind)
            if not self._any(ops.OPERATING):
                self._labels.pop(names.PREPARING_TO_DELETE, None)
        return self

    def advance(self) -> "Handshake":
        for operation, steps in list(self._operations.items()):
            # A type label with no `operating` label means an abandoned operation.
            if ops.UNDO_TYPE in steps or (ops.TYPE in steps and not ops.is_present(steps)):
                self.undo(operation)
        for operation, steps in self._operations.items():
            if ops.OPERATING in steps and ops.TYPE in steps:
                self._drain(operation, steps)
        if self._operations and not self._any(ops.OPERATING):
            self._restore()
        if names.GRANTED_BY in self._pod.annotations and not self._any(ops.PRE_CHECK):
            self._annotations[names.GRANTED_BY] = None
        if names.APPROVED_BY in self._pod.annotations and not (
            self._any(ops.PRE_CHECK) or self._any(ops.POST_CHECK)
        ):
            self._annotations[names.APPROVED_BY] = None
        own = self._operations.get(ops.SET_ID, {})
        is_updating = ops.OPERATING in own and own.get(ops.TYPE) == ops.UPDATE
        if names.UPDATE_TO in self._pod.annotations and not is_updating:
            self._annotations[names.UPDATE_TO] = None
        self._mark_availability()
        return self

    def patch(
        self,
        labels: Mapping[str, str | None] | None = None,
        annotations: Mapping[str, str | None] | None = None,
    ) -> Json:
        """A merge patch of the edits and any further changes; empty if there are none."""
        pod = self._pod
        metadata = {
            "labels": merge_patch(pod.labels, self._labels) | _effective(pod.labels, labels),
            "annotations": self._annotations | _effective(pod.annotations, annotations),
        }
        metadata = {field: edits for field, edits in metadata.items() if edits}
        return {"metadata": metadata} if metadata else {}

    def _drain(self, operation: str, steps: ops.Steps) -> None:
        self._drop(operation, *ops.STEPS_AFTER_OPERATE)
        if ops.PRE_CHECKED not in steps and ops.OPERATE not in steps:
            if transition_rules.holds(self._pod, "PreCheck", self._rule_sets):
                self._ensure(operation, ops.PRE_CHECK)
                return
            self._set(operation, ops.PRE_CHECKED)
        self._drop(operation, ops.PRE_CHECK)
        self._labels.setdefault(ops.label(ops.PERMISSION, steps[ops.TYPE]), self._stamp)
        if ops.OPERATE in steps:
            return
        self._ensure(operation, ops.PREPARING)
        if self._stored(operation, ops.PREPARING) and self._drained(ops.time_of(steps[ops.PREPARING])):
            self._drop(operation, ops.PREPARING)
            self._set(operation, ops.OPERATE)

    def _drained(self, since: float) -> bool:
        pod = self._pod
        if pod.traffic_finalizers:
            return False
        # Services follow Ready, which turns false only after the kubelet has seen the closed gate.
        return not pod.gated or (pod.gate is False and (not pod.ready or self._now >= since + UNREADY_WAIT))

    def _restore(self) -> None:
        present = {name: steps for name, steps in self._operations.items() if ops.is_present(steps)}
        for operation, steps in present.items():
            if ops.OPERATE in steps:
                kind = steps.get(ops.TYPE, "")
                self._set(operation, ops.OPERATED)
                self._set(operation, ops.DONE_TYPE, kind)
                self._drop(operation, ops.PRE_CHECK, ops.PRE_CHECKED, ops.PREPARING, ops.OPERATE, ops.TYPE)
                self._withdraw_permission(kind)
                self._labels.pop(names.PREPARING_TO_DELETE, None)
            if ops.COMPLETING in steps:
                continue
            if ops.POST_CHECKED not in steps and transition_rules.holds(
                self._pod, "PostCheck", self._rule_sets
            ):
                self._ensure(operation, ops.POST_CHECK)
            else:
                self._ensure(operation, ops.POST_CHECKED)
                self._set(operation, ops.COMPLETING)
                self._drop(operation, ops.POST_CHECK)
        if all(self._stored(operation, ops.COMPLETING) for operation in present) and self._registered():
            for operation, steps in present.items():
                self._drop(operation, *steps)

    def _registered(self) -> bool:
        return (self._pod.gate is True or not self._pod.gated) and not missing_finalizers(self._pod)

    def _mark_availability(self) -> None:
        if not self._pod.ready or self._any(ops.PREPARING) or self._any(ops.OPERATE):
            self._labels.pop(names.SERVICE_AVAILABLE, None)
            return
        idle = not any(map(ops.is_present, self._operations.values()))
        if idle and names.STAY_OFFLINE not in self._labels and self._registered():
            self._labels.setdefault(names.SERVICE_AVAILABLE, self._stamp)
            self._labels.pop(names.CREATING, None)
            self._labels.pop(names.COMPLETING, None)

    def _withdraw_permission(self, kind: str | None) -> None:
        if kind and all(steps.get(ops.TYPE) != kind for steps in self._operations.values()):
            self._labels.pop(ops.label(ops.PERMISSION, kind), None)

    def _any(self, step: str) -> bool:
        return any(step in steps for steps in self._operations.values())

    def _stored(self, operation: str, step: str) -> bool:
        return step in self._pod.operations.get(operation, ())

    def _set(self, operation: str, step: str, value: str | None = None) -> None:
        value = self._stamp if value is None else value
        self._operations.setdefault(operation, {})[step] = value
        self._labels[ops.label(step, operation)] = value

    def _ensure(self, operation: str, step: str) -> None:
        if step not in self._operations[operation]:
            self._set(operation, step)

    def _drop(self, operation: str, *dropped: str) -> None:
        steps = self._operations.get(operation, {})
        for step in dropped:
            if steps.pop(step, None) is not None:
                del self._labels[ops.label(step, operation)]
        if not steps:
            self._operations.pop(operation, None)


def _effective(present: Mapping[str, str], edits: Mapping[str, str | None] | None) -> dict[str, str | None]:
    return {key: value for key, value in (edits or {}).items() if present.get(key) != value}
