"""The sandbox's kubelet and NDB daemons, as one actor of a FakeCluster: no threads, no sockets."""

import itertools
from dataclasses import dataclass

from controller.kube.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS, SERVICES
from controller.sandbox.files import Volume
from controller.sandbox.ndb.model.cluster import Cluster
from controller.sandbox.ndb.model.state import Timing
from controller.sandbox.ndb.pods.containers import Containers
from controller.sandbox.ndb.pods.deletion import is_cluster_deleted
from controller.sandbox.ndb.pods.launch import CLUSTER_LABEL, is_ndb_pod
from controller.sandbox.ndb.site import Site
from controller.sandbox.node import containers
from controller.sandbox.node.pods import PodEnvironment, RunningPod
from controller.sandbox.node.status import pod_status
from informers import Object

DAEMONS = Timing(lag=2, start=5, stop=4, partial_start=30, dead_server=30, contact=30, quiet=2)
# A crash loop's back-off must grow longer than `settle` waits, as a real one does.
KUBELET = containers.Timing(create=1, start=1, stop=1, retry=4, longest_back_off=300)
NOTICE_DELETION = 1


class Daemons:
    """The workload: what the NDB images do."""

    def __init__(self, cluster, backend):
        self._cluster = cluster
        self._backend = backend
        self.containers = {}

    def of(self, namespace, name):
        if (namespace, name) not in self.containers:
            site = Site(namespace, name, Cluster(self._cluster.clock.monotonic, DAEMONS))
            site.wall_clock = self._cluster.clock.now
            self.containers[namespace, name] = Containers(site, self._backend)
        return self.containers[namespace, name]

    def claims(self, pod):
        return is_ndb_pod(pod)

    def start(self, container):
        if container.argv:  # a sidecar has no command, and just runs
            self._holding(container).start(container)

    def stop(self, container):
        self._ending(container).stop(container)
        if not container.argv:
            container.exit(0)

    def kill(self, container):
        self._ending(container).kill(container)

    def step(self):
        """Returns whether anything waits for the clock."""
        for container in self.containers.values():
            container.step()
        return any(
            container.polling or container.site.cluster.next_change()
            for container in self.containers.values()
        )

    def _holding(self, container):
        return self.of(container.namespace, container.pod["metadata"]["labels"][CLUSTER_LABEL])

    def _ending(self, container):
        holding = self._holding(container)
        site = holding.site
        site.cluster.deleting |= is_cluster_deleted(self._cluster.client, site.namespace, site.name)
        return holding


@dataclass
class _Tenant:
    running: RunningPod
    seen: Object
    reported: dict | None = None
    wake: float | None = 0
    stop_at: float | None = None


