"""The lifecycle of one pod on its node. It does no I/O, and the caller passes in the time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from controller.sandbox.files import Volume
from controller.sandbox.node import inputs, resizing
from controller.sandbox.node.containers import ContainerSlot, Timing
from controller.sandbox.node.images import PlainImages
from controller.sandbox.workload import Container, Manifest, Workload


@dataclass(frozen=True)
class PodEnvironment:
    """The addresses, lookups and settings that a node provides to a pod."""

    pod_ip: str
    host_ip: str
    sources: inputs.Sources
    resolve: Callable[[str], str | None]
    notify: Callable[[], None]
    """Asks for another call of `advance`."""
    workloads: Sequence[Workload]
    timing: Timing


class RunningPod:
    """A pod's containers and volumes. Not thread-safe: the kubelet uses it from one thread at a time."""

    def __init__(self, pod: Manifest, node: PodEnvironment, now: float) -> None:
        self.pod = pod
        self.node = node
        self.arrived = now
        self.held = False
        self.failing_readiness = False
        self.mount_failure: str | None = None
        self.infeasible = ""
        """Why the resize that the spec asks for is refused."""
        self.volumes: dict[str, Volume] | None = None
        self._now = now
        self._timers: list[tuple[float, Callable[[], None]]] = []
        plain = PlainImages(self._later, start=node.timing.start, stop=node.timing.stop)
        workload = next(workload for workload in (*node.workloads, plain) if workload.claims(pod))
        slot = partial(ContainerSlot, workload=workload, timing=node.timing)
        self.init = [slot(spec, init=True) for spec in pod["spec"].get("initContainers", ())]
        self.main = [slot(spec, init=False) for spec in pod["spec"]["containers"]]

    @property
    def slots(self) -> list[ContainerSlot]:
        return [*self.init, *self.main]

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.pod["metadata"]

    @property
    def initializing(self) -> list[ContainerSlot]:
        """The init containers that still hold up the others."""
        if any(slot.runs for slot in self.main):
            return []
        return [slot for slot in self.init if not (slot.started if slot.sidecar else slot.succeeded)]

    @property
    def over(self) -> bool:
        """Whether all containers have ended and none will start again."""
        return self._ending and all(slot.run is None for slot in self.slots)

    def spec_of(self, slot: ContainerSlot) -> Manifest:
        specs: list[Manifest] = self.pod["spec"]["initContainers" if slot.init else "containers"]
        return next(spec for spec in specs if spec["name"] == slot.name)

    def advance(self, now: float) -> float | None:
        """Take the steps that are due, and return the time of the next one, if any."""
        self._now = now
        due = [action for moment, action in self._timers if moment <= now]
        self._timers = [timer for timer in self._timers if timer[0] > now]
        for action in due:
            action()
        for slot in self.slots:
            slot.reap(now)
        self._admit_resize()
        wakes = self._stop_containers(now) if self._ending else self._start_containers(now)
        wakes.extend(moment for moment, _ in self._timers)
        return min((wake for wake in wakes if wake is not None), default=None)

    def kill(self) -> None:
        for slot in self.slots:
            slot.kill()

    @property
    def _ending(self) -> bool:
        policy = self.pod["spec"].get("restartPolicy", "Always")
        init_failed = any(slot.finished(policy) and not slot.succeeded for slot in self.init)
        return self.deleting or init_failed or all(slot.finished(policy) for slot in self.main)

    @property
    def _grace(self) -> float:
        usual = self.pod["spec"].get("terminationGracePeriodSeconds", 30)
        return float(self.pod["metadata"].get("deletionGracePeriodSeconds", usual))

    def _admit_resize(self) -> None:
        specs = {slot: self.spec_of(slot) for slot in self.slots if slot.sidecar or not slot.init}
        asked = {slot: spec.get("resources", {}) for slot, spec in specs.items()}
        changed = any(slot.allocated != resources for slot, resources in asked.items())
        self.infeasible = resizing.infeasible(specs.values()) if changed else ""
        for slot in () if self.infeasible else asked:
            slot.allocated = asked[slot]

    def _start_containers(self, now: float) -> list[float | None]:
        if self.volumes is None:
            if now < self.arrived + self.node.timing.create:
                return [self.arrived + self.node.timing.create]
            if self.held:
                return []
            if not self._mount():
                return [now + self.node.timing.retry]
        policy = self.pod["spec"].get("restartPolicy", "Always")
        blocking = self.initializing
        turn = self.init[: self.init.index(blocking[0]) + 1] if blocking else self.slots
        wakes = [
            slot.keep_running(
                self.spec_of(slot), now, grace=self._grace, create=partial(self._container, slot)
            )
            for slot in turn
            if not slot.finished(policy) and not (self.held and slot.run is None)
        ]
        # A sidecar with no startup probe unblocks the next container at once, so step again now.
        return [*wakes, now] if blocking != self.initializing else wakes

    def _stop_containers(self, now: float) -> list[float | None]:
        running = [slot for slot in self.slots if slot.run is not None]
        for slot in self.slots:
            if slot.ended is not None:
                slot.waiting = None
        # Sidecars outlast the containers that they serve.
        return [slot.stop(now, self._grace) for slot in [s for s in running if not s.sidecar] or running]

    def _mount(self) -> bool:
        volumes = {}
        for spec in self.pod["spec"].get("volumes", ()):
            try:
                volumes[spec["name"]] = inputs.pod_volume(lambda: self.pod, spec, self.node.sources)
            except inputs.Missing as missing:
                self.mount_failure = f'MountVolume.SetUp failed for volume "{spec["name"]}" : {missing}'
                return False
        self.volumes, self.mount_failure = volumes, None
        return True

    def _container(self, slot: ContainerSlot) -> Container:
        spec, pod_ip, host_ip = self.spec_of(slot), self.node.pod_ip, self.node.host_ip
        addresses = {
            "podIP": pod_ip,
            "podIPs": [{"ip": pod_ip}],
            "hostIP": host_ip,
            "hostIPs": [{"ip": host_ip}],
        }
        pod = {**self.pod, "status": {**self.pod.get("status", {}), **addresses}}
        env = inputs.environment(pod, spec, self.node.sources)
        root = Volume(f"container/{pod['metadata']['uid']}/{slot.name}/{slot.runs}")
        return Container(
            pod=pod,
            spec=spec,
            init=slot.init,
            pod_ip=pod_ip,
            env=env,
            argv=tuple(
                inputs.expand(word, env) for word in (*spec.get("command", ()), *spec.get("args", ()))
            ),
            files=inputs.file_system(spec, self.volumes or {}, env, root),
            resolve=self.node.resolve,
            notify=self.node.notify,
        )

    def _later(self, delay: float, action: Callable[[], None]) -> None:
        self._timers.append((self._now + delay, action))
