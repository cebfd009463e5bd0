"""Checks controllers' requests against the RBAC rules that they declare, as a strict API server would."""

from functools import cache

from controller.kube.client import Request
from controller.runtime.definition import Rule
from controller.runtime.manifests.rbac import missing, rules_for_owners, rules_of
from controller.testing.cluster import FakeCluster
from controller.testing.fault_injector import Act
from informers import Manifest


def enforce_rights(cluster: FakeCluster) -> None:
    """From now on, a request that the controllers' rules do not allow fails the test.

    It raises `AssertionError`, since a controller may handle a `Forbidden` and so hide it.
    """
    granted = [rule for controller in cluster.controllers for rule in rules_of(controller)]
    not_granted = cache(lambda *needed: missing(needed, granted))
    latest: Request | None = None

    def demand(request: Request, *needed: Rule) -> None:
        if lacking := not_granted(*needed):
            what = f"{request.verb} {request.resource.kind} {request.name}".strip()
            raise AssertionError(f"to {what}, the controllers' rules must grant {', '.join(lacking)}")

    def authorize(act: Act) -> None:
        nonlocal latest
        if isinstance(act, Request):
            latest = act
            verb = "update" if act.verb == "replace" else act.verb
            demand(act, Rule(act.resource, (verb,), act.subresource, () if verb == "create" else (act.name,)))

    def admit(request: Request, new: Manifest) -> None:
        # Admission also sees the requests of the test and its actors.
        if request is not latest:
            return
        found = cluster.api.find(request.resource, request.namespace, request.name)
        old = found.to_dict() if found and request.verb != "create" else None
        if found is None:  # an apply that creates needs both verbs
            demand(request, Rule(request.resource, ("create",)))
        demand(request, *rules_for_owners(request.resource, old, new, cluster.resource_of))

    cluster.injector.interceptors.append(authorize)
    cluster.api.admission.append(admit)
