"""The progress of a job's targets, and the marks that their pods should have. Pure functions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, parse_number
from controller.collaset.operation_jobs.spec import REPLACE, RESTART, Detail, Error, JobSpec, Progress
from controller.collaset.state.id_pool import Pool
from controller.kube.times import epoch_seconds, timestamp

# Keys of `extraInfo`. Unlike new fields, they are also kept by Kuperator's CRD.
UID, SET, ID, NEW_ID = "PodUID", "CollaSet", "InstanceID", "NewInstanceID"
NEW_POD, RELEASED, IS_NEW_HALF = "NewPod", "Released", "NotAllowedToReplaceNewPod"

_LABELS = {REPLACE: names.TO_REPLACE, RESTART: names.TO_DELETE}


@dataclass(frozen=True)
class Pods:
    """The pods of the namespace's sets."""

    by_name: Mapping[str, Pod]
    #: Each pod's set, by the pod's name.
    sets: Mapping[str, str]
    #: The live pods, by set and instance ID.
    by_id: Mapping[tuple[str, str], Pod]

    @classmethod
    def of(cls, members: Sequence[tuple[str, Pod]]) -> "Pods":
        return cls(
            {pod.name: pod for _, pod in members},
            {pod.name: owner for owner, pod in members},
            {(owner, str(pod.id)): pod for owner, pod in members if pod.live},
        )

    def origin(self, detail: Detail) -> Pod | None:
        """The target's own pod, and never a later one of its name."""
        pod = self.by_name.get(detail.name)
        return pod if pod and pod.uid == detail.extra_info.get(UID) else None

    def with_id(self, detail: Detail, key: str) -> Pod | None:
        return self.by_id.get((detail.extra_info.get(SET, ""), detail.extra_info.get(key, "")))


def refusal(spec: JobSpec, *, unseen_for: float) -> Error | None:
    """Why no target of the job may start."""
    if spec.action not in _LABELS:
        return Error("UnknownAction", f"the action {spec.action!r} is neither {REPLACE} nor {RESTART}")
    if spec.action == RESTART and any(target.containers for target in spec.targets):
        return Error(
            "InvalidTarget", "Restart makes the whole pod again, so a target must name no containers"
        )
    if unseen_for > spec.active_deadline_seconds:
        # Such as a job that no operator has understood for months. Nobody expects it to run now.
        return Error("Expired", "the job is older than activeDeadlineSeconds, and has never started")
    return None


def all_details(spec: JobSpec, stored: Sequence[Detail]) -> list[Detail]:
    """One entry for each target. Kuperator's CRD lets targets be edited, so those that have started stay."""
    known = {detail.name: detail for detail in stored if detail.start_time or detail.ended}
    return [*({target.name: Detail(target.name, "Pending") for target in spec.targets} | known).values()]


def due(spec: JobSpec, details: Sequence[Detail]) -> list[str]:
    """The names of the pending targets that the partition lets start."""
    pending = [detail.name for detail in details if detail.progress == "Pending"]
    return (
        pending if spec.partition is None else pending[: max(spec.partition - len(details) + len(pending), 0)]
    )


def started(detail: Detail, pods: Pods, now: float) -> Detail:
    pod = pods.by_name.get(detail.name)
    if pod is None or not pod.live:
        return failed(detail, Error("PodNotFound", f"no CollaSet has a running pod {detail.name}"), now)
    return replace(detail, progress="Processing", start_time=timestamp(now), extra_info=_identity(pod, pods))


def _identity(pod: Pod, pods: Pods) -> dict[str, str]:
    return {UID: pod.uid, SET: pods.sets[pod.name], ID: str(pod.id)}


def failed(detail: Detail, error: Error, now: float) -> Detail:
    return replace(detail, progress="Failed", end_time=timestamp(now), error=error)


def advanced(detail: Detail, spec: JobSpec, job_uid: str, pods: Pods, now: float) -> Detail:
    """A started target, as the pods show it now."""
    detail = _noted(_taken_over(detail, pods), spec, pods)
    origin, successor = pods.origin(detail), successor_of(detail, spec, pods)
    if origin is None and successor and successor.available and not _is_provisional(successor, detail):
        return replace(detail, progress="Succeeded", end_time=timestamp(now))
    error = _setback(detail, spec, job_uid, pods)
    if error is None and now >= deadline(detail, spec):
        detail = replace(detail, extra_info={**detail.extra_info, RELEASED: "true"})
        error = Error("Timeout", f"it did not end within {spec.active_deadline_seconds} s")
    return failed(detail, error, now) if error else detail


def awaited_ids(detail: Detail, spec: JobSpec, pods: Pods) -> list[int]:
    """The IDs whose next pod could end the target. Empty while it has a pod to follow."""
    if detail.progress != "Processing" or pods.origin(detail) or successor_of(detail, spec, pods):
        return []
    ids = (parse_number(detail.extra_info.get(key)) for key in (ID, NEW_ID))
    return [each for each in ids if each is not None]


