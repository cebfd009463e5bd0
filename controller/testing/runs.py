"""A scenario, and what all fault checks do with its runs: finish them and compare their ends."""

from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from controller.testing.cluster import FakeCluster
from controller.testing.end_state import difference, end_state, turnover
from controller.testing.fault_injector import changes_something
from informers import Manifest


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A starting state and a change, which the fault checks run many times."""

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


class End(NamedTuple):
    objects: list[str]
    outside: Any
    turnover: Counter[str] | None


def spread(moments: int | None, acts: Sized) -> list[int]:
    """The numbers of `moments` evenly spaced acts, from the first. None stands for all."""
    count = len(acts) if moments is None else moments
    if count < 1:
        raise ValueError(f"moments must be at least 1, not {moments}")
    return sorted({len(acts) * step // count for step in range(count)})


def finish(scenario: Scenario, cluster: FakeCluster, since: int | None) -> End:
    cluster.settle(scenario.patience)
    counts = None if since is None else turnover(cluster.api.history[since:])
    end = End(end_state(cluster, scenario.mask), scenario.outside(cluster), counts)
    require_rest(cluster)
    return end


def require_rest(cluster: FakeCluster) -> None:
    """Syncs every object once more, and fails if that writes anything."""
    cluster.clear()
    cluster.resync()
    cluster.step()
    if extra := [act for act in cluster.injector.acts if changes_something(act)]:
        raise AssertionError(f"one more sync still changes something: {extra}")


def compare(expected: End, found: End) -> None:
    if found.objects != expected.objects:
        raise AssertionError(f"the objects differ:\n{difference(expected.objects, found.objects)}")
    if found.outside != expected.outside:
        raise AssertionError(f"the outside differs: {found.outside!r}, not {expected.outside!r}")
    if found.turnover != expected.turnover:
        raise AssertionError(f"other creates and deletes: {found.turnover}, not {expected.turnover}")


def compare_with_limit(expected: End, found: End, spare: Counter[str] | None = None) -> None:
    """Like `compare`, but allows fewer creates and deletes, and `spare` more."""
    compare(expected._replace(turnover=None), found._replace(turnover=None))
    if extra := Counter(found.turnover) - Counter(expected.turnover) - Counter(spare):
        raise AssertionError(f"needless creates and deletes: {dict(extra)}")


@contextmanager
def naming_fault(fault: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"[{fault}] {error}") from error
