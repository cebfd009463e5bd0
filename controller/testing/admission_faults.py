"""Reruns a scenario while admission refuses or rewrites its writes, or while a quota is full.

While the fault lasts, objects and writes must come to an end, and unfinished work must not be reported as done:
a condition must name the cause. Once it ends, with no event to help, the run must reach the usual end state.

The fault begins when the scenario's `change` returns. Each check raises `AssertionError`, naming the fault, or
returns how many runs it made. With `resources`, only those kinds are disturbed.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, get_args

from controller.kube.client import Request, Verb
from controller.kube.resources import PODS
from controller.testing import webhooks
from controller.testing.cluster import FakeCluster
from controller.testing.fault_injector import Act
from controller.testing.lasting import Baseline, LastingFault, baseline, run_under
from controller.testing.runs import Scenario, naming_fault, spread
from informers import ApiError, BadRequest, Forbidden, Invalid, Manifest, Resource

Rewrite = Literal["add fields", "keep content", "keep labels and annotations", "change a selected label"]

_Begin = Callable[[FakeCluster], LastingFault]
_Edit = Callable[[Resource, Manifest | None, Manifest], None]

_POLICY = "refuse-all.example.com"
# Gatekeeper answers 403, a ValidatingAdmissionPolicy 422, and a webhook that names no code 400.
_REFUSALS: dict[int, type[ApiError]] = {403: Forbidden, 422: Invalid, 400: BadRequest}


class _Operation(NamedTuple):
    verb: Verb
    resource: Resource
    subresource: str

    @classmethod
    def of(cls, request: Request) -> "_Operation":
        return cls(request.verb, request.resource, request.subresource)

    def __str__(self) -> str:
        return f"{self.verb} {self.resource.kind} {self.subresource}".rstrip()


def refusing_admission(
    scenario: Scenario, *, moments: int = 2, resources: Collection[Resource] | None = None
) -> int:
    """Refuses each verb on each kind in turn, dry runs included. A condition must quote the refusal.

    It is refused from the start with each of the codes 403, 422 and 400, and with 403 from `moments - 1` later writes.
    """
    expected = baseline(scenario)
    changes = [request for request in expected.requests if request.verb not in ("get", "list")]
    faults: dict[str, _Begin] = {}
    for operation in dict.fromkeys(map(_Operation.of, changes)):
        if resources is None or operation.resource in resources:
            writes = [
                request for request in changes if request.writes and _Operation.of(request) == operation
            ]
            for allowed in spread(moments, writes):
                for code in [403] if allowed else _REFUSALS:
                    name = f"{operation} is refused with {code} from write {allowed + 1}"
                    faults[name] = partial(_refuse, operation, allowed, code)
    return _sweep(scenario, expected, faults)


def full_quota(scenario: Scenario, *, resources: Collection[Resource] | None = None) -> int:
    """Limits the number of objects of each kind that gets created, also by actors. A condition must say "quota".

    The quota is just full, has room for one more, or is exceeded by one, so that a deleted object cannot return.
    """
    expected = baseline(scenario)
    created = Counter(change.new.resource for change in expected.history if change.old is None)
    faults: dict[str, _Begin] = {
        f"the quota of {resource} has room for {room}": partial(_limit, resource, room)
        for resource, count in created.items()
        if resources is None or resource in resources
        for room in (0, 1, -1)
        if room < count
    }
    return _sweep(scenario, expected, faults)


def rewriting_admission(
    scenario: Scenario,
    *,
    rewrites: Collection[Rewrite] = get_args(Rewrite),
    resources: Collection[Resource] | None = None,
) -> int:
    """Lets a webhook add fields to all objects, undo the updates of each kind, or change a label that selects it.

    Added fields must hold nothing up. For the rest, a condition must name a rewritten object or the label.
    One new object whose label was changed may be deleted again.
    """
    if unknown := set(rewrites) - set(get_args(Rewrite)):
        raise ValueError(f"rewrites must be among {get_args(Rewrite)}, not {sorted(unknown)}")
    scenario = _ignoring_additions(scenario)
    expected = baseline(scenario)
    faults: dict[str, _Begin] = {}
    if "add fields" in rewrites:
        faults["a webhook adds fields"] = partial(_add_fields, resources)
    for rewrite, resource, label, edit in _harmful_rewrites(expected):
        if rewrite in rewrites and (resources is None or resource in resources):
            faults[f"a webhook on {resource}: {rewrite} {label}".rstrip()] = partial(
                _rewrite, resource, label, edit
            )
    return _sweep(scenario, expected, faults)


def _sweep(scenario: Scenario, expected: Baseline, faults: dict[str, _Begin]) -> int:
    if not faults:
        raise AssertionError("the scenario makes no write that this fault could disturb")
    for name, begin in faults.items():
        with naming_fault(name):
            run_under(scenario, expected, begin)
    return len(faults)


def _refuse(operation: _Operation, allowed: int, code: int, cluster: FakeCluster) -> LastingFault:
    def intercept(act: Act) -> None:
        nonlocal allowed
        if isinstance(act, Request) and _Operation.of(act) == operation:
            if not allowed:
                raise _REFUSALS[code](f'admission webhook "{_POLICY}" denied the request', code=code)
            allowed -= act.writes

    cluster.injector.interceptors.append(intercept)
    reporting = [controller.resource for controller in cluster.controllers if controller.synced_condition]
    hides_status = operation.subresource == "status" and operation.resource in reporting
    return LastingFault(
        partial(cluster.injector.interceptors.remove, intercept), None if hides_status else [_POLICY]
    )


def _limit(resource: Resource, room: int, cluster: FakeCluster) -> LastingFault:
    most = max(len(cluster.list(resource)) + room, 0)

    def admit(request: Request, new: Manifest) -> None:
        if (
            request.resource == resource
            and not _stored(cluster, request)
            and len(cluster.list(resource)) >= most
        ):
            name = new["metadata"].get("generateName") or request.name
            limit = f"count/{resource.plural}"
            raise Forbidden(
                f'{resource.plural} "{name}" is forbidden: exceeded quota: objects, requested: {limit}=1, '
                f"used: {limit}={len(cluster.list(resource))}, limited: {limit}={most}",
                code=403,
            )

    cluster.api.admission.append(admit)
    return LastingFault(partial(cluster.api.admission.remove, admit), ["quota"])


def _ignoring_additions(scenario: Scenario) -> Scenario:
    def mask(manifest: Manifest) -> Manifest | None:
        masked = scenario.mask(manifest)
        return masked and webhooks.without_additions(masked)

    return replace(scenario, mask=mask)


def _add_fields(resources: Collection[Resource] | None, cluster: FakeCluster) -> LastingFault:
    def admit(request: Request, new: Manifest) -> None:
        # Actors' creates pass through it too, since that is how a StatefulSet's pod gets a sidecar.
        applies = request.verb == "create" or _is_controllers(cluster, request)
        if applies and not request.subresource and (resources is None or request.resource in resources):
            webhooks.add_fields(request.resource, _stored(cluster, request), new)

    cluster.api.admission.append(admit)
    return LastingFault(partial(cluster.api.admission.remove, admit), causes=())


def _rewrite(resource: Resource, label: str, edit: _Edit, cluster: FakeCluster) -> LastingFault:
    causes = {label} if label else set()

    def admit(request: Request, new: Manifest) -> None:
        if request.resource == resource and not request.subresource and _is_controllers(cluster, request):
            edit(resource, _stored(cluster, request), new)
            causes.add(new["metadata"]["name"])

    cluster.api.admission.append(admit)
    return LastingFault(partial(cluster.api.admission.remove, admit), causes, resource.kind if label else "")


def _harmful_rewrites(expected: Baseline) -> Iterator[tuple[Rewrite, Resource, str, _Edit]]:
    """The rewrites that would alter a write of the undisturbed run, each with its kind and any label."""
    writes = [request for request in expected.requests if request.writes and not request.subresource]
    for resource in dict.fromkeys(write.resource for write in writes if write.verb in ("patch", "replace")):
        updates = [
            (change.old.to_dict(), change.new.to_dict())
            for change in expected.history
            if change.old and change.new.resource == resource
        ]
        if any(webhooks.content_of(old) != webhooks.content_of(new) for old, new in updates):
            yield "keep content", resource, "", webhooks.keep_content
        if any(webhooks.marks_of(old) != webhooks.marks_of(new) for old, new in updates):
            yield "keep labels and annotations", resource, "", webhooks.keep_marks
    for resource in dict.fromkeys(
        write.resource for write in writes if write.verb == "create" or write.patch_type == "apply"
    ):
        made = (
            change.new for change in expected.history if not change.old and change.new.resource == resource
        )
        for label in sorted(
            _selected(expected.cluster, resource) & {key for obj in made for key in obj.labels}
        ):
            yield "change a selected label", resource, label, partial(webhooks.change_label, label)


def _selected(cluster: FakeCluster, resource: Resource) -> set[str]:
    """The labels that the watches on this kind select by. For pods, also those of `spec.selector.matchLabels`."""
    labels: set[str] = set()
    for controller in cluster.controllers:
        watches = (watch for watch in controller.watches if watch.resource == resource)
        labels.update(term.key for watch in watches for term in watch.selector.requirements)
        for owner in cluster.list(controller.resource) if resource == PODS else ():
            selector = owner.to_dict().get("spec", {}).get("selector")
            labels.update(selector.get("matchLabels", ()) if isinstance(selector, dict) else ())
    return labels


def _is_controllers(cluster: FakeCluster, request: Request) -> bool:
    return any(act is request for act in cluster.injector.acts[-1:])


def _stored(cluster: FakeCluster, request: Request) -> Manifest | None:
    found = cluster.api.find(request.resource, request.namespace, request.name)
    return found.to_dict() if found and request.verb != "create" else None
