"""A typed view of a pod's status."""

from datetime import datetime

from msgspec import field

from informers import View

_STARTING = ("", "ContainerCreating", "PodInitializing")
_CRASH_LOOP = "CrashLoopBackOff"
_LASTING = (_CRASH_LOOP, "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


class PodCondition(View, frozen=True, gc=False):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int = 0


class Waiting(View, frozen=True, gc=False):
    reason: str = ""
    message: str = ""

    @property
    def is_crash_loop(self) -> bool:
        return self.reason == _CRASH_LOOP

    def quotes(self, image: str) -> bool:
        """Whether a failed pull is that of this image. The kubelet names it nowhere but in the message."""
        return f'"{image}"' in self.message.replace("'", '"')


class Running(View, frozen=True, gc=False):
    started_at: datetime | None = None


class Terminated(View, frozen=True, gc=False):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(View, frozen=True, gc=False):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class Reported(View, frozen=True, gc=False):
    """Stands for a field of which only the presence matters."""


class ContainerStatus(View, frozen=True, gc=False):
    name: str
    image_id: str = field(default="", name="imageID")
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    started: bool | None = None
    ready: bool = False
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    resources: Reported | None = None

    @property
    def stuck(self) -> Waiting | None:
        """Why the container waits, unless that is a normal step of starting."""
        waiting = self.state.waiting
        return waiting if waiting and waiting.reason not in _STARTING else None

    def lasting_failure(self, *, was_stalled: bool) -> Waiting | None:
        """Why the container waits, if it crashes again and again or its image cannot be had.

        A single failed pull may be a passing error. It counts only with `was_stalled`, since retries show it too.
        """
        waiting = self.state.waiting
        if waiting and (waiting.reason in _LASTING or (was_stalled and waiting.reason == "ErrImagePull")):
            return waiting
        return None


class PodStatus(View, frozen=True, gc=False):
    phase: str = "Pending"
    # Why the kubelet rejected or evicted the pod.
    reason: str = ""
    message: str = ""
    pod_ip: str = field(default="", name="podIP")
    conditions: tuple[PodCondition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    @property
    def all_containers(self) -> tuple[ContainerStatus, ...]:
        return self.init_container_statuses + self.container_statuses

    def condition(self, type: str) -> PodCondition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)

    def holds(self, type: str) -> bool | None:
        """Whether the condition is true. None if the pod does not have it."""
        found = self.condition(type)
        return None if found is None else found.status == "True"
