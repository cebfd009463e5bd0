"""A small resource for tests of the manager, and reading a process's endpoints."""

import http.client

from prometheus_client.parser import text_string_to_metric_families

from controller.kube.resources import CUSTOM_RESOURCE_DEFINITIONS
from informers import Resource


def widgets_of(namespace):
    """The Widget resource in an API group of the test's own, so that no test sees another's CRD."""
    return Resource(f"{namespace}.test", "v1", "widgets", "Widget")


def install(client, resource):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    }
    names = {"plural": resource.plural, "kind": resource.kind}
    spec = {"group": resource.group, "scope": "Namespaced", "names": names, "versions": [version]}
    client.create(CUSTOM_RESOURCE_DEFINITIONS, {"metadata": {"name": str(resource)}, "spec": spec})


def fetch(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def samples(port):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def metric(port, metric_name, /, **labels):
    """The sum of the series that have these labels; None if there is none."""
    values = [s.value for s in samples(port) if s.name == metric_name and labels.items() <= s.labels.items()]
    return sum(values) if values else None
