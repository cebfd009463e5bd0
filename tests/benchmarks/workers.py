"""What more workers buy, where syncs wait for an outside server and where they do not."""

import time
from collections import defaultdict

from controller.collaset.api.names import COLLA_SETS
from controller.kube.resources import PODS
from controller.sandbox.datadog.server import DatadogServer
from controller.slo.api.spec import DATADOG_SLOS
from tests.benchmarks import manifests
from tests.benchmarks.lab import cluster, in_parallel, new_namespace, operator, require

COUNTS = (1, 4, 16)
_REPLY_SECONDS = 0.1
_PODS_A_SET = 3


class _DistantDatadog(DatadogServer):
    def _serve(self, call, handler):
        time.sleep(_REPLY_SECONDS)
        super()._serve(call, handler)


def workers(plan):
    size = plan.size(48)
    figures = defaultdict(list, objects=size)
    with cluster() as sandbox:
        for count in COUNTS:
            namespaces = [new_namespace(sandbox) for _ in range(plan.repeats)]
            flags = (
                "--controllers=collaset,slo",
                f"--workers={count}",
                f"--watch-namespace={','.join(namespaces)}",
            )
            with _DistantDatadog() as datadog, operator(sandbox, *flags, **datadog.environment) as ours:
                for namespace in namespaces:
                    figures[f"slos {count}"].append(_make_slos(sandbox.client, ours, namespace, size))
                    figures[f"sets {count}"].append(_make_sets(sandbox.client, ours, namespace, size))
                require(len(datadog.slos()) == size * plan.repeats, "not one SLO for each resource")
    return figures


def _make_slos(client, ours, namespace, size):
    wanted = [manifests.slo(namespace, f"{namespace}-{n}") for n in range(size)]
    return _time(client, ours, DATADOG_SLOS, wanted, lambda status: status.get("syncStatus") == "OK")


def _make_sets(client, ours, namespace, size):
    wanted = [manifests.set_of_pods(namespace, f"web-{n}", _PODS_A_SET) for n in range(size)]
    seconds = _time(client, ours, COLLA_SETS, wanted, lambda status: status.get("replicas") == _PODS_A_SET)
    require(len(client.list(PODS, namespace)) == size * _PODS_A_SET, "the sets have the wrong number of pods")
    return seconds


def _time(client, ours, resource, wanted, is_done):
    def all_done():
        found = client.list(resource, wanted[0]["metadata"]["namespace"])
        return all(is_done(each.to_dict().get("status", {})) for each in found)

    ours.cpu_at_rest()
    began = time.monotonic()
    in_parallel(lambda manifest: client.create(resource, manifest), wanted)
    ours.until(f"all {resource.plural} are synced", all_done)
    return time.monotonic() - began
