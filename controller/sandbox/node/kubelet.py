"""One kubelet for all simulated nodes: runs the pods that are bound to them and reports on them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from controller.kube.client import Client
from controller.kube.resources import CONFIG_MAPS, EVENTS, PODS, SECRETS
from controller.kube.times import micro_time
from controller.sandbox.errors import SandboxError
from controller.sandbox.files import Volume
from controller.sandbox.network import AddressBlock
from controller.sandbox.node.containers import Timing
from controller.sandbox.node.pods import PodEnvironment, RunningPod
from controller.sandbox.node.registration import register
from controller.sandbox.node.status import already_reported, pod_status
from controller.sandbox.node.storage import Provisioner
from controller.sandbox.node.workers import Workers
from controller.sandbox.workload import Manifest, Workload
from informers import ApiError, InformerFactory, NotFound, Object, Scope
from informers.objects import key_of, split_key

_Injection = tuple[Callable[[RunningPod], None], Future[None]]


class Kubelet:
    """Runs the pods of all nodes. Only the worker that holds a pod's key changes that pod's running state."""

    def __init__(
        self,
        client: Client,
        informers: InformerFactory,
        storage: Provisioner,
        addresses: AddressBlock,
        *,
        nodes: int,
        workloads: Sequence[Workload],
    ) -> None:
        self.workers = Workers("kubelet", self._sync, count=4)
        self.timing = Timing()
        """Changing this affects only pods that arrive later."""
        self.nodes = {f"node-{index}": addresses.node_address(index) for index in range(nodes)}
        self._client = client
        self._storage = storage
        self._addresses = addresses
        self._workloads = workloads
        self._running: dict[str, RunningPod] = {}
        self._host_names: dict[str, str] = {}
        self._warned: dict[str, set[str]] = {}
        self._injections: dict[str, deque[_Injection]] = {}
        self._held: set[str] = set()
        self._mountable = {
            kind.kind: informers.informer(Scope(kind)).lister for kind in (CONFIG_MAPS, SECRETS)
        }
        pods = informers.informer(Scope(PODS))
        pods.add_handler(lambda event: self.workers.queue.add(event.object.key))
        self._pods = pods.lister

    def start(self) -> None:
        for index, (name, address) in enumerate(self.nodes.items()):
            register(self._client, name, address, f"zone-{'abc'[index % 3]}")
        self.workers.start()

    def crash(self, namespace: str, pod: str, container: str | None = None, code: int = 137) -> None:
        """End one running container of the pod, or all of them, without warning. They are restarted."""

        def act(running: RunningPod) -> None:
            targets = [slot for slot in running.slots if slot.run and container in (None, slot.name)]
            if not targets:
                raise SandboxError(f"No container {container or 'at all'} is running in {namespace}/{pod}.")
            for slot in targets:
                slot.kill(code)

        self._inject(key_of(namespace, pod), act)

    def set_ready(self, namespace: str, pod: str, ready: bool) -> None:
        """Force the pod's containers to be unready, or with True stop doing so. A new pod is not affected."""
        self._inject(key_of(namespace, pod), lambda running: setattr(running, "failing_readiness", not ready))

    def hold(self, namespace: str, pod: str) -> None:
        """Until `release`, start no container in a pod of this name, now or later. Running ones go on."""
        self._held.add(key_of(namespace, pod))

    def release(self, namespace: str, pod: str) -> None:
        self._held.discard(key_of(namespace, pod))
        self.workers.queue.add(key_of(namespace, pod))

    def find(self, kind: str, namespace: str, name: str) -> Manifest | None:
        found = self._mountable[kind].get(namespace, name)
        return found.derive(Object.to_dict) if found else None

    def claimed_volume(self, namespace: str, claim: str) -> Volume | None:
        return self._storage.claimed_volume(namespace, claim)

    def resolve(self, namespace: str, host: str) -> str | None:
        """The address of `pod.service[.namespace[.svc[.cluster.local]]]`, as seen from a namespace."""
        name = host.rstrip(".").removesuffix(".cluster.local").removesuffix(".svc")
        return self._host_names.get(f"{name}.{namespace}") or self._host_names.get(name)

    def _inject(self, key: str, act: Callable[[RunningPod], None]) -> None:
        done: Future[None] = Future()
        self._injections.setdefault(key, deque()).append((act, done))
        self.workers.queue.add(key)
        done.result(timeout=60)

    def _sync(self, key: str) -> float | None:
        running = self._refresh(key, self._pods.get(*split_key(key)))
        self._apply_injections(key, running)
        if running is None:
            return None
        running.held = key in self._held
        now = time.time()
        wake = running.advance(now)
        with suppress(NotFound):
            self._report(running, now)
            self._warn(key, running)
            metadata = running.pod["metadata"]
            # A zero grace period does not prove that our delete finished: the API server may have died halfway.
            awaits_finalizers = metadata.get("finalizers") and not metadata.get("deletionGracePeriodSeconds")
            if running.deleting and running.over and not awaits_finalizers:
                self._client.delete(PODS, *split_key(key), uid=metadata["uid"], grace_seconds=0)
        return None if wake is None else wake - time.time()

    def _refresh(self, key: str, cached: Object | None) -> RunningPod | None:
        running = self._running.get(key)
        if running and (cached is None or cached.uid != running.pod["metadata"]["uid"]):
            self._forget(key, running)
            running = None
        if cached is None:
            return None
        if running is None:
            return self._admit(key, cached.to_dict())
        # Our last write may be newer than the cache. The versions are etcd revisions, so they can be compared.
        if int(cached.resource_version) > int(running.pod["metadata"]["resourceVersion"]):
            running.pod = cached.to_dict()
        return running

    def _admit(self, key: str, pod: Manifest) -> RunningPod | None:
        if (host_ip := self.nodes.get(pod["spec"].get("nodeName", ""))) is None:
            return None
        node = PodEnvironment(
            pod_ip=self._addresses.take(),
            host_ip=host_ip,
            sources=self,
            resolve=partial(self.resolve, pod["metadata"]["namespace"]),
            notify=partial(self.workers.queue.add, key),
            workloads=self._workloads,
            timing=self.timing,
        )
        self._running[key] = RunningPod(pod, node, time.time())
        if name := _host_name(pod):
            self._host_names[name] = node.pod_ip
        return self._running[key]

    def _forget(self, key: str, running: RunningPod) -> None:
        del self._running[key]
        self._warned.pop(key, None)
        if self._host_names.get(name := _host_name(running.pod)) == running.node.pod_ip:
            del self._host_names[name]
        running.kill()
        self._addresses.release(running.node.pod_ip)

    def _apply_injections(self, key: str, running: RunningPod | None) -> None:
        while pending := self._injections.get(key):
            act, done = pending.popleft()
            try:
                if running is None:
                    raise SandboxError(f"The pod {key} is on none of the sandbox's nodes.")
                act(running)
            except SandboxError as error:
                done.set_exception(error)
            else:
                done.set_result(None)

    def _report(self, running: RunningPod, now: float) -> None:
        status, metadata = pod_status(running, now), running.pod["metadata"]
        if not already_reported(running.pod, status):
            # The UID keeps this status off a newer pod of the same name.
            patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
            place = (metadata["namespace"], metadata["name"])
            running.pod = self._client.patch(
                PODS, *place, patch, type="strategic", subresource="status"
            ).to_dict()

    def _warn(self, key: str, running: RunningPod) -> None:
        """Emit one warning event for each cause. A failed mount is reported nowhere else."""
        causes = {running.mount_failure: "FailedMount"} if running.mount_failure else {}
        for slot in running.slots:
            if slot.waiting:
                backs_off = "BackOff" in slot.waiting["reason"]
                causes[slot.waiting["message"]] = "BackOff" if backs_off else "Failed"
        for message, reason in causes.items():
            if message not in self._warned.setdefault(key, set()):
                self._warned[key].add(message)
                with suppress(ApiError):  # Events are best effort; a terminating namespace refuses them.
                    self._client.create(EVENTS, _warning(running.pod, reason, message))


def _host_name(pod: Manifest) -> str:
    spec = pod["spec"]
    if "hostname" not in spec or "subdomain" not in spec:
        return ""
    return f"{spec['hostname']}.{spec['subdomain']}.{pod['metadata']['namespace']}"


def _warning(pod: Manifest, reason: str, message: str) -> Manifest:
    metadata = pod["metadata"]
    return {
        "metadata": {
            "namespace": metadata["namespace"],
            "name": f"{metadata['name'][:200]}.{time.time_ns():x}",
        },
        "regarding": {
            "apiVersion": "v1",
            "kind": "Pod",
            **{key: metadata[key] for key in ("namespace", "name", "uid")},
        },
        "type": "Warning",
        "action": reason,
        "reason": reason,
        "note": message[:1000],
        "eventTime": micro_time(datetime.now(UTC)),
        "reportingController": "kubelet",
        "reportingInstance": pod["spec"]["nodeName"],
    }
