"""The interface between the simulated kubelet and a simulated program.

The kubelet plays the part of the container runtime; a `Workload` plays the part of the images. It sees what a
process in the container would see (arguments, environment, files, its address) and reports what a kubelet
would learn from probes and exit codes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from controller.sandbox.files import Files

Manifest = Mapping[str, Any]


@dataclass(frozen=True)
class Exit:
    code: int
    message: str = ""
    reason: str = ""
    """The termination reason, if it is neither `Error` nor `Completed`."""


@dataclass(eq=False)
class Container:
    """One run of one container: a restart makes a new `Container`.

    The reporting methods may be called from any thread, also from inside `Workload.start`. After `exit` they
    have no effect.
    """

    pod: Manifest
    """The pod as it was when this run began."""
    spec: Manifest
    """This container's entry in the pod's `containers` or `initContainers`."""
    init: bool
    pod_ip: str
    env: Mapping[str, str]
    argv: tuple[str, ...]
    """`command` and `args`, with `$(NAME)` expanded."""
    files: Files
    resolve: Callable[[str], str | None]
    """Resolves a host name as cluster DNS would for this pod. Returns None for an unknown name."""
    notify: Callable[[], None] = field(repr=False)
    started: bool = False
    ready: bool = False
    exited: Exit | None = None

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def image(self) -> str:
        return str(self.spec["image"])

    @property
    def pod_name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"]["namespace"])

    def set_started(self) -> None:
        """Report that the startup probe passes. Ignored for a container that has none."""
        self.started = True
        self.notify()

    def set_ready(self, ready: bool = True) -> None:
        """Report whether the readiness probe passes. Ignored for a container that has none."""
        self.ready = ready
        self.notify()

    def exit(self, code: int, message: str = "", reason: str = "") -> None:
        """Report that the process has ended. The kubelet applies the pod's restart policy, with back-off."""
        if self.exited is None:
            self.exited = Exit(code, message, reason)
            self.notify()


class Workload(Protocol):
    """Runs the containers of the pods that it claims.

    The kubelet calls `start`, `stop` and `kill` from several threads, but never two at once for one pod. None
    of them may wait for long: slow work belongs on a thread of the workload's own.
    """

    def claims(self, pod: Manifest) -> bool:
        """Whether this workload runs all the containers of this pod. Asked once for each pod."""

    def start(self, container: Container) -> None:
        """Begin a run. An init container must `exit(0)` before the next one starts."""

    def stop(self, container: Container) -> None:
        """Run any preStop hook, then send SIGTERM.

        `kill` follows unless `container.exit` is called within the grace period.
        """

    def kill(self, container: Container) -> None:
        """Send SIGKILL. The process must be gone on return. The kubelet records the exit code."""

    def faults(self) -> list[str]:
        """Describe the failures so far that should fail a test, such as an outage. The list only grows."""

    def close(self) -> None:
        """Release all resources at shutdown. Running containers get no `stop` or `kill`."""
