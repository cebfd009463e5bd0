import pytest

from controller import slo
from controller.runtime.journal.writer import Journal
from controller.sandbox.datadog.api import API_KEY, APP_KEY, Fault
from tests.support import canaries
from tests.support.slo.fake_cluster import SloCluster, manifest
from tests.support.slo.scenarios import SCENARIOS, scenario

CONTROLLERS = slo.controllers(slo.Settings())


def meet_every_refusal(cluster):
    for status in (400, 403, 429, 500):
        cluster.datadog.stage(Fault("POST", status=status, body=f"{API_KEY} {APP_KEY}".encode()))
    cluster.apply(manifest())


def describe_with_secrets(cluster):
    for text in (f'Counts Invalid value: "{canaries.MARK}" as bad', f"Try --password={canaries.MARK}"):
        cluster.apply(manifest(description=text))
        cluster.settle()


CASES = SCENARIOS | {
    "every refusal, echoing the keys": scenario(SloCluster, meet_every_refusal),
    "descriptions that are partly hidden": scenario(SloCluster, describe_with_secrets),
}


def apply_with_secrets(cluster, given, usual=SloCluster.apply):
    notes = given["metadata"].get("annotations", {}) | canaries.annotations()
    return usual(cluster, given | {"metadata": given["metadata"] | {"annotations": notes}})


@pytest.mark.parametrize("name", CASES)
def test_a_replay_decides_the_same_and_the_journal_holds_no_key(name, tmp_path, monkeypatch):
    path = tmp_path / "journal"
    monkeypatch.setattr(SloCluster, "journal", Journal(path, CONTROLLERS))
    monkeypatch.setattr(SloCluster, "apply", apply_with_secrets)
    cluster = CASES[name].start()
    CASES[name].change(cluster)
    cluster.settle(400)
    SloCluster.journal.close()
    assert "checkout" in path.read_text()
    canaries.assert_hidden_and_exact(path, API_KEY, APP_KEY)
