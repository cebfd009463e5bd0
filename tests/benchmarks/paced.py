"""A rollout of one pod at a time, at two sizes. A pod should cost the same in both."""

import time
from collections import defaultdict
from contextlib import contextmanager

from controller.collaset.api.names import SERVICE_AVAILABLE
from controller.kube.resources import PODS
from informers import InformerFactory, Scope
from tests.benchmarks.cells import kilobytes, milliseconds, seconds, times, verdict
from tests.benchmarks.collasets import Sets
from tests.benchmarks.etcd import stored_bytes
from tests.benchmarks.lab import cluster, new_namespace, operator, require

_KINDS = {"pods": "pods", "collasets": "the set", "resourcecontexts": "the ID pool", "events": "events"}


def paced(plan):
    size = plan.size(400, multiple_of=10)
    figures = defaultdict(list, pods=size)
    with cluster(scheduler=True, kubelet=True) as sandbox, Sets(sandbox) as sets:
        for label, pods in (("small", size // 10), ("large", size)):
            for measure, value in _roll_out(sandbox, sets, pods).items():
                figures[f"{label} {measure}"].append(value / pods)
    return figures


def _roll_out(sandbox, sets, size):
    namespace = new_namespace(sandbox)
    with operator(sandbox, "--controllers=collaset", f"--watch-namespace={namespace}") as ours:
        # What a process does only once would make the small size look dear, and so the ratio good.
        first = sets.create(namespace, "first", 2, max_unavailable=1)
        web = sets.create(namespace, "web", size, max_unavailable=1)
        ours.until("all pods are available", lambda: sets.has_reached(first) and sets.has_reached(web))
        first = sets.update(first)
        ours.until("the first set is updated", lambda: sets.has_reached(first))
        before, idle = _images(sandbox, web), ours.idle_cores()
        with _most_unavailable(sandbox, namespace) as most, stored_bytes(sandbox, namespace) as stored:
            cpu, began = ours.cpu(), time.monotonic()
            web = sets.update(web)
            ours.until("all pods are updated", lambda: sets.has_reached(web))
            elapsed = time.monotonic() - began
            cpu = ours.cpu_at_rest() - cpu - idle * (time.monotonic() - began)
    image = web.to_dict()["spec"]["template"]["spec"]["containers"][0]["image"]
    require(most == [1], f"{most[0]} pods were unavailable at once, with a budget of 1")
    require(len(before) == size, f"the set had {len(before)} of {size} pods")
    require(_images(sandbox, web) == dict.fromkeys(before, image), "not every pod was updated in place")
    require(stored["pods"], "the watch on etcd has missed the pods")
    by_kind = {f"bytes of {kind}": stored[kind] for kind in _KINDS}
    return {"cpu": cpu, "seconds": elapsed, "bytes": stored.total(), **by_kind}


def _images(sandbox, owner):
    """The image that each pod of the set runs, by UID."""
    return {
        pod.uid: pod.to_dict()["status"]["containerStatuses"][0]["image"]
        for pod in sandbox.client.list(PODS, owner.namespace)
        if pod.controller.uid == owner.uid
    }


@contextmanager
def _most_unavailable(sandbox, namespace):
    """Gives a list of one number, which follows every version of the namespace's pods."""
    unavailable, most = set(), [0]

    def count(event):
        is_available = event.type != "deleted" and _is_available(event.object)
        (unavailable.discard if is_available else unavailable.add)(event.object.name)
        most[0] = max(most[0], len(unavailable))

    factory = InformerFactory(sandbox.cluster.transport)
    factory.informer(Scope(PODS, namespace)).add_handler(count)
    factory.start()
    try:
        factory.wait_for_sync()
        yield most
    finally:
        factory.stop()


def _is_available(pod):
    conditions = pod.to_dict()["status"].get("conditions", ())
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    return is_ready and SERVICE_AVAILABLE in pod.labels and not pod.deleting


def lines(f):
    def line(work, measure, unit, limit=None):
        large, small = f[f"large {measure}"], f[f"small {measure}"]
        target = (f"{limit:g}x", verdict(large <= limit * small)) if limit else ("", "")
        return work, unit(large), f"{f['pods'] // 10} pods: {unit(small)}", times(large, small), *target

    yield line(f"Update {f['pods']:,} pods with `maxUnavailable: 1`: CPU a pod", "cpu", milliseconds, 1.1)
    yield line("The same: bytes that etcd stores a pod", "bytes", kilobytes, 1.1)
    for kind, text in _KINDS.items():
        yield line(f"Of those, for {text}", f"bytes of {kind}", kilobytes)
    yield line("The same: time a pod", "seconds", seconds)
