"""Reruns a scenario under faults, and requires each run to end in the same state as the undisturbed one.

Each check raises `AssertionError`, naming the fault and showing the difference, or returns how many runs it made.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import get_args

from controller.kube.client import Request
from controller.testing.cluster import FakeCluster
from controller.testing.fault_injector import Act, Fault, changes_something
from controller.testing.runs import End, Scenario, compare, compare_with_limit, finish, naming_fault, spread
from informers import ApiError, Manifest, Object, Resource, ServerError

# Long enough for several retries on stale data, but below `CACHE_LAG_TIMEOUT`, which would force a relist.
_HOLD_SECONDS = 10.0
# A late write lands just after its retry, or when most changes are over. An API server gives up after a minute.
_LATE_SECONDS = (2.0, 30.0)


def crash_sweep(scenario: Scenario, *, moments: int | None = None) -> int:
    """Crashes before, crashes after and loses the reply of each write and outside effect, or of `moments` of them."""
    expected, acts = _undisturbed(scenario)
    runs = list(product(spread(moments, acts), get_args(Fault)))
    for number, fault in runs:
        with naming_fault(f"{fault}: {acts[number]!r}, number {number + 1} of {len(acts)}"):
            compare(expected, _run(scenario, _at(number, _answering(fault))))
    return len(runs)


def late_writes(scenario: Scenario, *, moments: int | None = None) -> int:
    """Answers each write, or `moments` of them, with a timeout, and lets it reach the server 2 s or 30 s later.

    The end state must be the same. A late create may make a second object, which the controller must remove.
    """
    expected, acts = _undisturbed(scenario)
    writes = [(number, act) for number, act in enumerate(acts) if isinstance(act, Request)]
    if not writes:
        raise AssertionError("the scenario writes nothing to the API server, so nothing can be late")
    runs = list(product((writes[index] for index in spread(moments, writes)), _LATE_SECONDS))
    for (number, write), seconds in runs:
        kind = write.resource.kind
        spare = Counter([f"{kind} created", f"{kind} deleted"] if write.verb == "create" else [])
        with naming_fault(f"{seconds:g} s late: {write!r}, number {number + 1} of {len(acts)}"):
            compare_with_limit(expected, _run(scenario, _at(number, _delaying(seconds))), spare)
    return len(runs)


def stale_reads(scenario: Scenario, *, moments: int = 3) -> int:
    """Delays each resource's watch in turn, starting at `moments` points spread over the run."""
    expected, acts = _undisturbed(scenario)
    runs = list(product(_watched(scenario.start()), spread(moments, acts)))
    for resource, number in runs:
        with naming_fault(f"{resource} held back from write {number + 1} of {len(acts)}"):
            compare(expected, _run(scenario, _at(number, _holding(resource))))
    return len(runs)


def recreated_owner(scenario: Scenario) -> int:
    """After the scenario, deletes its resources and makes them again at once, with each watch held back in turn.

    The end state must be the same as if the user had waited in between. The cluster needs a `garbage_collector`.
    """

    def run(held: Resource | None) -> End:
        cluster = scenario.start()
        scenario.change(cluster)
        cluster.settle(scenario.patience)
        owners = _owners(cluster)
        for owner in owners:
            cluster.delete(owner.resource, owner.key)
        if held is None:
            cluster.settle(scenario.patience)
        else:
            cluster.settle(scenario.patience, until=lambda: not _owners(cluster))
            cluster.hold(held, _HOLD_SECONDS)
            cluster.resync()  # so that syncs do run on what the caches held before
        for owner in owners:
            cluster.apply(_as_written(owner))
        return finish(scenario, cluster, since=None)

    expected = run(None)
    watched = _watched(scenario.start())
    for resource in watched:
        with naming_fault(f"the owner made again while {resource} is held back"):
            compare(expected, run(resource))
    return len(watched)


def unobserved_states(scenario: Scenario, *, undo: Callable[[FakeCluster], object] | None = None) -> int:
    """Makes the change while all watches are down, so that only a relist shows it. It must be a single step.

    With `undo`, another run makes the change and undoes it within the gap. That must have no effect at all.
    """

    def run(*steps: Callable[[FakeCluster], object], blind: bool) -> End:
        cluster = scenario.start()
        cluster.settle(scenario.patience)
        for resource in _watched(cluster) if blind else ():
            cluster.hold(resource)
        since = len(cluster.api.history)
        for step in steps:
            step(cluster)
        if len(steps) > 1:
            since = len(cluster.api.history)
        cluster.release(expired=blind)
        return finish(scenario, cluster, since)

    with naming_fault("the change made inside a gap of the watches"):
        compare(run(scenario.change, blind=False), run(scenario.change, blind=True))
    if undo is None:
        return 1
    with naming_fault("the change and its undoing inside a gap of the watches"):
        compare(run(blind=False), run(scenario.change, undo, blind=True))
    return 2


def _undisturbed(scenario: Scenario) -> tuple[End, list[Act]]:
    """The end to expect, and the writes and outside effects on the way there."""
    acts: list[Act] = []
    expected = _run(scenario, lambda cluster: cluster.injector.interceptors.append(acts.append))
    changes = [act for act in acts if changes_something(act)]
    if not changes:
        raise AssertionError("the scenario writes nothing, so there is nothing to interrupt")
    return expected, changes


def _run(scenario: Scenario, prepare: Callable[[FakeCluster], object]) -> End:
    cluster = scenario.start()
    since = len(cluster.api.history)
    prepare(cluster)
    scenario.change(cluster)
    return finish(scenario, cluster, since)


def _at(number: int, disturb: Callable[[FakeCluster], Fault | None]) -> Callable[[FakeCluster], None]:
    """Prepares a cluster so that `disturb` is called just before its write or effect of that number."""

    def prepare(cluster: FakeCluster) -> None:
        seen = 0

        def intercept(act: Act) -> Fault | None:
            nonlocal seen
            seen += changes_something(act)
            return disturb(cluster) if changes_something(act) and seen == number + 1 else None

        cluster.injector.interceptors.append(intercept)

    return prepare


def _answering(fault: Fault) -> Callable[[FakeCluster], Fault]:
    return lambda cluster: fault


def _delaying(seconds: float) -> Callable[[FakeCluster], None]:
    def delay(cluster: FakeCluster) -> None:
        request, due = cluster.injector.acts[-1], cluster.clock.monotonic() + seconds
        assert isinstance(request, Request), "the scenario does not repeat its writes in the same order"
        on_the_way = [request]

        def deliver(cluster: FakeCluster) -> bool:
            if on_the_way and cluster.clock.monotonic() >= due:
                with suppress(ApiError):  # its precondition may have failed by now
                    cluster.api.send(on_the_way.pop())
            return bool(on_the_way)

        cluster.actors.append(deliver)
        raise ServerError("the server was unable to return a response in the time allotted", code=504)

    return delay


def _holding(resource: Resource) -> Callable[[FakeCluster], None]:
    return lambda cluster: cluster.hold(resource, _HOLD_SECONDS)


def _watched(cluster: FakeCluster) -> list[Resource]:
    return list(dict.fromkeys(scope.resource for scope in cluster.operators[0].informers))


def _owners(cluster: FakeCluster) -> list[Object]:
    return cluster.list(cluster.controllers[0].resource)


def _as_written(obj: Object) -> Manifest:
    manifest = obj.to_dict()
    manifest.pop("status", None)
    kept = ("name", "namespace", "labels", "annotations")
    manifest["metadata"] = {name: value for name, value in manifest["metadata"].items() if name in kept}
    return manifest
