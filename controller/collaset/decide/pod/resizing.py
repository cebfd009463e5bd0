"""Resizing a running pod: what to ask for, whether a container restarts for it, and how far the kubelet is."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.api.sizes import Amount, Amounts, amounts_in
from controller.collaset.templates.render import Difference, field_of, long_running
from controller.kube.jsondiff import patched
from controller.kube.pod_status import PodCondition
from controller.kube.quantity import QuantityError, parse_quantity

#: How long a resize may stay deferred, or keep failing, before it is given up.
PATIENCE = 60.0

_PENDING, _IN_PROGRESS = "PodResizePending", "PodResizeInProgress"


class Resize(NamedTuple):
    amounts: Amounts
    #: The first field that changes.
    field: str
    #: Whether a container's `resizePolicy` restarts it.
    restarts: bool
    #: The field that needs a new pod after all, or "".
    immutable: str


def planned(pod: Pod, difference: Difference, spec: Json) -> Resize | None:
    """The resize that gives the pod the amounts of `spec`. It takes back an unfinished one, if need be."""
    containers = {container["name"]: container for container in long_running(spec)}
    begun = pod.sizes.intent.amounts if pod.sizes else ()
    changing = sorted(amount for amount in {*difference.amounts, *begun} if amount.container in containers)
    if not changing:
        return None
    wanted = amounts_in(containers.values())
    restarting = {amount.container for amount in changing if _restarts(containers[amount.container], amount)}
    obstacles = [
        *((amount, "which loses a request or limit") for amount in changing if amount not in wanted),
        *(
            (amount, "which a variable reads")
            for amount in _read(spec, changing, restarting | {*difference.images})
        ),
    ]
    causes = (f"{field_of(spec, amount.container)}.resources, {why}," for amount, why in obstacles)
    return Resize(
        {amount: wanted[amount] for amount in changing if amount in wanted},
        f"{field_of(spec, changing[0].container)}.resources",
        bool(restarting),
        next(causes, ""),
    )


def _restarts(container: Json, amount: Amount) -> bool:
    policy = {"resourceName": amount.resource, "restartPolicy": "RestartContainer"}
    return policy in container.get("resizePolicy", ())


def _read(spec: Json, changing: Iterable[Amount], restarting: set[str]) -> list[Amount]:
    """The amounts that a container has in a variable, such as GOMAXPROCS, which only a restart would change."""
    read = {
        (source.get("containerName") or container["name"], source.get("resource"))
        for container in (*spec["containers"], *spec.get("initContainers", ()))
        if container["name"] not in restarting
        for variable in container.get("env", ())
        if (source := variable.get("valueFrom", {}).get("resourceFieldRef"))
    }
    return [amount for amount in changing if (amount.container, f"{amount.part}.{amount.resource}") in read]


def patch_for(live: Json, amounts: Amounts) -> Json:
    """The merge patch for `pods/resize`. `live` is the pod's spec, since such a patch replaces whole lists."""

    def resized(container: Json) -> Json:
        for (name, part, resource), quantity in amounts.items():
            if name == container["name"]:
                container = patched(container, {"resources": {part: {resource: quantity}}})
        return container

    groups = (group for group in ("containers", "initContainers") if group in live)
    return {"spec": {group: [resized(container) for container in live[group]] for group in groups}}


def unmet(amounts: Amounts, present: Mapping[Amount, str]) -> list[Amount]:
    """The amounts that differ. They are compared by value, since 1Ki is also spelt 1024."""
    return [
        amount for amount, quantity in amounts.items() if not _is_equal(quantity, present.get(amount, ""))
    ]


def _is_equal(one: str, other: str) -> bool:
    try:
        return parse_quantity(one) == parse_quantity(other)
    except QuantityError:
        return False


def is_sent(pod: Pod, resize: Resize) -> bool:
    return pod.sizes is not None and not unmet(resize.amounts, pod.sizes.asked)


def is_done(pod: Pod, resize: Resize) -> bool:
    """Whether the kubelet has applied the resize. A container that has not been made yet starts with the new size."""
    if pod.sizes is None or not is_sent(pod, resize) or _condition(pod):
        return False
    return not any(
        amount.container in pod.sizes.reported for amount in unmet(resize.amounts, pod.sizes.given)
    )


def given_up_at(pod: Pod) -> float | None:
    """When a resize that has been sent counts as failed. None while the kubelet has no objection."""
    condition = _condition(pod)
    if pod.sizes is None or condition is None or not condition.reason:
        return None
    # A condition of an older generation may be about the resize before this one.
    if is_infeasible(pod) and condition.observed_generation >= pod.sizes.generation:
        return 0.0
    changed = condition.last_transition_time.timestamp() if condition.last_transition_time else 0.0
    return max(pod.sizes.intent.since, changed) + PATIENCE


def is_infeasible(pod: Pod) -> bool:
    condition = _condition(pod)
    return condition is not None and condition.reason == "Infeasible"


def objection(pod: Pod) -> str:
    """Why the kubelet has not applied the resize, in its own words; or ""."""
    condition = _condition(pod)
    return f"{condition.reason}: {condition.message}".strip(": ") if condition else ""


def _condition(pod: Pod) -> PodCondition | None:
    return next(
        (pod.status.condition(kind) for kind in (_PENDING, _IN_PROGRESS) if pod.status.holds(kind)), None
    )
