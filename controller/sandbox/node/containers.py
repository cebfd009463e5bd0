"""The lifecycle of one container: starting, stopping, crashing, backing off and restarting."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from controller.kube.times import timestamp
from controller.sandbox.node import images, resizing
from controller.sandbox.node.inputs import Missing
from controller.sandbox.workload import Container, Manifest, Workload


@dataclass(frozen=True)
class Timing:
    """The simulated kubelet's delays, in seconds. They are short, but not zero, so every state is reported."""

    create: float = 0.05
    """From a pod's arrival to the start of its first container."""
    start: float = 0.1
    """Until a plain container passes its probes."""
    stop: float = 0.1
    """Until a plain container ends after SIGTERM."""
    retry: float = 0.25
    """The back-off after a first crash, and the interval between checks for a missing Secret or ConfigMap."""
    longest_back_off: float = 8.0


class ContainerSlot:
    """One container of a pod, across its restarts.

    `keep_running` and `stop` return when to call them again, or None if no timer is needed.
    """

    def __init__(self, spec: Manifest, *, init: bool, workload: Workload, timing: Timing) -> None:
        self.name: str = spec["name"]
        self.init = init
        self.sidecar = init and spec.get("restartPolicy") == "Always"
        self.run: Container | None = None
        self.ended: dict[str, Any] | None = None
        """The `terminated` state of the latest run, or None once another has begun."""
        self.waiting: dict[str, str] | None = None
        self.runs = 0
        self.allocated: Manifest = spec.get("resources", {})
        """The resources that the node has admitted."""
        self.resources = self.allocated
        """The resources that the container has."""
        self._workload = workload
        self._timing = timing
        self._image: str = spec["image"]
        self._id = ""
        self._started_at = 0.0
        self._kill_at: float | None = None
        self._ended_before: dict[str, Any] | None = None
        self._crashes = 0
        self._restart_at = 0.0
        self._failed_pull: tuple[str, float] | None = None

    @property
    def started(self) -> bool:
        return self.run is not None and (
            self.run.started or self.run.ready or "startupProbe" not in self.run.spec
        )

    @property
    def ready(self) -> bool:
        if self.init and not self.sidecar:
            return self.succeeded
        run = self.run
        return run is not None and self.started and (run.ready or "readinessProbe" not in run.spec)

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and self.ended["exitCode"] == 0

    def finished(self, policy: str) -> bool:
        """Whether it has ended and will not run again."""
        if self.ended is None or self.sidecar:
            return False
        return policy == "Never" or (self.succeeded and (self.init or policy == "OnFailure"))

    def reap(self, now: float) -> None:
        """Record the current run's exit, if it has exited, and set the back-off after a crash."""
        if self.run is None or self.run.exited is None:
            return
        code, message = self.run.exited.code, self.run.exited.message
        self.ended = {
            "containerID": self._id,
            "exitCode": code,
            "reason": self.run.exited.reason or ("Error" if code else "Completed"),
            "startedAt": timestamp(self._started_at),
            "finishedAt": timestamp(now),
        } | ({"message": message} if message else {})
        asked_to_stop = self._kill_at is not None
        if asked_to_stop or now - self._started_at > 2 * self._timing.longest_back_off:
            self._crashes = 0
        if not asked_to_stop:
            self._crashes += 1
            back_off = self._timing.retry * 2 ** min(self._crashes - 1, 20)
            self._restart_at = now + min(back_off, self._timing.longest_back_off)
        self.run, self._kill_at = None, None

    def keep_running(
        self, spec: Manifest, now: float, *, grace: float, create: Callable[[], Container]
    ) -> float | None:
        if self.run is None or not resizing.needs_restart(spec, self.resources, self.allocated):
            self.resources = self.allocated
        if self.run is not None:
            # Once signalled, a container ends even if its image is changed back.
            outdated = self.run.image != spec["image"] or self._kill_at is not None
            return self.stop(now, grace) if outdated or self.resources != self.allocated else None
        if self._crashes and spec["image"] == self._image and now < self._restart_at:
            self.waiting = self._crash_loop() if self._crashes > 1 else None
            return self._restart_at
        if not images.valid(spec["image"]) or not images.pullable(spec["image"]):
            return self._fail_to_pull(spec, now)
        try:
            container = create()
        except Missing as missing:
            self.waiting = {"reason": "CreateContainerConfigError", "message": str(missing)}
            return now + self._timing.retry
        self._begin(container, now)
        return None

    def stop(self, now: float, grace: float) -> float | None:
        if self.run is None:
            return None
        if self._kill_at is None:
            self._kill_at = now + grace
            self._workload.stop(self.run)
        self._kill_at = min(self._kill_at, now + grace)
        if now < self._kill_at:
            return self._kill_at
        self.kill()
        return now

    def kill(self, code: int = 137) -> None:
        if self.run is not None and self.run.exited is None:
            self._workload.kill(self.run)
            self.run.exit(code)

    def status(self, spec: Manifest, *, not_begun: str, ready: bool) -> dict[str, Any]:
        last = self._ended_before
        state: dict[str, Any]
        if self.run is not None:
            state = {"running": {"startedAt": timestamp(self._started_at)}}
        elif self.ended is not None and self.waiting is None:
            state = {"terminated": self.ended}
        else:
            state, last = {"waiting": self.waiting or {"reason": not_begun}}, self.ended
        identity = {"image": spec["image"], "imageID": ""}
        if self.runs:
            identity = {
                "image": images.reported_name(self._image),
                "imageID": images.image_id(self._image),
                "containerID": self._id,
            }
        return identity | {
            "name": self.name,
            "ready": ready,
            "started": self.started,
            "restartCount": max(0, self.runs - 1),
            "state": state,
            "lastState": {"terminated": last} if last else {},
        }

    def _begin(self, container: Container, now: float) -> None:
        if container.image != self._image:
            self._crashes = 0
        self.run, self._image, self._started_at = container, container.image, now
        self._id = f"containerd://{secrets.token_hex(32)}"
        self._ended_before, self.ended, self.waiting, self._failed_pull = self.ended, None, None, None
        self.runs += 1
        self._workload.start(container)

    def _fail_to_pull(self, spec: Manifest, now: float) -> float | None:
        image = spec["image"]
        if self._failed_pull is None or self._failed_pull[0] != image:
            self._failed_pull = (image, now + self._timing.retry)
        backing_off = now >= self._failed_pull[1]
        if not images.valid(image):
            reason, message = "InvalidImageName", f'Failed to apply default image tag "{image}"'
        elif spec.get("imagePullPolicy") == "Never":
            reason = "ErrImageNeverPull"
            message = f'Container image "{image}" is not present with pull policy of Never'
        elif backing_off:
            reason, message = "ImagePullBackOff", f'Back-off pulling image "{image}"'
        else:
            reason, message = "ErrImagePull", f'failed to pull and unpack image "{image}": not found'
        self.waiting = {"reason": reason, "message": message}
        if reason == "ErrImageNeverPull" and backing_off and self.runs:
            # A real kubelet then reports a crash loop for the container that it killed for the update.
            self.waiting = self._crash_loop()
        return None if backing_off else self._failed_pull[1]

    def _crash_loop(self) -> dict[str, str]:
        return {"reason": "CrashLoopBackOff", "message": f"back-off restarting failed container={self.name}"}
