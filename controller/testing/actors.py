"""Fakes of the kubelet, the garbage collector and the StatefulSet controller. Each call is one step."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from controller.kube.jsondiff import merge_patch
from controller.kube.quantity import parse_quantity
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS, STATEFUL_SETS
from controller.runtime.conditions import drop_condition, find_condition, holds, put_condition, stored_status
from controller.testing.cluster import FakeCluster
from informers import Forbidden, Manifest, Object

_REVISION = "controller-revision-hash"
_NODE_SIZE = {"cpu": "1000", "memory": "4Ti"}


def garbage_collector(cluster: FakeCluster) -> None:
    """Deletes objects whose owners are all gone, and serves foreground and orphaning deletions."""
    everything = cluster.api.objects()
    standing = {obj.uid for obj in everything if "foregroundDeletion" not in obj.finalizers}
    for obj in everything:
        if obj.owners and not obj.deleting and not any(owner.uid in standing for owner in obj.owners):
            cluster.delete(obj.resource, obj.key)
    for owner in everything:
        for finalizer in {"foregroundDeletion", "orphan"}.intersection(owner.finalizers):
            _release(cluster, owner, finalizer)


def _release(cluster: FakeCluster, owner: Object, finalizer: str) -> None:
    dependents = [
        obj for obj in cluster.api.objects() if any(reference.uid == owner.uid for reference in obj.owners)
    ]
    for obj in dependents:
        if finalizer == "orphan" or len(obj.owners) > 1:
            others = [reference for reference in obj.owners if reference.uid != owner.uid]
            cluster.patch(obj.resource, obj.key, {"metadata": {"ownerReferences": others}})
    if not dependents:
        rest = [other for other in owner.finalizers if other != finalizer]
        cluster.patch(owner.resource, owner.key, {"metadata": {"finalizers": rest}})


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _set_status(cluster: FakeCluster, obj: Object, status: Manifest) -> None:
    if patch := merge_patch(stored_status(obj), status):
        cluster.patch(obj.resource, obj.key, {"status": patch}, subresource="status")


def is_ready(pod: Object) -> bool:
    return holds(pod, "Ready")


@dataclass(frozen=True, kw_only=True)
class Kubelet:
    """Schedules pods, starts their containers, restarts those whose image changes, and ends deleted pods.

    An image whose name holds `unpullable` or `crashing` fails in that way, and one with `unready` never gets
    ready. A tag that ends in `-alias` has the digest of the tag without it. Native sidecars run like containers.
    A resize to more than 1000 CPUs or 4Ti of memory is infeasible.
    """

    # Whether a pod's probes pass now.
    ready: Callable[[Object], bool] = lambda pod: True
    schedulable: Callable[[Object], bool] = lambda pod: True
    # Whether the pod's node has room for its resize now. If not, that is deferred.
    has_room: Callable[[Object], bool] = lambda pod: True
    # The node for a new pod.
    node: Callable[[Object], str] = lambda pod: "node-0"
    # Whether a claim with this spec gets a volume.
    binds: Callable[[Manifest], bool] = lambda spec: True
    # By key: the pod's version, probe result and room that were handled last. Handling them again would change nothing.
    _handled: dict[str, tuple[Object, bool, bool]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __call__(self, cluster: FakeCluster) -> None:
        for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS):
            spec = claim.derive(Object.to_dict).get("spec", {})
            if self.binds(spec):
                requests = spec.get("resources", {}).get("requests", {})
                _set_status(cluster, claim, {"phase": "Bound", "capacity": requests})
        for pod in cluster.list(PODS):
            manifest = pod.derive(Object.to_dict)
            if pod.deleting:
                cluster.client.delete(PODS, pod.namespace, pod.name, grace_seconds=0)
            elif manifest.get("status", {}).get("phase") in ("Succeeded", "Failed"):
                continue
            elif not manifest["spec"].get("nodeName"):
                self._schedule(cluster, pod)
            elif self._handled.get(pod.key) != (seen := (pod, self.ready(pod), self.has_room(pod))):
                _set_status(cluster, pod, self._running(cluster, *seen))
                self._handled[pod.key] = seen

    def _schedule(self, cluster: FakeCluster, pod: Object) -> None:
        status = stored_status(pod)
        if self.schedulable(pod):
            cluster.patch(PODS, pod.key, {"spec": {"nodeName": self.node(pod)}})
            _put(cluster, status, "PodScheduled", True)
        else:
            _put(cluster, status, "PodScheduled", False, "Unschedulable", "0/1 nodes are available")
        _set_status(cluster, pod, status)

    def _running(self, cluster: FakeCluster, pod: Object, probes_pass: bool, has_room: bool) -> Manifest:
        spec, status = pod.derive(Object.to_dict)["spec"], stored_status(pod)
        reported = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        known = {container["name"]: container for container in reported}
        sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
        specs = _admitted(cluster, pod, status, [*spec["containers"], *sidecars], known, has_room)
        containers = [_container(pod, each, known.get(each["name"], {}), probes_pass) for each in specs]
        if sidecars:
            status["initContainerStatuses"] = containers[-len(sidecars) :]
        gates = [
            find_condition(status, gate["conditionType"]) or {} for gate in spec.get("readinessGates", ())
        ]
        containers_ready = all(container["ready"] for container in containers)
        _put(cluster, status, "PodScheduled", True)
        _put(cluster, status, "ContainersReady", containers_ready)
        gates_open = all(gate.get("status") == "True" for gate in gates)
        _put(cluster, status, "Ready", containers_ready and gates_open)
        address = ".".join(["127", *(str(byte) for byte in bytes.fromhex(_digest(pod.uid))[:3])])
        began = all("containerID" in container for container in containers)
        phase = "Running" if began else "Pending"
        return {
            "podIP": address,
            **status,
            "phase": phase,
            "containerStatuses": containers[: len(spec["containers"])],
        }


def _admitted(
    cluster: FakeCluster,
    pod: Object,
    status: Manifest,
    specs: list[Manifest],
    known: dict[str, Manifest],
    has_room: bool,
) -> list[Manifest]:
    """The containers with the resources that they get. A resize is admitted whole or not at all."""
    had = [{**each, "resources": known.get(each["name"], each).get("resources", {})} for each in specs]
    asked = [{**each, "resources": _with_requests(each.get("resources", {}))} for each in specs]
    too_large = [
        name
        for name, size in _NODE_SIZE.items()
        if sum(parse_quantity(each["resources"].get("requests", {}).get(name, 0)) for each in asked)
        > parse_quantity(size)
    ]
    if not known or had == asked or (has_room and not too_large):
        drop_condition(status, "PodResizePending")
        return asked
    reason, message = "Deferred", "Node didn't have enough resource"
    if too_large:
        reason, message = "Infeasible", f"Node didn't have enough capacity: {too_large[0]}"
    condition = {"type": "PodResizePending", "status": "True", "reason": reason, "message": message}
    put_condition(status, {**condition, "observedGeneration": pod.generation}, cluster.clock.now())
    return had


def _with_requests(resources: Manifest) -> Manifest:
    requests = resources.get("limits", {}) | resources.get("requests", {})
    return {**resources, "requests": requests} if requests else resources


def _restarts_for_resize(spec: Manifest, before: Manifest) -> bool:
    had = (spec | before)["resources"]
    return any(
        had.get(part, {}).get(policy["resourceName"])
        != spec["resources"].get(part, {}).get(policy["resourceName"])
        for policy in spec.get("resizePolicy", ())
        for part in ("requests", "limits")
        if policy.get("restartPolicy") == "RestartContainer"
    )


def _put(
    cluster: FakeCluster, status: Manifest, type: str, is_true: bool, reason: str = "", message: str = ""
) -> None:
    condition = {"type": type, "status": str(is_true), "reason": reason, "message": message}
    put_condition(status, condition, cluster.clock.now())


def _container(pod: Object, spec: Manifest, before: Manifest, probes_pass: bool) -> Manifest:
    image = spec.get("image", "")
    common = {"name": spec["name"], "image": image, "imageID": "", "restartCount": 0}
    common["resources"] = spec["resources"]
    if "unpullable" in image:
        waiting = {"reason": "ImagePullBackOff", "message": f"Back-off pulling image {image!r}"}
        return {
            **common,
            **before,
            "resources": spec["resources"],
            "ready": False,
            "started": False,
            "state": {"waiting": waiting},
        }

    def run_id(restarts: int) -> str:
        return f"fake://{_digest([pod.uid, spec['name'], image, restarts])[:16]}"

    restarts = before.get("restartCount", 0)
    same_run = before.get("containerID") == run_id(restarts) and (
        "running" in before["state"] or "crashing" in image
    )
    same_run = same_run and not _restarts_for_resize(spec, before)
    restarts += "containerID" in before and not same_run
    image_id = f"sha256:{_digest(image.removesuffix('-alias'))}"
    status = {
        **common,
        # A kubelet goes on reporting the old tag when the new one has the same digest.
        "image": before["image"] if before.get("imageID") == image_id else image,
        "imageID": image_id,
        "containerID": run_id(restarts),
        "restartCount": restarts,
    }
    if "crashing" in image:
        state = {"waiting": {"reason": "CrashLoopBackOff"}}
        ended = {"terminated": {"exitCode": 1, "reason": "Error"}}
        return {**status, "ready": False, "started": False, "state": state, "lastState": ended}
    ready = same_run and probes_pass and "unready" not in image
    started = ready or (same_run and before["started"])
    return {**status, "ready": ready, "started": started, "state": {"running": {}}}


def stateful_sets(cluster: FakeCluster) -> bool:
    """Keeps each StatefulSet's pods, claims and status. New pods always get the latest template.

    Returns whether a create was forbidden, as by a quota. The next step tries it again.
    """
    live = [obj for obj in cluster.list(STATEFUL_SETS) if not obj.deleting]
    refused = [obj for obj in live if not _StatefulSet(cluster, obj).step()]
    return bool(refused)


class _StatefulSet:
    def __init__(self, cluster: FakeCluster, obj: Object) -> None:
        self._cluster = cluster
        self._obj = obj
        self._spec = obj.derive(Object.to_dict)["spec"]
        self._replicas = self._spec.get("replicas", 1)
        self._strategy = self._spec.get("updateStrategy", {}).get("type", "RollingUpdate")
        self._revision = f"{obj.name}-{_digest(self._spec['template'])[:10]}"
        self._reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": obj.name, "uid": obj.uid}

    def step(self) -> bool:
        """Returns False if a create was forbidden."""
        try:
            self._keep_pods()
        except Forbidden:
            return False
        finally:
            self._report(list(self._pods().values()))
        return True

    def _keep_pods(self) -> None:
        pods = self._pods()
        ordered = self._spec.get("podManagementPolicy", "OrderedReady") == "OrderedReady"
        healthy = {ordinal for ordinal, pod in pods.items() if is_ready(pod) and not pod.deleting}
        for ordinal in range(self._replicas):
            if self._cluster.get(PODS, f"{self._obj.key}-{ordinal}") is None:
                self._create(ordinal)
            elif ordinal in pods and not self._provide_claims(pods[ordinal]):
                # Kubernetes tries to add the volume to the pod, is refused, and ends its sync there.
                return
            if ordered and ordinal not in healthy:
                break
        for ordinal, pod in pods.items():
            if ordinal >= self._replicas and not pod.deleting:
                self._cluster.delete(PODS, pod.key)
        if self._strategy == "RollingUpdate" and (not ordered or healthy >= set(range(self._replicas))):
            self._roll(pods, healthy)

    def _pods(self) -> dict[int, Object]:
        pods = {}
        for pod in self._cluster.list(PODS):
            stem, _, ordinal = pod.key.rpartition("-")
            if stem != self._obj.key or not ordinal.isdecimal():
                continue
            if pod.controller is None:
                owners = [{**self._reference, "controller": True}]
                pod = self._cluster.patch(PODS, pod.key, {"metadata": {"ownerReferences": owners}})
            if pod.controller and pod.controller.uid == self._obj.uid:
                pods[int(ordinal)] = pod
        return pods

    def _provide_claims(self, pod: Object) -> bool:
        """Makes the claims of a pod that is pending or lacks their volumes. Returns whether it has the volumes."""
        templates, spec = self._spec.get("volumeClaimTemplates", ()), pod.derive(Object.to_dict)["spec"]
        claimed = {volume["name"] for volume in spec.get("volumes", ()) if "persistentVolumeClaim" in volume}
        has_volumes = all(template["metadata"]["name"] in claimed for template in templates)
        if not has_volumes or not spec.get("nodeName"):
            for template in templates:
                self._ensure_claim(template, pod.name)
        return has_volumes

    def _roll(self, pods: dict[int, Object], healthy: set[int]) -> None:
        partition = self._spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("partition", 0)
        for ordinal in reversed(range(partition, self._replicas)):
            pod = pods.get(ordinal)
            if pod and not pod.deleting and pod.labels.get(_REVISION) != self._revision:
                self._cluster.delete(PODS, pod.key)
                return
            if ordinal not in healthy:
                return

    def _create(self, ordinal: int) -> None:
        name, template = f"{self._obj.name}-{ordinal}", self._spec["template"]
        volumes = [*template["spec"].get("volumes", ())]
        for claim in self._spec.get("volumeClaimTemplates", ()):
            claim_name = self._ensure_claim(claim, name)
            volumes.append(
                {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": claim_name}}
            )
        labels = {
            **template["metadata"].get("labels", {}),
            _REVISION: self._revision,
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(ordinal),
        }
        metadata = {
            **template["metadata"],
            "name": name,
            "namespace": self._obj.namespace,
            "labels": labels,
            "ownerReferences": [{**self._reference, "controller": True}],
        }
        identity = {"hostname": name, "subdomain": self._spec.get("serviceName", ""), "volumes": volumes}
        self._cluster.client.create(PODS, {"metadata": metadata, "spec": {**template["spec"], **identity}})

    def _ensure_claim(self, template: Manifest, pod: str) -> str:
        name = f"{template['metadata']['name']}-{pod}"
        if self._cluster.api.find(PERSISTENT_VOLUME_CLAIMS, self._obj.namespace, name) is None:
            labels = {
                **template["metadata"].get("labels", {}),
                **self._spec["selector"].get("matchLabels", {}),
            }
            metadata = {"name": name, "namespace": self._obj.namespace, "labels": labels}
            if self._spec.get("persistentVolumeClaimRetentionPolicy", {}).get("whenDeleted") == "Delete":
                metadata["ownerReferences"] = [self._reference]
            self._cluster.client.create(
                PERSISTENT_VOLUME_CLAIMS, {"metadata": metadata, "spec": template["spec"]}
            )
        return name

    def _report(self, pods: list[Object]) -> None:
        def on(revision: str) -> int:
            return sum(pod.labels.get(_REVISION) == revision and not pod.deleting for pod in pods)

        ready = sum(map(is_ready, pods))
        current = stored_status(self._obj).get("currentRevision", self._revision)
        if self._strategy == "RollingUpdate" and on(self._revision) == ready == len(pods) == self._replicas:
            current = self._revision
        status = {
            "observedGeneration": self._obj.generation,
            "replicas": len(pods),
            "readyReplicas": ready,
            "availableReplicas": ready,
            "currentReplicas": on(current),
            "updatedReplicas": on(self._revision),
            "currentRevision": current,
            "updateRevision": self._revision,
        }
        _set_status(self._cluster, self._obj, status)
