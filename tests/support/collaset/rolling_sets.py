"""A set in each of several namespaces, whose every pod event is checked for doubled IDs and a broken budget."""

from controller.collaset.api.names import COLLA_SETS, CONTROLLED
from controller.collaset.api.pods import Pod
from controller.kube.resources import PODS
from informers import Scope
from tests.support.collaset import manifests as m

#: What a replica must have listed before any CollaSet controller writes.
KINDS = ("collasets", "pods")


class RollingSets:
    def __init__(self, client, group, namespaces, size):
        informers, self._until = group.informers, group.until
        self.namespaces, self.violations, self.rollouts = namespaces, [], 0
        self._client, self._size = client, size
        self._pods = informers.informer(Scope(PODS, selector=CONTROLLED))
        self._sets = informers.informer(Scope(COLLA_SETS))
        self._have_served, self._made, self._generations = set(), set(), {}
        self._pods.add_handler(self._check)
        informers.start()
        for namespace in namespaces:
            manifest = m.colla_set(size, m.NO_WAITS, m.rolling(maxUnavailable=1))
            manifest["metadata"]["namespace"] = namespace
            self._generations[namespace] = client.create(COLLA_SETS, manifest).generation

    def roll_out(self):
        """Changes every set's image, and returns once a pod is out of service for it."""
        self.rollouts += 1
        self._edit(m.image(f"v{self.rollouts + 1}"))
        self._until(lambda: self._is_done() or any(map(self._out_of_service, self.namespaces)))

    def grow(self):
        self._size += 1
        self._edit(m.replicas(self._size))

    def wait_until_done(self):
        self._until(self._is_done)

    def assert_unharmed(self):
        assert self.violations == []
        pods = [pod for namespace in self.namespaces for pod in self._live(namespace)]
        assert len(self._made) == len(pods) == self._size * len(self.namespaces)
        assert max(pod.restarts for pod in pods) <= self.rollouts

    def _edit(self, patch):
        for namespace in self.namespaces:
            edited = self._client.patch(COLLA_SETS, namespace, "web", {"spec": patch})
            self._generations[namespace] = edited.generation

    def _is_done(self):
        for namespace, generation in self._generations.items():
            cached = self._sets.lister.get(namespace, "web")
            status = cached.to_dict().get("status", {}) if cached else {}
            done = (status.get("observedGeneration", 0) >= generation, status.get("updatedAvailableReplicas"))
            if done != (True, self._size) or status.get("operatingReplicas"):
                return False
        return True

    def _live(self, namespace):
        return [pod for pod in map(Pod, self._pods.lister.list(namespace)) if pod.live]

    def _out_of_service(self, namespace):
        return [pod.name for pod in self._live(namespace) if pod.uid in self._have_served and not pod.ready]

    def _check(self, event):
        namespace = event.object.namespace
        if namespace not in self.namespaces:
            return
        pods = self._live(namespace)
        self._made.add(event.object.uid)
        self._have_served |= {pod.uid for pod in pods if pod.ready}
        if len({pod.id for pod in pods}) < len(pods):
            self.violations.append(f"{namespace} has the IDs {sorted(pod.id for pod in pods)}")
        if len(down := self._out_of_service(namespace)) > 1:
            self.violations.append(f"{namespace} has {down} out of service")
