"""What a Job and its pod say about how the work is going."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from controller.kube.pod_status import ContainerStatus, PodCondition, PodStatus
from controller.kube.pods import PodAddress
from controller.kube.resources import PODS
from controller.ndb.api.backup_spec import Cause
from controller.ndb.backup.jobs.contract import Report
from controller.ndb.state import exits
from controller.runtime import SyncContext
from informers import BadRequest, Forbidden, Invalid, Object, View
from informers.stored_json import decode_stored

T = TypeVar("T")

#: The reason for a pod that ended without a report of its own.
POD_FAILED = "PodFailed"
# A Job makes its pod within a second or two, unless it cannot.
_CREATION_SECONDS = 15


class _JobStatus(View, frozen=True):
    conditions: tuple[PodCondition, ...] = ()


class _Job(View, frozen=True):
    status: _JobStatus = _JobStatus()


class _Pod(View, frozen=True):
    status: PodStatus = PodStatus()


@dataclass(frozen=True)
class JobState(Generic[T]):
    pod: Object | None = None
    succeeded: bool = False
    #: The last result that a container has reported. It is None if the pod is gone.
    result: T | None = None
    failure: Cause | None = None
    #: Why the pod's main containers do not run yet. Empty once they do.
    waiting: str = ""
    #: Set while they run.
    address: PodAddress | None = None

    @property
    def has_volumes(self) -> bool:
        """Whether the kubelet has mounted the pod's volumes, which it does before the pod gets an address."""
        return self.pod is not None and bool(self.pod.view(_Pod).status.pod_ip)

    @property
    def ended(self) -> bool:
        return self.succeeded or self.failure is not None


def job_state(job: Object, pods: Iterable[Object], result: type[T]) -> JobState[T]:
    """Reads a Job that tries once. It goes by the containers, whose end the Job shows a second or two later."""
    conditions = {c.type: c for c in job.view(_Job).status.conditions if c.status == "True"}
    ending = conditions.get("Failed") or conditions.get("FailureTarget")
    pod = next((pod for pod in pods if pod.controller and pod.controller.uid == job.uid), None)
    state: JobState[T] = JobState(waiting=f"Job {job.name} has no pod; its events tell why")
    if pod is not None:
        state = _pod_state(pod, result)
    if ending and ending.reason == "DeadlineExceeded" and not state.succeeded:
        return JobState(pod, failure=Cause("DeadlineExceeded", f"Job {job.name} ran out of time"))
    if state.ended:
        return state
    if ending:
        return JobState(pod, failure=Cause(POD_FAILED, f"the pod of Job {job.name} was removed"))
    return JobState(pod, succeeded=True) if "Complete" in conditions else state


def follow(ctx: SyncContext, job: Object, pods: Iterable[Object], result: type[T]) -> JobState[T]:
    """As `job_state`, but it also finds out why a Job has no pod."""
    state = job_state(job, pods, result)
    if state.pod or state.ended:
        return state
    ctx.wake_after(_CREATION_SECONDS)
    if (ctx.now() - (job.created or ctx.now())).total_seconds() < _CREATION_SECONDS:
        return state
    # A Job gives the cause only in events. A dry run hits the same quota or admission rule.
    pod = job.to_dict()["spec"]["template"]
    try:
        ctx.check(PODS, {"metadata": pod["metadata"] | {"name": job.name}, "spec": pod["spec"]})
    except (BadRequest, Forbidden, Invalid) as error:
        return JobState(waiting=f"the pod of Job {job.name} cannot be created: {error}")
    return state


def _pod_state(pod: Object, result: type[T]) -> JobState[T]:
    status, found = pod.view(_Pod).status, None
    main = status.container_statuses
    succeeded = bool(main) and all(
        each.state.terminated and not each.state.terminated.exit_code for each in main
    )
    for container in status.all_containers:
        if ended := container.state.terminated:
            report = decode_stored(ended.message, Report[result], None)  # type: ignore[valid-type]
            # A sidecar that admission has added is killed once the others are done.
            if ended.exit_code and not succeeded:
                return JobState(pod, failure=(report and report.failure) or _crash(pod, status, container))
            found = report.result if report and report.result is not None else found
    if succeeded:
        return JobState(pod, succeeded=True, result=found)
    if status.phase == "Failed":
        return JobState(pod, failure=Cause(POD_FAILED, f"{pod.name}: {exits.cause(status.message)}"))
    if status.pod_ip and any(container.state.running for container in main):
        return JobState(pod, result=found, address=PodAddress(pod.namespace, pod.name, status.pod_ip))
    return JobState(pod, result=found, waiting=f"{pod.name} {_delay(status)}")


def _crash(pod: Object, status: PodStatus, container: ContainerStatus) -> Cause:
    ended = container.state.terminated
    assert ended is not None
    why = exits.cause(ended.message or status.message) or ended.reason
    return Cause(POD_FAILED, f"{container.name} in {pod.name} exited with code {ended.exit_code}: {why}")


def _delay(status: PodStatus) -> str:
    scheduling = status.condition("PodScheduled")
    if scheduling and scheduling.status == "False":
        return f"cannot be scheduled: {exits.cause(scheduling.message)}"
    for container in status.all_containers:
        if stuck := container.stuck:
            return f"cannot start: {stuck.reason}: {exits.cause(stuck.message)}".rstrip(": ")
        if container.state.running:
            return f"runs {container.name}"
    return "is starting"
