"""Fixtures for pytest. Turn them on with `pytest_plugins = ["controller.testing.fixtures"]` in a conftest.py."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from controller.runtime import Controller
from controller.runtime.journal.writer import Journal
from controller.testing.clock import FakeClock
from controller.testing.cluster import FakeCluster
from controller.testing.incident import Incident


@pytest.fixture
def fake_clock() -> FakeClock:
    return FakeClock()


@pytest.fixture
def fake_cluster(fake_clock: FakeClock, tmp_path: Path) -> Iterator[Callable[..., FakeCluster]]:
    """Makes a `FakeCluster` on `fake_clock`, and fails the test if its syncs would not replay from a journal.

    That catches a stage which gets the time, randomness or any other input from outside its context.
    """
    made: list[tuple[Journal, Path, FakeCluster]] = []

    def make(
        controllers: Controller[Any] | Sequence[Controller[Any]], *objects: Any, **options: Any
    ) -> FakeCluster:
        path = tmp_path / f"journal-{len(made)}"
        journal = Journal(path, [controllers] if isinstance(controllers, Controller) else controllers)
        made.append(
            (journal, path, FakeCluster(controllers, *objects, clock=fake_clock, recorder=journal, **options))
        )
        return made[-1][2]

    yield make
    for journal, path, cluster in made:
        journal.close()
        if path.stat().st_size and (differences := Incident(path, cluster.controllers).differences()):
            pytest.fail(f"a replay decides differently: {differences}", pytrace=False)
