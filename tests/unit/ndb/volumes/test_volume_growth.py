"""Taking back a growth that the storage never carried out."""

import pytest

from controller.kube.quantity import parse_quantity
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from controller.ndb.api.names import KEPT_REQUEST
from informers import Invalid
from tests.support.ndb.scenarios import DATA, MANAGEMENT, VOLUMES, data_claims, planned_steps, running, sized

STORAGE = "spec.resources.requests.storage"


def request_of(claim):
    return claim["spec"]["resources"]["requests"]["storage"]


def requests(cluster):
    return [request_of(claim.to_dict()) for claim in data_claims(cluster)]


def warnings(cluster):
    return [event.message for event in cluster.events if event.reason == "VolumeRequestKept"]


def refuse_lowering(cluster, field=STORAGE):
    """Refuses to lower a claim's request, as Kubernetes 1.29 does. Returns the admission hook."""

    def admit(request, new):
        if (request.verb, request.resource) == ("patch", PERSISTENT_VOLUME_CLAIMS):
            old = cluster.manifest(PERSISTENT_VOLUME_CLAIMS, request.name)
            if parse_quantity(request_of(new)) < parse_quantity(request_of(old)):
                raise Invalid("not acceptable", code=422, fields=[field])

    cluster.api.admission.append(admit)
    return admit


@pytest.fixture
def cluster():
    """A cluster whose volumes hold 1Gi, and whose claims ask for 100Gi in vain."""
    cluster = running(**VOLUMES)
    cluster.node._bind_claims = lambda: None
    cluster.change(dataNode={"pvcSpec": sized("100Gi")})
    assert requests(cluster) == ["100Gi"] * 2
    return cluster


def test_the_request_is_lowered_where_the_server_allows_it(cluster):
    cluster.change(dataNode={"pvcSpec": sized("10Gi")})

    assert cluster.up_to_date, cluster.status
    assert (requests(cluster), warnings(cluster)) == (["10Gi"] * 2, [])


def test_a_request_that_cannot_be_lowered_is_reported_once_and_holds_nothing_back(cluster):
    refuse_lowering(cluster)

    cluster.change(dataNode={"pvcSpec": sized("10Gi"), "config": {"DataMemory": "200M"}})

    assert cluster.up_to_date, cluster.status
    assert cluster.started == MANAGEMENT + DATA
    assert requests(cluster) == ["100Gi"] * 2
    assert ["still asks for 100Gi" in message for message in warnings(cluster)] == [True, True]
    assert planned_steps(cluster) == []
    cluster.clear()
    cluster.restart()
    cluster.settle()
    assert cluster.writes == []


def test_such_a_claim_still_grows(cluster):
    refuse_lowering(cluster)
    cluster.change(dataNode={"pvcSpec": sized("10Gi")})

    cluster.change(dataNode={"pvcSpec": sized("200Gi")})

    assert requests(cluster) == ["200Gi"] * 2


def test_it_is_tried_again_once_the_annotation_is_removed(cluster):
    hook = refuse_lowering(cluster)
    cluster.change(dataNode={"pvcSpec": sized("10Gi")})
    cluster.api.admission.remove(hook)

    for claim in cluster.list(PERSISTENT_VOLUME_CLAIMS):
        cluster.patch(
            PERSISTENT_VOLUME_CLAIMS, claim.name, {"metadata": {"annotations": {KEPT_REQUEST: None}}}
        )
    cluster.settle()

    assert requests(cluster) == ["10Gi"] * 2


def test_a_refusal_of_another_field_is_a_failure(cluster):
    refuse_lowering(cluster, field="metadata.labels")

    cluster.change(dataNode={"pvcSpec": sized("10Gi")})

    assert "not acceptable" in cluster.condition()["message"]
    assert warnings(cluster) == []


def test_a_refused_growth_is_a_failure(cluster):
    refusal = Invalid("not acceptable", code=422, fields=[STORAGE])
    cluster.fail("patch", PERSISTENT_VOLUME_CLAIMS, refusal, times=float("inf"))

    cluster.change(dataNode={"pvcSpec": sized("200Gi")})

    assert "not acceptable" in cluster.condition()["message"]
    assert warnings(cluster) == []
