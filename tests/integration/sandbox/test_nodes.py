"""The simulated kubelet and provisioner between the real scheduler and controller-manager."""

import ipaddress

import pytest

from controller.kube.resources import (
    EVENTS,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    PODS,
    SECRETS,
    STATEFUL_SETS,
)
from controller.sandbox.errors import SandboxError
from tests.support.sandbox.polling import consistently, eventually
from tests.support.sandbox.versions import needs_kubernetes

PROBE = {"readinessProbe": {"exec": {"command": ["true"]}}}


class Pods:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    def create(self, name="app", image="shop:v1", metadata=None, **spec):
        metadata = {"namespace": self.namespace, "name": name, **(metadata or {})}
        containers = [{"name": "main", "image": image, **PROBE}]
        return self.client.create(PODS, {"metadata": metadata, "spec": {"containers": containers, **spec}})

    def patch(self, patch, name="app", **options):
        return self.client.patch(PODS, self.namespace, name, patch, type="strategic", **options)

    def status(self, name="app"):
        pod = self.client.get(PODS, self.namespace, name)
        return pod.to_dict()["status"] if pod else {}

    def main(self, name="app"):
        return self.status(name).get("containerStatuses", [{}])[0]

    def condition(self, kind, name="app"):
        return next(
            (condition for condition in self.status(name).get("conditions", ()) if condition["type"] == kind),
            {},
        )

    def ready(self, name="app"):
        return self.condition("Ready", name).get("status") == "True"


@pytest.fixture
def pods(client, namespace):
    return Pods(client, namespace)


def test_pods_get_ready_on_loopback_addresses_of_their_own(pods):
    names = ["a", "b", "c"]
    for name in names:
        pods.create(name, initContainers=[{"name": "prepare", "image": "busybox"}])
    eventually(lambda: all(map(pods.ready, names)))
    addresses = {ipaddress.ip_address(pods.status(name)["podIP"]) for name in names}
    assert len(addresses) == 3
    assert all(address.is_loopback for address in addresses)
    assert pods.status("a")["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0


def test_a_pod_at_rest_is_not_written_to(pods, client, namespace):
    pods.create()
    eventually(pods.ready)
    poked = pods.patch({"metadata": {"labels": {"poke": "yes"}}})
    consistently(lambda: client.get(PODS, namespace, "app").resource_version == poked.resource_version, 0.5)


def test_the_real_scheduler_places_the_pods(pods):
    pods.create("zoned", nodeSelector={"topology.kubernetes.io/zone": "zone-b"})
    pods.create("homeless", nodeSelector={"disk": "none"})
    eventually(lambda: pods.ready("zoned"))
    assert pods.client.get(PODS, pods.namespace, "zoned").to_dict()["spec"]["nodeName"] == "node-1"
    eventually(lambda: pods.condition("PodScheduled", "homeless").get("reason") == "Unschedulable")


def test_ready_follows_a_readiness_gate_that_survives_an_in_place_update(pods):
    def set_gate(truth):
        pods.patch(
            {"status": {"conditions": [{"type": "example.com/open", "status": truth}]}}, subresource="status"
        )

    pods.create(readinessGates=[{"conditionType": "example.com/open"}])
    eventually(lambda: pods.condition("Ready").get("reason") == "ReadinessGatesNotReady")
    set_gate("True")
    eventually(pods.ready)
    assert "reason" not in pods.condition("Ready")
    address = pods.status()["podIP"]

    pods.patch({"spec": {"containers": [{"name": "main", "image": "shop:v2"}]}})
    eventually(lambda: pods.main()["restartCount"] == 1 and pods.ready())
    assert pods.main()["image"] == "docker.io/library/shop:v2"
    assert pods.status()["podIP"] == address

    set_gate("False")
    eventually(lambda: not pods.ready())


@needs_kubernetes("1.34", "A pod's observedGeneration")
def test_a_pods_status_names_the_generation_that_it_describes(pods):
    pods.create()
    pods.patch({"spec": {"containers": [{"name": "main", "image": "shop:v2"}]}})
    eventually(lambda: pods.status().get("observedGeneration") == 2)


def test_a_missing_secret_holds_the_pod_until_it_comes(pods, client, namespace):
    pods.create(volumes=[{"name": "keys", "secret": {"secretName": "keys"}}])
    notes = lambda: [event.to_dict().get("note", "") for event in client.list(EVENTS, namespace)]  # noqa: E731
    eventually(lambda: any('secret "keys" not found' in note for note in notes()))
    assert pods.main()["state"] == {"waiting": {"reason": "ContainerCreating"}}
    client.create(SECRETS, {"metadata": {"namespace": namespace, "name": "keys"}})
    eventually(pods.ready)


def test_a_finalizer_keeps_a_deleted_pod_after_its_containers_have_ended(pods, client, namespace):
    pods.create(metadata={"finalizers": ["example.com/keep"]})
    eventually(pods.ready)
    client.delete(PODS, namespace, "app")
    eventually(lambda: pods.status()["phase"] == "Succeeded")
    assert not pods.ready()
    client.patch(PODS, namespace, "app", {"metadata": {"finalizers": None}})
    eventually(lambda: client.get(PODS, namespace, "app") is None)


def test_failures_can_be_staged(pods, sandbox, namespace):
    sandbox.kubelet.hold(namespace, "app")
    pods.create()
    eventually(pods.main)
    consistently(lambda: pods.status()["phase"] == "Pending", 0.3)
    sandbox.kubelet.release(namespace, "app")
    eventually(pods.ready)

    sandbox.kubelet.crash(namespace, "app", code=9)
    eventually(lambda: pods.main()["restartCount"] == 1 and pods.ready())
    assert pods.main()["lastState"]["terminated"]["exitCode"] == 9

    sandbox.kubelet.set_ready(namespace, "app", False)
    eventually(lambda: not pods.ready())
    with pytest.raises(SandboxError, match="none of the sandbox's nodes"):
        sandbox.kubelet.crash(namespace, "absent")


def test_claims_of_any_class_are_bound_grown_and_reclaimed(pods, client, namespace):
    claim = {"storageClassName": "never-heard-of", "accessModes": ["ReadWriteOnce"]}
    template = {
        "metadata": {"labels": {"app": "db"}},
        "spec": {"containers": [{"name": "main", "image": "db:1"}]},
    }
    spec = {
        "selector": {"matchLabels": {"app": "db"}},
        "template": template,
        "volumeClaimTemplates": [
            {"metadata": {"name": "data"}, "spec": claim | {"resources": {"requests": {"storage": "1Gi"}}}}
        ],
    }
    client.create(STATEFUL_SETS, {"metadata": {"namespace": namespace, "name": "db"}, "spec": spec})
    eventually(lambda: pods.ready("db-0"))

    larger = {"spec": {"resources": {"requests": {"storage": "5Gi"}}}}
    volume = client.patch(PERSISTENT_VOLUME_CLAIMS, namespace, "data-db-0", larger).to_dict()["spec"][
        "volumeName"
    ]
    stored = lambda: client.get(PERSISTENT_VOLUME_CLAIMS, namespace, "data-db-0").to_dict()  # noqa: E731
    eventually(lambda: stored()["status"]["capacity"] == {"storage": "5Gi"})

    client.delete(STATEFUL_SETS, namespace, "db")
    client.delete(PERSISTENT_VOLUME_CLAIMS, namespace, "data-db-0")
    eventually(lambda: client.get(PERSISTENT_VOLUMES, "", volume) is None)
