"""The CollaSets that a row changes and waits for."""

import itertools

from controller.collaset.api.names import COLLA_SETS
from informers import InformerFactory, Scope
from tests.benchmarks import manifests


class Sets:
    """Changes CollaSets, and follows their status by watching."""

    def __init__(self, sandbox):
        self._client, self._tags = sandbox.client, itertools.count(2)
        self._factory = InformerFactory(sandbox.cluster.transport)
        self._informer = self._factory.informer(Scope(COLLA_SETS))
        self._informer.add_handler(self._count)
        self.versions = 0  # of all sets, so far

    def _count(self, event):
        self.versions += 1

    def __enter__(self):
        self._factory.start()
        return self

    def __exit__(self, *exception):
        self._factory.stop()

    def create(self, namespace, name, size, max_unavailable="100%"):
        manifest = manifests.set_of_pods(namespace, name, size)
        manifest["spec"]["updateStrategy"] = manifests.without_delays(max_unavailable)
        return self._client.create(COLLA_SETS, manifest)

    def get(self, namespace, name):
        return self._client.get(COLLA_SETS, namespace, name)

    def scale(self, obj, size):
        return self._client.patch(COLLA_SETS, obj.namespace, obj.name, {"spec": {"replicas": size}})

    def update(self, obj):
        template = manifests.template(obj.name, f"registry.example.com/shop/web:{next(self._tags)}")
        return self._client.patch(COLLA_SETS, obj.namespace, obj.name, {"spec": {"template": template}})

    def has_reached(self, obj, count="updatedAvailableReplicas"):
        """Whether the status is that of this version of the set, and counts all its replicas."""
        cached = self._informer.store.get(obj.key)
        status = cached.derive(_status) if cached else {}
        is_counted = status.get(count, 0) == obj.derive(_replicas) and not status.get("operatingReplicas")
        return is_counted and status.get("observedGeneration", 0) >= obj.generation


def _status(obj):
    return obj.to_dict().get("status", {})


def _replicas(obj):
    return obj.to_dict()["spec"]["replicas"]