class Node:
    """A simulated node. It schedules every pod whose claim is bound, unless its nodeSelector has the value `nowhere`.

    It binds every claim that has a storage class other than `unavailable`.
    """

    def __init__(self, cluster, daemons, *, mount_lag):
        self.held = set()  # names of pods whose containers do not start
        self.kube_dns = False  # unlike CoreDNS, it names only the pods of a headless Service
        self.default_class = "standard"
        cluster.api.admission.append(self._give_default_class)
        self._cluster = cluster
        self._daemons = daemons
        self._mount_lag = mount_lag
        self._tenants = {}
        self._volumes = {}
        self._addresses = (f"10.0.{number // 250}.{number % 250 + 1}" for number in itertools.count())

    def __call__(self, cluster):
        pods = {pod.key: pod for pod in cluster.list(PODS)}
        for key, tenant in list(self._tenants.items()):
            if key not in pods or pods[key].uid != tenant.seen.uid:
                self._tenants.pop(key).running.kill()
        self._bind_claims()
        self._daemons.step()
        for pod in pods.values():
            if pod.key in self._tenants or self._admit(pod):
                self._follow(self._tenants[pod.key], pod)
        # Containers that start or end at once must not cost a round each.
        while due := [tenant for tenant in self._tenants.values() if self._is_due(tenant)]:
            for tenant in due:
                self._advance(tenant)
        for key, tenant in list(self._tenants.items()):
            self._report(key, tenant)
        return self._daemons.step() or any(t.wake is not None or t.stop_at for t in self._tenants.values())

    def runs(self, pod):
        return pod.key in self._tenants and self._tenants[pod.key].seen.uid == pod.uid

    def crash(self, key, code=137):
        for slot in self._tenants[key].running.slots:
            slot.kill(code)

    def fail_readiness(self, key):
        tenant = self._tenants[key]
        tenant.running.failing_readiness, tenant.wake = True, 0

    def find(self, kind, namespace, name):
        found = self._cluster.api.find(SECRETS if kind == "Secret" else CONFIG_MAPS, namespace, name)
        return found and found.derive(Object.to_dict)

    def claimed_volume(self, namespace, claim):
        found = self._cluster.api.find(PERSISTENT_VOLUME_CLAIMS, namespace, claim)
        return found and self._volumes.setdefault(found.uid, Volume(found.uid))

    @property
    def _now(self):
        return self._cluster.clock.now().timestamp()

    def _resolve(self, host):
        name, subdomain, namespace, *_ = host.split(".")
        if self.kube_dns:
            service = self._cluster.api.find(SERVICES, namespace, subdomain)
            if service is None or service.to_dict()["spec"].get("clusterIP") != "None":
                return None
        tenant = self._tenants.get(f"{namespace}/{name}")
        return tenant and tenant.running.node.pod_ip

    def _bind_claims(self):
        for claim in self._cluster.list(PERSISTENT_VOLUME_CLAIMS):
            manifest = claim.derive(Object.to_dict)
            bound = {"phase": "Bound", "capacity": manifest["spec"].get("resources", {}).get("requests", {})}
            if "storageClassName" not in manifest["spec"] and self.default_class:
                # As the volume controller does. No client may change this field, hence the stored object.
                manifest = claim.to_dict()
                manifest["spec"]["storageClassName"] = self.default_class
                self._cluster.api.load(PERSISTENT_VOLUME_CLAIMS, manifest)
            if manifest["spec"].get("storageClassName", "unavailable") == "unavailable":
                continue
            if manifest.get("status") != bound:
                self._cluster.patch(
                    PERSISTENT_VOLUME_CLAIMS, claim.key, {"status": bound}, subresource="status"
                )

    def _give_default_class(self, request, new):
        if (request.verb, request.resource) == ("create", PERSISTENT_VOLUME_CLAIMS) and self.default_class:
            new["spec"].setdefault("storageClassName", self.default_class)

    def _obstacle(self, pod):
        spec = pod.derive(Object.to_dict)["spec"]
        if "nowhere" in spec.get("nodeSelector", {}).values():
            return "0/1 nodes are available"
        for source in filter(
            None, (volume.get("persistentVolumeClaim") for volume in spec.get("volumes", ()))
        ):
            claim = self._cluster.api.find(PERSISTENT_VOLUME_CLAIMS, pod.namespace, source["claimName"])
            if not claim or claim.derive(Object.to_dict).get("status", {}).get("phase") != "Bound":
                return "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims"
        return None

    def _admit(self, pod):
        if obstacle := self._obstacle(pod):
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            status = {"conditions": [condition | {"message": obstacle}]}
            if "conditions" not in pod.derive(Object.to_dict)["status"]:
                self._cluster.patch(PODS, pod.key, {"status": status}, subresource="status")
            return False
        bound = self._cluster.patch(PODS, pod.key, {"spec": {"nodeName": "node-0"}})
        surroundings = PodEnvironment(
            pod_ip=next(self._addresses),
            host_ip="10.1.0.1",
            sources=self,
            resolve=self._resolve,
            notify=lambda: setattr(tenant, "wake", 0),
            workloads=[self._daemons],
            timing=KUBELET,
        )
        tenant = self._tenants[pod.key] = _Tenant(RunningPod(bound.to_dict(), surroundings, self._now), pod)
        return True

    def _follow(self, tenant, pod):
        if tenant.running.held != (pod.name in self.held):
            tenant.running.held, tenant.wake = pod.name in self.held, 0
        if pod.deleting and not tenant.running.deleting:
            # Until the kubelet has noticed, a deleted pod runs on and counts as ready.
            tenant.stop_at = tenant.stop_at or self._now + NOTICE_DELETION
            if self._now < tenant.stop_at:
                return
        elif pod is tenant.seen:
            return
        tenant.seen, tenant.running.pod, tenant.wake = pod, pod.derive(Object.to_dict), 0

    def _is_due(self, tenant):
        return tenant.wake is not None and tenant.wake <= self._now

    def _advance(self, tenant):
        running, tenant.wake = tenant.running, None
        unmounted = running.volumes is None
        wake = running.advance(self._now)
        if tenant.wake is None:
            tenant.wake = wake
        if unmounted and running.volumes and self._mount_lag:
            for volume in running.volumes.values():
                volume.project = volume.project and self._lagging(volume.project)
        tenant.reported = None

    def _lagging(self, project):
        """Delays updates of ConfigMap, Secret and downward API volumes, as a kubelet does."""
        refreshed, contents = self._now, project()

        def lagging():
            nonlocal refreshed, contents
            if self._now >= refreshed + self._mount_lag:
                refreshed, contents = self._now, project()
            return contents

        return lagging

    def _report(self, key, tenant):
        running = tenant.running
        if running.deleting and running.over:
            del self._tenants[key]
            self._cluster.client.delete(PODS, *key.split("/"), grace_seconds=0)
        elif tenant.reported is None:
            tenant.reported = _without_chance(pod_status(running, self._now))
            stored = self._cluster.get(PODS, key)
            if stored.derive(Object.to_dict)["status"] != tenant.reported:
                patch = [{"op": "replace", "path": "/status", "value": tenant.reported}]
                stored = self._cluster.patch(PODS, key, patch, subresource="status")
            if running.deleting == stored.deleting:
                tenant.seen, running.pod = stored, stored.derive(Object.to_dict)


def _without_chance(value):
    """Removes random values, so that two runs of a scenario end with equal pods."""
    if isinstance(value, dict):
        dropped = ("containerID", "podIPs")
        return {
            name: _without_chance(inner)
            for name, inner in value.items()
            if name not in dropped and inner is not None
        }
    return [_without_chance(item) for item in value] if isinstance(value, list) else value
