"""Running pods on an API server without nodes, which the rows on caches and events share."""

from controller.kube.client import Request
from controller.kube.resources import PODS
from tests.benchmarks import manifests
from tests.benchmarks.lab import in_parallel, new_namespace
from tests.benchmarks.watchers.ours import REPLICA_SETS
from tests.benchmarks.watchers.tally import STAMP

NAMESPACE_COUNT = 5
SET_COUNT = 20


class Population:
    """Its ReplicaSets exist from the start, and their pods once `seed` has run."""

    def __init__(self, sandbox, size):
        self.sandbox = sandbox
        self.client = sandbox.client
        self.size = size
        self.pods = []
        self.namespaces = [new_namespace(sandbox) for _ in range(NAMESPACE_COUNT)]
        self.sets = [
            self.client.create(
                REPLICA_SETS, manifests.set_of_pods(self.namespaces[n % NAMESPACE_COUNT], f"web-{n}", 0)
            )
            for n in range(SET_COUNT)
        ]

    def seed(self):
        if not self.pods:
            self.patch_sets({"spec": {"replicas": self.size // SET_COUNT}})
            self.pods = in_parallel(self._add_pod, range(self.size))

    def patch_sets(self, patch, subresource=""):
        for each in self.sets:
            self.client.patch(REPLICA_SETS, each.namespace, each.name, patch, subresource=subresource)

    def stamp(self, pod, text):
        self.client.patch(PODS, pod.namespace, pod.name, {"metadata": {"annotations": {STAMP: text}}})

    def sample(self):
        """One pod as the server sends it, with its managedFields."""
        return self.client.api.send(Request("get", PODS, self.pods[0].namespace, self.pods[0].name))

    def _add_pod(self, number):
        manifest = manifests.pod(self.sets[number % SET_COUNT], number)
        pod = self.client.create(PODS, manifest)
        patch, manager = {"status": manifests.running(manifest, number)}, {"fieldManager": "kubelet"}
        self.client.api.send(
            Request("patch", PODS, pod.namespace, pod.name, "status", patch, "merge", manager)
        )
        return pod.identity()


class SmallPopulation(Population):
    """Pods that have only a container's name and image, and are pending. A cache's overhead weighs most here."""

    def _add_pod(self, number):
        return self.client.create(PODS, manifests.small_pod(self.sets[number % SET_COUNT], number)).identity()