def is_any_kept(detail: Detail, ids: Sequence[int], pools: Iterable[Pool]) -> bool:
    """Whether the target's set will make a pod for any of these IDs."""
    entries = (pool.entries(detail.extra_info.get(SET, "")).get(each) for pool in pools for each in ids)
    return any(entry and not entry.scaling_in for entry in entries)


def scaled_in(detail: Detail, ids: Sequence[int], now: float) -> Detail:
    owner = detail.extra_info.get(SET)
    message = f"CollaSet {owner} has scaled in or given up instance ID {ids[0]}, so no pod follows this one"
    return failed(detail, Error("ScaledIn", message), now)


def deadline(detail: Detail, spec: JobSpec) -> float:
    return epoch_seconds(detail.start_time or "") + spec.active_deadline_seconds


def successor_of(detail: Detail, spec: JobSpec, pods: Pods) -> Pod | None:
    pod = pods.with_id(detail, NEW_ID if spec.action == REPLACE else ID)
    return pod if pod and pod.uid != detail.extra_info.get(UID) else None


def _is_provisional(pod: Pod, detail: Detail) -> bool:
    """Whether the set may still cancel the replacement, or has done so."""
    return pod.labels.get(names.PAIR_ORIGIN_NAME) == detail.name


def _taken_over(detail: Detail, pods: Pods) -> Detail:
    """Completes a target that Kuperator started, which knows pods only by name."""
    if UID in detail.extra_info:
        return detail
    found = {UID: ""}
    if new := pods.by_name.get(detail.extra_info.get(NEW_POD, "")):
        found |= {SET: pods.sets[new.name], NEW_ID: str(new.id)}
    if (pod := pods.by_name.get(detail.name)) and pod.created <= epoch_seconds(detail.start_time or ""):
        found |= _identity(pod, pods)
    return replace(detail, extra_info=detail.extra_info | found)


def _noted(detail: Detail, spec: JobSpec, pods: Pods) -> Detail:
    """Records the successor. Its ID is followed, since the set may make that pod again under another name."""
    info = {key: value for key, value in detail.extra_info.items() if key != IS_NEW_HALF}
    if spec.action == REPLACE and (origin := pods.origin(detail)):
        if names.PAIR_NEW_ID in origin.labels:
            info[NEW_ID] = origin.labels[names.PAIR_NEW_ID]
        if names.PAIR_ORIGIN_NAME in origin.labels:
            info[IS_NEW_HALF] = "true"
    if successor := successor_of(replace(detail, extra_info=info), spec, pods):
        info[NEW_POD] = successor.name
    return replace(detail, extra_info=info)


def _setback(detail: Detail, spec: JobSpec, job_uid: str, pods: Pods) -> Error | None:
    origin = pods.origin(detail)
    if origin is not None:
        if origin.live and _is_marked(origin, job_uid) and not (origin.to_delete or _is_asked(origin, spec)):
            return Error("Canceled", f"the label {_LABELS[spec.action]} was taken off the pod")
    elif spec.action == REPLACE and NEW_ID not in detail.extra_info:
        return Error("PodNotFound", "the pod went away before its replacement began")
    elif spec.action == REPLACE and (back := pods.with_id(detail, ID)):
        successor = successor_of(detail, spec, pods)
        if names.PAIR_ORIGIN_NAME not in back.labels and (successor is None or successor.to_delete):
            return Error(
                "PodNotFound", "the pod went away before its replacement served, so its ID came back"
            )
    return None


def _is_marked(pod: Pod, job_uid: str) -> bool:
    return pod.annotations.get(names.OPERATION_JOB) == job_uid


def _is_asked(pod: Pod, spec: JobSpec) -> bool:
    return pod.to_replace if spec.action == REPLACE else pod.to_delete


def metadata_patch(detail: Detail, pod: Pod, spec: JobSpec, job_uid: str, *, withdrawn: bool) -> Json:
    """The marks to put on a target's pod, or to take off it. Another's label is only followed, and never removed."""
    metadata: Json = {}
    active = not (withdrawn or detail.ended or pod.terminating)
    if active and not _is_asked(pod, spec) and IS_NEW_HALF not in detail.extra_info and not pod.to_delete:
        metadata = {"labels": {_LABELS[spec.action]: "true"}, "annotations": {names.OPERATION_JOB: job_uid}}
    elif not active and pod.live and _is_marked(pod, job_uid):
        metadata = {"labels": {_LABELS[spec.action]: None}, "annotations": {names.OPERATION_JOB: None}}
    # The finalizer keeps the pod until the job has read its successor's ID from it.
    held = active and spec.action == REPLACE
    if spec.action == REPLACE and held != (names.REPLACE_FINALIZER in pod.finalizers):
        others = [name for name in pod.finalizers if name != names.REPLACE_FINALIZER]
        metadata["finalizers"] = [*others, names.REPLACE_FINALIZER] if held else others
    return metadata


def overall(details: Collection[Detail]) -> Progress:
    states = {detail.progress for detail in details}
    if all(detail.ended for detail in details):
        return "Failed" if "Failed" in states else "Succeeded"
    return "Pending" if states == {"Pending"} else "Processing"
