"""Whatever is changed, mistyped or killed, the controller never takes the cluster down, and ends where a fresh one is.

For a longer search: NDB_HISTORIES=500 pytest --full-sweeps tests/unit/ndb/sweeps/test_random_history.py
"""

import os

import pytest

from controller.ndb.decide import planning, restarts
from tests.support.ndb.random_history import History, Step, check, data, generate, shrink
from tests.support.ndb.scenarios import MOVE, THROWAWAY

HISTORIES = int(os.environ.get("NDB_HISTORIES", "8"))
LENGTH = 16


def holds(history):
    try:
        check(history)
    except Exception:
        shortest, failure = shrink(history)
        raise AssertionError(f"{failure}\nin {shortest}") from failure


@pytest.mark.sweep("seed", range(HISTORIES), sample=[0, 1])
def test_a_cluster_survives_any_history_and_ends_like_a_fresh_one(seed):
    holds(generate(seed, LENGTH))


@pytest.mark.sweep("seed", range(max(2, HISTORIES // 5)), sample=[0])
def test_so_does_one_that_was_taken_over(seed):
    holds(generate(seed, LENGTH, start=("full", "minimal", "add-data-nodes")[seed % 3]))


@pytest.mark.sweep("seed", range(max(4, HISTORIES // 2)), sample=[0])
def test_so_does_one_that_moves_onto_claims_meanwhile(seed):
    start = {"annotations": THROWAWAY, "mysqlNode": {"nodeCount": 2}} | data(nodeCount=2 + seed // 2 % 2 * 2)
    history = generate(seed, LENGTH // 2, start)
    holds(history._replace(steps=[Step("change", MOVE, 1 + seed % 12), *history.steps]))


@pytest.mark.sweep("seed", range(1, max(4, HISTORIES // 2), 2), sample=[1])
def test_claims_keep_the_data_when_a_node_group_dies_among_initial_restarts(seed):
    history = generate(seed, LENGTH // 2)
    wipe = Step("change", {"tdeSecretName": "tde-b"}, 6 + seed * 3 % 20)
    deaths = [Step("crash", f"ndbmtd-{ordinal}", 0) for ordinal in range(history.start["redundancyLevel"])]
    holds(history._replace(steps=[wipe, *deaths, *history.steps], disastrous=True))


@pytest.mark.parametrize(
    ("module", "name", "bug", "symptom"),
    [
        (restarts, "next_wave", lambda due, groups: due, "NodeGroupLost|was stopped while"),
        (planning, "_old_files", lambda *_: {}, "never up to date"),
    ],
    ids=["partners restart together", "no initial restart"],
)
def test_the_search_finds_a_planted_bug(monkeypatch, module, name, bug, symptom):
    monkeypatch.setattr(module, name, bug)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(1, 20, 2):
            check(generate(seed, 6))


def test_a_failing_history_is_cut_down_to_its_cause(monkeypatch):
    monkeypatch.setattr(restarts, "next_wave", lambda due, groups: due)
    cause = Step("change", data(config={"DataMemory": "200M"}), 0)
    history = History(
        data(nodeCount=2), 0, [Step("evict", "mysqld-0", 5), cause, Step("rotate", "root-a", 5)]
    )

    shortest, failure = shrink(history)

    assert shortest.steps == [cause]
    assert "was stopped while node 3 was not started" in str(failure)
