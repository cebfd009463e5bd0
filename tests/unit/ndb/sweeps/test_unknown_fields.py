"""A journal hides what stands under an unknown field of the Kubernetes types in an NdbCluster."""

import contextlib

import pytest

from controller import ndb
from controller.runtime import Journal
from tests.support.canaries import assert_hidden_and_exact, canary
from tests.support.ndb.fake_cluster import FakeNdbCluster

UNKNOWN = {"pasword": canary("unknown")}
EDITS = {
    "affinity": {"mysqlNode": {"ndbPodSpec": {"affinity": {"nodeAffinity": UNKNOWN}}}},
    "toleration": {"mysqlNode": {"ndbPodSpec": {"tolerations": [{"operator": "Exists", **UNKNOWN}]}}},
    "claim": {"mysqlNode": {"pvcSpec": UNKNOWN}},
    "client": {"ndbClients": [{"podSelector": {}, **UNKNOWN}]},
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_it_is_hidden_and_the_journal_replays(edit, tmp_path):
    path = tmp_path / "journal"
    with contextlib.closing(Journal(path, ndb.controllers(ndb.Settings()))) as journal:
        FakeNdbCluster.running(options={"recorder": journal}).change(**edit)
    assert '"pasword":"hidden-' in path.read_text()
    assert_hidden_and_exact(path)
