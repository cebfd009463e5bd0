"""Namespaces that last for a test, or for a few."""

import contextlib
import itertools
import re

from controller.kube.resources import (
    CONFIG_MAPS,
    CUSTOM_RESOURCE_DEFINITIONS,
    NAMESPACES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from informers import Conflict, NotFound, Resource
from tests.support.sandbox.polling import eventually

_serial = itertools.count(1)
_deleted = []


def create(client, hint):
    words = re.findall(r"[a-z0-9]+", hint.lower())
    name = f"t{next(_serial)}-{'-'.join(words)}"[:24].rstrip("-")
    client.create(NAMESPACES, {"metadata": {"name": name}})
    eventually(lambda: client.get(SERVICE_ACCOUNTS, name, "default"), what="ready for pods")
    return name


def new_faults(sandbox, known):
    """The faults not in `known`, except in disposed namespaces, whose clusters go down as they are deleted."""
    return [new for new in sandbox.faults() if new not in known and not any(old in new for old in _deleted)]


def dispose_of(client, namespace):
    """Delete the namespace and strip our finalizers, which the stopped operator can no longer remove."""
    _deleted.append(f"{namespace}/")
    with contextlib.suppress(NotFound, Conflict):  # The test has deleted it.
        client.delete(NAMESPACES, "", namespace)
    resources = [PODS, CONFIG_MAPS, SECRETS, PERSISTENT_VOLUME_CLAIMS]
    for crd in client.list(CUSTOM_RESOURCE_DEFINITIONS):
        spec = crd.to_dict()["spec"]
        if spec["scope"] == "Namespaced":
            names = spec["names"]
            resources.append(
                Resource(spec["group"], spec["versions"][0]["name"], names["plural"], names["kind"])
            )
    for resource in resources:
        with contextlib.suppress(NotFound):  # Its CRD is being deleted.
            for obj in client.list(resource, namespace):
                if set(obj.finalizers) - {"kubernetes.io/pvc-protection"}:
                    with contextlib.suppress(NotFound):
                        client.patch(resource, namespace, obj.name, {"metadata": {"finalizers": None}})
