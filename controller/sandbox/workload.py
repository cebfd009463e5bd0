"""How a simulated program attaches to the simulated kubelet.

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
    """What the runtime calls it, if not `Error` or `Completed`."""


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
    restart_count: int
    env: Mapping[str, str]
    argv: tuple[str, ...]
    """`command` and `args`, with `$(NAME)` expanded."""
    files: Files
    resolve: Callable[[str], str | None]
    """The address that cluster DNS gives this pod for a host name now, if any."""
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
        """The startup probe passes. Ignored for a container that has none."""
        self.started = True
        self.notify()

    def set_ready(self, ready: bool = True) -> None:
        """The readiness probe passes or fails. Ignored for a container that has none."""
        self.ready = ready
        self.notify()

    def exit(self, code: int, message: str = "", reason: str = "") -> None:
        """The process has ended. The kubelet restarts it as the pod's policy says, with back-off."""
        if self.exited is None:
            self.exited = Exit(code, message, reason)
            self.notify()


class Workload(Protocol):
    """Runs the containers of the pods that it claims.

    The kubelet calls `start`, `stop` and `kill` from several threads, but never two at once for one pod. None
    of them may wait for long: slow work belongs on a thread of the workload's own.
    """

    def claims(self, pod: Manifest) -> bool:
        """Whether every container of this pod is this workload's to run. Asked once for each pod."""

    def start(self, container: Container) -> None:
        """Begin a run. An init container must `exit(0)` before the next one starts."""

    def stop(self, container: Container) -> None:
        """Any preStop hook, then SIGTERM. Call `container.exit` in the end, or `kill` follows the grace period."""

    def kill(self, container: Container) -> None:
        """SIGKILL: the process is gone when this returns. The kubelet records the exit code."""

    def faults(self) -> list[str]:
        """What has gone wrong so far that must never happen, such as a cluster going down. Only grows."""

    def close(self) -> None:
        """The sandbox is shutting down: release everything. Running containers get no `stop` or `kill`."""
