"""Runs a scenario under a fault that lasts, and checks the controller both during the fault and after it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from controller.kube.client import Request
from controller.runtime.conditions import SYNCED, find_condition, stored_status
from controller.runtime.logs import running_sync
from controller.testing.cluster import FakeCluster
from controller.testing.end_state import difference, end_state
from controller.testing.fault_injector import Act, changes_something
from controller.testing.runs import End, Scenario, compare_with_limit, finish, require_rest
from controller.testing.server.api import Change
from controller.testing.waits import enforce_waits
from informers import Manifest, Object

# A run is endless once it has stored three times as much as the undisturbed one, and this much more.
_SPARE_CREATES = 10
_SPARE_CHANGES = 100
# The runtime's backoff makes about 14 quick tries. After those, a write may be repeated this often.
_QUICK_TRIES = 20
_SECONDS_BETWEEN_TRIES = 5
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Baseline:
    """The undisturbed run, from the end of the scenario's `change`."""

    end: End
    work: tuple[list[str], Any]  # the end state without the resources' own status
    requests: Sequence[Request]
    history: Sequence[Change]
    cluster: FakeCluster


@dataclass(frozen=True)
class LastingFault:
    end: Callable[[], None]
    # Words of which the status must have one, in any case. Empty if the fault must hold nothing up, and None if it
    # keeps the status from being written.
    causes: Collection[str] | None
    # The kind of which one more object may be created and deleted, since only the reply shows the fault.
    undone_kind: str = ""


def baseline(scenario: Scenario) -> Baseline:
    cluster, since = _changed(scenario)
    asked = len(cluster.injector.acts)
    cluster.settle(scenario.patience)
    requests = [act for act in cluster.injector.acts[asked:] if isinstance(act, Request)]
    if not any(request.writes for request in requests):
        raise AssertionError("the scenario writes nothing after its change, so there is nothing to disturb")
    work = _work(scenario, cluster)
    end = finish(scenario, cluster, since)
    return Baseline(end, work, requests, cluster.api.history[since:], cluster)


def run_under(scenario: Scenario, expected: Baseline, begin: Callable[[FakeCluster], LastingFault]) -> None:
    """Begins a fault after the scenario's change, and ends it, with no event, once the cluster is at rest."""
    cluster, since = _changed(scenario)
    enforce_waits(cluster)
    fault = begin(cluster)
    limits = _Limits(cluster, expected)
    cluster.actors.append(limits)
    # Not `settle`, which never ends while each retry repeats an outside effect. With backoff, that is allowed.
    while (left := limits.last_change + scenario.patience - cluster.clock.monotonic()) > _ROUNDING:
        cluster.run_for(left)
    if fault.causes is not None:
        _check_status(scenario, cluster, expected, fault.causes)
    fault.end()
    spare = Counter(f"{fault.undone_kind} {verb}" for verb in ("created", "deleted") if fault.undone_kind)
    try:
        compare_with_limit(expected.end, finish(scenario, cluster, since), spare)
    except AssertionError as error:
        raise AssertionError(f"after the fault ended: {error}") from error


def _changed(scenario: Scenario) -> tuple[FakeCluster, int]:
    cluster = scenario.start()
    scenario.change(cluster)
    return cluster, len(cluster.api.history)


def _check_status(
    scenario: Scenario, cluster: FakeCluster, expected: Baseline, causes: Collection[str]
) -> None:
    owners = _reporting(cluster)
    if not owners:
        return
    objects, outside = _work(scenario, cluster)
    is_complete = (objects, outside) == expected.work
    if all(map(_is_done, owners)):
        if not is_complete:
            lack = (
                difference(expected.work[0], objects) or f"outside is {outside!r}, not {expected.work[1]!r}"
            )
            raise AssertionError(f"it is reported as done, but is not:\n{lack}")
        require_rest(cluster)
    elif not is_complete:
        conditions = (each for owner in owners for each in stored_status(owner).get("conditions", ()))
        told = [condition["message"] for condition in conditions if condition.get("message")]
        if not causes:
            raise AssertionError(f"the work is held up: {told}")
        if not any(cause.lower() in message.lower() for cause in causes for message in told):
            raise AssertionError(f"no condition names the cause, by any of {sorted(causes)}: {told}")


def _reporting(cluster: FakeCluster) -> list[Object]:
    """The objects that have a `Synced` condition to keep."""
    return [
        obj
        for controller in cluster.controllers
        if controller.synced_condition
        for obj in cluster.list(controller.resource, controller.selector)
    ]


def _is_done(owner: Object) -> bool:
    synced = find_condition(stored_status(owner), SYNCED) or {}
    return synced.get("status") == "True" and synced.get("observedGeneration", 0) == owner.generation


def _work(scenario: Scenario, cluster: FakeCluster) -> tuple[list[str], Any]:
    kinds = {controller.resource.kind for controller in cluster.controllers if controller.synced_condition}

    def mask(manifest: Manifest) -> Manifest | None:
        masked = scenario.mask(manifest)
        return {**masked, "status": None} if masked and manifest.get("kind") in kinds else masked

    return end_state(cluster, mask), scenario.outside(cluster)


def _creates(history: Sequence[Change]) -> list[str]:
    return [change.new.resource.kind for change in history if change.old is None]


class _Limits:
    """An actor that fails the run once objects, changes or retries show no sign of ending."""

    def __init__(self, cluster: FakeCluster, expected: Baseline) -> None:
        self._most_creates = 3 * len(_creates(expected.history)) + _SPARE_CREATES
        self._most_changes = 3 * len(expected.history) + _SPARE_CHANGES
        self._since = self._seen = len(cluster.api.history)
        self.last_change = cluster.clock.monotonic()
        # For each write, the syncs that have tried it since the last change.
        self._tries: defaultdict[str, set[object]] = defaultdict(set)
        cluster.injector.interceptors.insert(0, self._note)

    def _note(self, act: Act) -> None:
        if changes_something(act):
            self._tries[repr(act)].add(running_sync.get())

    def __call__(self, cluster: FakeCluster) -> None:
        now = cluster.clock.monotonic()
        if self._seen != len(cluster.api.history):
            self._seen, self.last_change = len(cluster.api.history), now
            self._tries.clear()
            history = cluster.api.history[self._since :]
            if len(creates := _creates(history)) > self._most_creates:
                raise AssertionError(f"objects are made without end: {dict(Counter(creates))}")
            if len(history) > self._most_changes:
                raise AssertionError(f"writes go on without end; last: {cluster.writes[-5:]}")
        seconds = now - self.last_change
        for write, syncs in self._tries.items():
            if len(syncs) > _QUICK_TRIES + seconds / _SECONDS_BETWEEN_TRIES:
                raise AssertionError(
                    f"no backoff: {write} was tried by {len(syncs)} syncs in {seconds:.0f} s"
                )
