"""Identities for programs under test, so that the audit log can tell their requests apart."""

from __future__ import annotations

import json
from contextlib import suppress

from controller.kube.client import Client, Request
from controller.kube.resources import NAMESPACES, SERVICE_ACCOUNTS
from informers import AlreadyExists, Resource

_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding", namespaced=False)
_ADMINS, _OTHERS = "sandbox-admins", "sandbox-users"
_YEAR = 365 * 24 * 3600


def prepare(client: Client) -> None:
    """Create the users' namespaces and the admins' binding. Call it early: a binding is not instant."""
    for namespace in (_ADMINS, _OTHERS):
        client.create(NAMESPACES, {"metadata": {"name": namespace}})
    binding = {
        "metadata": {"name": _ADMINS},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": _RBAC, "kind": "Group", "name": f"system:serviceaccounts:{_ADMINS}"}],
    }
    client.create(_CLUSTER_ROLE_BINDINGS, binding)


def username(user: str, *, admin: bool) -> str:
    """The name by which RBAC and the audit log know a user."""
    return f"system:serviceaccount:{_ADMINS if admin else _OTHERS}:{user}"


def issue_token(client: Client, user: str, *, admin: bool) -> str:
    namespace = _ADMINS if admin else _OTHERS
    with suppress(AlreadyExists):
        client.create(SERVICE_ACCOUNTS, {"metadata": {"namespace": namespace, "name": user}})
    body = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": _YEAR},
    }
    reply = client.api.send(Request("create", SERVICE_ACCOUNTS, namespace, user, "token", body))
    return str(json.loads(reply)["status"]["token"])
