"""What one tenant's work or trouble costs another."""

import itertools
import socket
import time
from collections import defaultdict

from informers import Resource
from tests.benchmarks.cells import seconds, times, verdict
from tests.benchmarks.collasets import Sets
from tests.benchmarks.lab import cluster, in_parallel, new_namespace, operator, require

_WEBHOOKS = Resource(
    "admissionregistration.k8s.io",
    "v1",
    "validatingwebhookconfigurations",
    "ValidatingWebhookConfiguration",
    namespaced=False,
)
_CONTROLLERS = "--controllers=collaset"
_SMALL, _SICK_SETS, _WEBHOOK_SECONDS = 3, 20, 10
# Longer than a set's `min_interval`, so that a change is synced at once.
_REST_SECONDS = 0.5


def _time(ours, sets, change, *count):
    began, changed = time.monotonic(), change()
    ours.until(f"{changed.key} is done", lambda: sets.has_reached(changed, *count), every=0.005)
    return time.monotonic() - began


def neighbours(plan):
    figures = defaultdict(list, pods=plan.size(200))
    with cluster(scheduler=True, kubelet=True) as sandbox, Sets(sandbox) as sets:
        with operator(sandbox, _CONTROLLERS) as ours:
            large = sets.create(new_namespace(sandbox), "large", figures["pods"])
            small = sets.create(new_namespace(sandbox), "small", _SMALL)
            ours.until("all pods are available", lambda: sets.has_reached(large) and sets.has_reached(small))
            for _ in range(plan.repeats):
                ours.cpu_at_rest()
                time.sleep(_REST_SECONDS)
                figures["update alone"].append(_time(ours, sets, lambda: sets.update(small)))
                figures["update beside"].append(_beside_a_rollout(ours, ours, sets, small, large))
        # With a process for each set, only the servers and the cores are shared.
        with (
            operator(sandbox, _CONTROLLERS, f"--watch-namespace={small.namespace}") as ours,
            operator(sandbox, _CONTROLLERS, f"--watch-namespace={large.namespace}") as other,
        ):
            _time(ours, sets, lambda: sets.update(small))
            for _ in range(plan.repeats):
                figures["update apart"].append(_beside_a_rollout(ours, other, sets, small, large))
        with operator(sandbox, _CONTROLLERS) as ours:
            _beside_a_hung_webhook(sandbox, ours, sets, plan, figures)
    return figures


def _beside_a_rollout(ours, its_operator, sets, small, large):
    rolling = sets.update(large)
    time.sleep(_REST_SECONDS)
    require(not sets.has_reached(rolling), "the large rollout was over before the small one began")
    elapsed = _time(ours, sets, lambda: sets.update(small))
    its_operator.until("the large set is updated", lambda: sets.has_reached(rolling))
    its_operator.cpu_at_rest()
    return elapsed


def _beside_a_hung_webhook(sandbox, ours, sets, plan, figures):
    well, sizes = sets.create(new_namespace(sandbox), "well", 0), itertools.count(_SMALL, _SMALL)
    namespace = new_namespace(sandbox)

    def scale_out():
        time.sleep(_REST_SECONDS)
        return _time(ours, sets, lambda: sets.scale(well, next(sizes)), "replicas")

    # The kernel accepts its connections, and nothing ever answers them.
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        sandbox.client.create(_WEBHOOKS, _webhook(namespace, silent.getsockname()[1]))
        scale_out()
        for _ in range(plan.repeats):
            ours.cpu_at_rest()
            figures["scale alone"].append(scale_out())
        sick = in_parallel(lambda n: sets.create(namespace, f"sick-{n}", 1), range(_SICK_SETS))
        # The first is measured before any sync has failed, and the others while the retries go on.
        figures["scale beside"].append(scale_out())
        for _ in range(plan.repeats - 1):
            time.sleep(_WEBHOOK_SECONDS)
            figures["scale beside"].append(scale_out())
        require(not any(sets.has_reached(each, "replicas") for each in sick), "the webhook let a pod through")


def _webhook(namespace, port):
    hook = {
        "name": "hung.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/"},
        "rules": [
            {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "timeoutSeconds": _WEBHOOK_SECONDS,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return {"metadata": {"name": "hung"}, "webhooks": [hook]}


def lines(f):
    def line(work, measure, alone, limit=None):
        target = (f"{limit}x", verdict(f[measure] <= limit * f[alone])) if limit else ("", "")
        return work, seconds(f[measure]), f"alone: {seconds(f[alone])}", times(f[measure], f[alone]), *target

    work = f"Update a set of {_SMALL} beside an unpaced rollout of {f['pods']} pods"
    yield line(work, "update beside", "update alone", 2)
    yield line("The same, if another process runs that rollout", "update apart", "update alone")
    work = f"Add {_SMALL} pods to a set, beside {_SICK_SETS} sets whose namespace has a hung webhook"
    yield line(work, "scale beside", "scale alone", 2)
