"""CollaSets: making pods beside the ReplicaSet controller, and updating them in place."""

import time
from collections import defaultdict

from controller.collaset.api.names import COLLA_SETS
from controller.collaset.api.settings import MIN_INTERVAL
from controller.kube.resources import PODS
from tests.benchmarks import manifests
from tests.benchmarks.lab import cluster, new_namespace, operator, replica_set_controller, require
from tests.benchmarks.machine import busy_seconds
from tests.benchmarks.watchers.ours import REPLICA_SETS

_MOST_REPLICAS = 10_000
_NEW_IMAGE = "registry.example.com/shop/web:1.28.0"


def scale(plan):
    """No scheduler runs, so the pods stay pending. Each controller runs only in its own turn."""
    size = plan.size(1000)
    figures = defaultdict(list, pods=size)
    with cluster() as sandbox:
        for _ in range(plan.repeats):
            with replica_set_controller(sandbox) as go:
                _scale_up(sandbox, go, REPLICA_SETS, size, figures, "go")
            _remove_all(sandbox)
            with operator(sandbox, "--controllers=collaset") as ours:
                _scale_up(sandbox, ours, COLLA_SETS, size, figures, "ours")
            pod = sandbox.client.list(PODS)[0]
            _remove_all(sandbox)
            for label, template in (("go json", None), ("go alike", manifests.template_like(pod))):
                with replica_set_controller(sandbox, "--kube-api-content-type=application/json") as go:
                    _scale_up(sandbox, go, REPLICA_SETS, size, figures, label, template)
                _remove_all(sandbox)
    if 10 * size <= _MOST_REPLICAS:
        # A server each, since deleting this many pods takes longer than one request may.
        with cluster() as sandbox, replica_set_controller(sandbox) as go:
            _scale_up(sandbox, go, REPLICA_SETS, 10 * size, figures, "go large")
            for _ in range(plan.repeats):
                _scale_up(sandbox, go, REPLICA_SETS, size, figures, "go crowded")
        with cluster() as sandbox, operator(sandbox, "--controllers=collaset") as ours:
            _scale_up(sandbox, ours, COLLA_SETS, 10 * size, figures, "large")
            for _ in range(plan.repeats):
                _scale_up(sandbox, ours, COLLA_SETS, size, figures, "ours crowded")
    return figures


def _scale_up(sandbox, subject, resource, size, figures, label, template=None):
    client, namespace = sandbox.client, new_namespace(sandbox)
    manifest = manifests.set_of_pods(namespace, "web", 0)
    if template:
        manifest["spec"]["template"] = template
    client.create(resource, manifest)
    subject.until("the set is seen", lambda: status(client, resource, namespace).get("observedGeneration"))
    time.sleep(4 * MIN_INTERVAL)  # or the change would wait for the syncs that follow the set's creation
    cpu, memory = subject.cpu_at_rest(), subject.memory()
    others, began = busy_seconds() - subject.cpu(), time.monotonic()
    client.patch(resource, namespace, "web", {"spec": {"replicas": size}})
    subject.until(
        "its status has all pods",
        lambda: status(client, resource, namespace).get("replicas") == size,
        every=0.03,
    )
    figures[f"{label} seconds"].append(time.monotonic() - began)
    figures[f"{label} servers"].append(busy_seconds() - subject.cpu() - others)
    figures[f"{label} cpu"].append(subject.cpu_at_rest() - cpu)
    figures[f"{label} memory"].append(subject.memory() - memory)
    require(len(client.list(PODS, namespace)) == size, f"{subject.name} did not make exactly {size} pods")


def _remove_all(sandbox):
    """Or the next controller would start with them in its cache."""
    client = sandbox.client
    for resource in (REPLICA_SETS, COLLA_SETS):
        for each in client.list(resource):
            client.patch(resource, each.namespace, each.name, {"metadata": {"finalizers": None}})
            client.delete(resource, each.namespace, each.name)
            sandbox.kubectl("delete", f"--raw=/api/v1/namespaces/{each.namespace}/pods")


def update(plan):
    """With the real scheduler and simulated nodes. The sets ask for all pods at once, with no delay."""
    size = plan.size(1000, multiple_of=10)
    figures = defaultdict(list, pods=size)
    with cluster(scheduler=True, kubelet=True, audit=True) as sandbox:
        journal = sandbox.state / "update.journal"
        _update(sandbox, size // 10, plan.repeats, figures, "small")
        _update(sandbox, size // 10, plan.repeats, figures, "journal", f"--journal={journal}")
        _update(sandbox, size, 1, figures, "large")
        if plan.long and 10 * size <= _MOST_REPLICAS:
            _update(sandbox, 10 * size, 1, figures, "tenfold")
    return figures


def _update(sandbox, size, repeats, figures, label, *flags):
    client, namespace = sandbox.client, new_namespace(sandbox)

    def rolled_out(generation):
        now = status(client, COLLA_SETS, namespace)
        done = now.get("updatedAvailableReplicas") == size and not now.get("operatingReplicas")
        return done and now.get("observedGeneration") == generation

    def journal_bytes():
        return sum(path.stat().st_size for path in sandbox.state.glob("update.journal*"))

    with operator(sandbox, "--controllers=collaset", f"--watch-namespace={namespace}", *flags) as ours:
        empty = ours.memory()
        manifest = manifests.set_of_pods(namespace, "web", size)
        manifest["spec"]["updateStrategy"] = manifests.without_delays("100%")
        client.create(COLLA_SETS, manifest)
        ours.until("all pods are available", lambda: rolled_out(1), every=0.2)
        uids = {pod.uid for pod in client.list(PODS, namespace)}
        for generation in range(2, 2 + repeats):
            image = f"{_NEW_IMAGE}-{generation}"
            cpu, sent, written, began = (
                ours.cpu_at_rest(),
                len(ours.requests()),
                journal_bytes(),
                time.monotonic(),
            )
            client.patch(
                COLLA_SETS, namespace, "web", {"spec": {"template": manifests.template("web", image)}}
            )
            ours.until("all pods are updated", lambda wanted=generation: rolled_out(wanted), every=0.2)
            figures[f"{label} seconds"].append(time.monotonic() - began)
            figures[f"{label} cpu"].append((ours.cpu_at_rest() - cpu) / size)
            figures[f"{label} memory"].append(ours.memory("VmHWM") - empty)
            figures[f"{label} bytes"].append((journal_bytes() - written) / size)
            writes = [each for each in ours.requests()[sent:] if each.writes and each.resource != "leases"]
            for kind, count in _kinds_of(writes).items():
                figures[f"{label} {kind}"].append(count / size)
            pods = client.list(PODS, namespace)
            images = {pod.to_dict()["status"]["containerStatuses"][0]["image"] for pod in pods}
            require({pod.uid for pod in pods} == uids, "pods were recreated")
            require(images == {image}, f"the pods run {images}")


def _kinds_of(writes):
    to_pods = [each for each in writes if each.resource.partition("/")[0] == "pods"]
    events = sum(each.resource == "events" for each in writes)
    refused = sum(each.code == 409 for each in to_pods)
    return {
        "pod writes": len(to_pods) - refused,
        "conflicts": refused,
        "events": events,
        "other writes": len(writes) - len(to_pods) - events,
    }


def status(client, resource, namespace, name="web"):
    return client.get(resource, namespace, name).to_dict().get("status", {})
