"""What deploy tools are told about an SLO."""

import pytest

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import DATADOG_SLOS
from tests.support.readiness import kstatus, verdicts
from tests.support.slo.fake_cluster import PERIOD, SloCluster, manifest


@pytest.mark.parametrize(
    ("status", "seen"), [(400, ["Failed"]), (403, ["Failed"]), (429, []), (503, [])], ids=str
)
def test_only_a_refusal_by_datadog_fails_the_deploy(status, seen):
    cluster = SloCluster.with_slo()
    assert verdicts(cluster, DATADOG_SLOS) == ["InProgress", "Current"]
    cluster.datadog.stage(Fault("PUT", status=status))
    cluster.apply(manifest(targetThreshold="95"))
    cluster.run_for(400)
    assert verdicts(cluster, DATADOG_SLOS) == ["InProgress", *seen, "Current"]


def test_a_duplicate_that_only_a_person_may_delete_fails_the_deploy():
    cluster = SloCluster.with_slo()
    cluster.copy_slo()
    cluster.run_for(2 * PERIOD)
    assert kstatus(cluster.resource.to_dict()) == ("Failed", "DuplicateKept")
