"""The manifests that run a user's controllers in a cluster, with the least rights that they need."""

from collections.abc import Sequence
from typing import Any

from controller.kube.resources import LEASES
from controller.runtime.definition import Controller, Rule
from controller.runtime.manifests.rbac import policy_rules, rules_of
from informers import Manifest

_RBAC = "rbac.authorization.k8s.io"


def installation(
    controllers: Sequence[Controller[Any]],
    *,
    name: str,
    namespace: str,
    image: str,
    arguments: Sequence[str],
    watched: Sequence[str] = (),
) -> list[Manifest]:
    """An account, its rights and a Deployment. With `watched`, it has rights on namespaced kinds only there."""
    account = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
    rules = [rule for controller in controllers for rule in rules_of(controller)]
    local = [rule for rule in rules if watched and rule.resource.namespaced]
    # Kubernetes cannot limit creation to a name.
    lease = [Rule(LEASES, ("create",)), Rule(LEASES, ("get", "update"), names=(name,))]
    # The namespace in the name keeps two installations from sharing a role.
    role = f"{name}.{namespace}"
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _metadata(name, namespace)},
        *_grant(account, role, "", [rule for rule in rules if rule not in local]),
        *(manifest for place in watched for manifest in _grant(account, role, place, local)),
        *_grant(account, f"{name}-lease", namespace, lease),
        _deployment(name, namespace, image, arguments),
    ]


def _metadata(name: str, namespace: str) -> Manifest:
    return {"name": name, "namespace": namespace} if namespace else {"name": name}


def _grant(account: Manifest, name: str, namespace: str, rules: Sequence[Rule]) -> list[Manifest]:
    """A role and its binding: in one namespace, or with none in the whole cluster."""
    kind = "Role" if namespace else "ClusterRole"
    head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": _metadata(name, namespace)}
    binding = {"kind": f"{kind}Binding", "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name}}
    return [head | {"rules": policy_rules(rules)}, head | binding | {"subjects": [account]}] if rules else []


def _deployment(name: str, namespace: str, image: str, arguments: Sequence[str]) -> Manifest:
    def probe(path: str, **timing: int) -> Manifest:
        return {"httpGet": {"path": path, "port": "probes"}, "timeoutSeconds": 5, **timing}

    labels = {"app.kubernetes.io/name": name}
    container = {
        "name": "controller",
        "image": image,
        "command": ["kubestage"],
        # Kubernetes expands $(NAME) in arguments, unless the dollar sign is doubled.
        "args": [text.replace("$", "$$") for text in ("run", *arguments, f"--leader-election-id={name}")],
        "ports": [{"name": "metrics", "containerPort": 8080}, {"name": "probes", "containerPort": 8081}],
        "startupProbe": probe("/healthz", periodSeconds=2, failureThreshold=60),
        "livenessProbe": probe("/healthz", periodSeconds=20),
        "readinessProbe": probe("/readyz", periodSeconds=5),
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "serviceAccountName": name,
        # Running syncs get 20 s to finish, and the lease is released after them.
        "terminationGracePeriodSeconds": 40,
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(name, namespace) | {"labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
