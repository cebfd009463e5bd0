"""Simulated images. Nothing is pulled: words in an image's name decide how it behaves."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable

from controller.sandbox.workload import Container, Manifest

_NAME = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", re.ASCII
)


def valid(image: str) -> bool:
    return _NAME.fullmatch(image) is not None


def pullable(image: str) -> bool:
    return "unpullable" not in image


def reported_name(image: str) -> str:
    """The fully qualified name for a container's status. An `-alias` tag is reported without that suffix."""
    name = image.removesuffix("-alias")
    first, slash, _ = name.partition("/")
    if not slash:
        name = f"docker.io/library/{name}"
    elif first != "localhost" and "." not in first and ":" not in first:
        name = f"docker.io/{name}"
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def image_id(image: str) -> str:
    return "sha256:" + hashlib.sha256(reported_name(image).encode()).hexdigest()


class PlainImages:
    """The default workload: containers that start, pass their probes and stop on SIGTERM."""

    def __init__(
        self, later: Callable[[float, Callable[[], None]], None], *, start: float, stop: float
    ) -> None:
        self._later = later
        self._start = start
        self._stop = stop

    def claims(self, pod: Manifest) -> bool:
        return True

    def start(self, container: Container) -> None:
        policy = container.spec.get("restartPolicy") or container.pod["spec"].get("restartPolicy", "Always")
        is_sidecar = container.spec.get("restartPolicy") == "Always"
        if "crashing" in container.image:
            self._later(self._start, lambda: container.exit(1))
        elif policy != "Always" or (container.init and not is_sidecar):
            self._later(self._start, lambda: container.exit(0))
        else:
            self._later(self._start, container.set_started)
            self._later(self._start, lambda: container.set_ready("unready" not in container.image))

    def stop(self, container: Container) -> None:
        if "stubborn" not in container.image:
            self._later(self._stop, lambda: container.exit(0))

    def kill(self, container: Container) -> None:
        pass

    def faults(self) -> list[str]:
        return []

    def close(self) -> None:
        pass
