"""Reruns a scenario under faults, and requires each run to end in the same state as the undisturbed one.

Each check raises `AssertionError`, naming the fault and showing the difference, or returns how many runs it made.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, get_args

from controller.testing.cluster import FakeCluster
from controller.testing.end_state import difference, end_state, turnover
from controller.testing.fault_injector import Act, Fault, changes_something
from informers import Manifest, Object, Resource

# Long enough for several retries on stale data, but below `CACHE_LAG_TIMEOUT`, which would force a relist.
_HOLD_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class Scenario:
    # Builds a new cluster, with new fake servers behind its ports. Work that it leaves unsettled is disturbed too.
    start: Callable[[], FakeCluster]
    # What the user does. It may call `settle` between several steps.
    change: Callable[[FakeCluster], object] = lambda cluster: None
    # What the servers behind the ports hold, as a value to compare. It may also assert invariants.
    outside: Callable[[FakeCluster], Any] = lambda cluster: None
    # Blanks other fields that may differ by chance, such as an outside id. Returning None omits the object.
    mask: Callable[[Manifest], Manifest | None] = lambda manifest: manifest
    # For `settle`: how long the controller may wait with nothing written.
    patience: float = 150.0


class _End(NamedTuple):
    objects: list[str]
    outside: Any
    turnover: Counter[str] | None


def crash_sweep(scenario: Scenario, *, moments: int | None = None) -> int:
    """Crashes before, crashes after and loses the reply of each write and outside effect, or of `moments` of them."""
    expected, acts = _undisturbed(scenario)
    runs = list(product(_spread(moments, acts), get_args(Fault)))
    for number, fault in runs:
        with _naming_fault(f"{fault}: {acts[number]!r}, number {number + 1} of {len(acts)}"):
            _compare(expected, _run(scenario, _at(number, _answering(fault))))
    return len(runs)


def stale_reads(scenario: Scenario, *, moments: int = 3) -> int:
    """Delays each resource's watch in turn, starting at `moments` points spread over the run."""
    expected, acts = _undisturbed(scenario)
    runs = list(product(_watched(scenario.start()), _spread(moments, acts)))
    for resource, number in runs:
        with _naming_fault(f"{resource} held back from write {number + 1} of {len(acts)}"):
            _compare(expected, _run(scenario, _at(number, _holding(resource))))
    return len(runs)


def recreated_owner(scenario: Scenario) -> int:
    """After the scenario, deletes its resources and makes them again at once, with each watch held back in turn.

    The end state must be the same as if the user had waited in between. The cluster needs a `garbage_collector`.
    """

    def run(held: Resource | None) -> _End:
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
        return _finish(scenario, cluster, since=None)

    expected = run(None)
    watched = _watched(scenario.start())
    for resource in watched:
        with _naming_fault(f"the owner made again while {resource} is held back"):
            _compare(expected, run(resource))
    return len(watched)


def unobserved_states(scenario: Scenario, *, undo: Callable[[FakeCluster], object] | None = None) -> int:
    """Makes the change while all watches are down, so that only a relist shows it. It must be a single step.

    With `undo`, another run makes the change and undoes it within the gap. That must have no effect at all.
    """

    def run(*steps: Callable[[FakeCluster], object], blind: bool) -> _End:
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
        return _finish(scenario, cluster, since)

    with _naming_fault("the change made inside a gap of the watches"):
        _compare(run(scenario.change, blind=False), run(scenario.change, blind=True))
    if undo is None:
        return 1
    with _naming_fault("the change and its undoing inside a gap of the watches"):
        _compare(run(blind=False), run(scenario.change, undo, blind=True))
    return 2


def _undisturbed(scenario: Scenario) -> tuple[_End, list[Act]]:
    """The end to expect, and the writes and outside effects on the way there."""
    acts: list[Act] = []
    expected = _run(scenario, lambda cluster: cluster.injector.interceptors.append(acts.append))
    changes = [act for act in acts if changes_something(act)]
    if not changes:
        raise AssertionError("the scenario writes nothing, so there is nothing to interrupt")
    return expected, changes


def _spread(moments: int | None, acts: list[Act]) -> list[int]:
    """The numbers of `moments` evenly spaced acts, from the first. None stands for all."""
    count = len(acts) if moments is None else moments
    if count < 1:
        raise ValueError(f"moments must be at least 1, not {moments}")
    return sorted({len(acts) * step // count for step in range(count)})


def _run(scenario: Scenario, prepare: Callable[[FakeCluster], object]) -> _End:
    cluster = scenario.start()
    since = len(cluster.api.history)
    prepare(cluster)
    scenario.change(cluster)
    return _finish(scenario, cluster, since)


def _finish(scenario: Scenario, cluster: FakeCluster, since: int | None) -> _End:
    cluster.settle(scenario.patience)
    counts = None if since is None else turnover(cluster.api.history[since:])
    end = _End(end_state(cluster, scenario.mask), scenario.outside(cluster), counts)
    cluster.clear()
    cluster.resync()
    cluster.step()
    if extra := [act for act in cluster.injector.acts if changes_something(act)]:
        raise AssertionError(f"one more sync still changes something: {extra}")
    return end


def _compare(expected: _End, found: _End) -> None:
    if found.objects != expected.objects:
        raise AssertionError(f"the objects differ:\n{difference(expected.objects, found.objects)}")
    if found.outside != expected.outside:
        raise AssertionError(f"the outside differs: {found.outside!r}, not {expected.outside!r}")
    if found.turnover != expected.turnover:
        raise AssertionError(f"other creates and deletes: {found.turnover}, not {expected.turnover}")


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


def _holding(resource: Resource) -> Callable[[FakeCluster], None]:
    return lambda cluster: cluster.hold(resource, _HOLD_SECONDS)


@contextmanager
def _naming_fault(fault: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"[{fault}] {error}") from error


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
