"""The subresource `pods/resize`, as of Kubernetes 1.34."""

from typing import Any

from controller.kube.jsondiff import round_trip
from controller.kube.quantity import QuantityError, parse_quantity
from informers import Invalid, Manifest

_RESIZABLE = ("cpu", "memory")
_PARTS = ("requests", "limits")


def resized(old: Manifest, wanted: Manifest) -> Manifest:
    """The old pod with the wanted one's resources. All its other changes are dropped. May raise `Invalid`."""
    new: Manifest = round_trip(old)
    asked = {container["name"]: container.get("resources") for container in _containers(wanted)}
    for container in _containers(new):
        if resources := asked.get(container["name"]):
            container["resources"] = resources
        else:
            container.pop("resources", None)
    try:
        problem = _problem(old, new)
    except QuantityError as error:
        problem = str(error)
    if problem:
        raise Invalid(f'Pod "{old["metadata"]["name"]}" is invalid: spec: {problem}', code=422)
    return new


def _problem(old: Manifest, new: Manifest) -> str:
    if _qos_class(old) != _qos_class(new):
        return "Pod QOS Class may not change as a result of resizing"
    statuses = old.get("status", {}).get("containerStatuses", ())
    if any("running" in status["state"] and "resources" not in status for status in statuses):
        return "Pod running on node without support for resize"
    for before, after in zip(_containers(old), _containers(new), strict=True):
        had, gets = _amounts(before), _amounts(after)
        changed = {key for key in had.keys() | gets.keys() if had.get(key) != gets.get(key)}
        if had.keys() - gets.keys():
            return "resource requests and limits cannot be removed"
        if any(name not in _RESIZABLE for _, name in changed):
            return "only cpu and memory resources are mutable"
        if changed and before not in old["spec"]["containers"] and before.get("restartPolicy") != "Always":
            return "resources for non-sidecar init containers are immutable"
        if any(amount > gets.get(("limits", name), amount) for (_, name), amount in gets.items()):
            return "a request must be less than or equal to its limit"
    return ""


def _containers(pod: Manifest) -> list[Manifest]:
    return [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]


def _amounts(container: Manifest) -> dict[tuple[str, str], Any]:
    resources = container.get("resources", {})
    given = {
        "limits": resources.get("limits", {}),
        "requests": resources.get("limits", {}) | resources.get("requests", {}),
    }
    return {(part, name): parse_quantity(amount) for part in _PARTS for name, amount in given[part].items()}


def _qos_class(pod: Manifest) -> str:
    pairs = [
        (amounts.get(("requests", name)), amounts.get(("limits", name)))
        for amounts in map(_amounts, _containers(pod))
        for name in _RESIZABLE
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(limit and request == limit for request, limit in pairs) else "Burstable"
