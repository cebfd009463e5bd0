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


def requests(world):
    return [request_of(claim.to_dict()) for claim in data_claims(world)]


def warnings(world):
    return [event.message for event in world.events if event.reason == "VolumeRequestKept"]


def refuse_lowering(world, field=STORAGE):
    """Refuses to lower a claim's request, as Kubernetes 1.29 does. Returns the admission hook."""

    def admit(request, new):
        if (request.verb, request.resource) == ("patch", PERSISTENT_VOLUME_CLAIMS):
            old = world.manifest(PERSISTENT_VOLUME_CLAIMS, request.name)
            if parse_quantity(request_of(new)) < parse_quantity(request_of(old)):
                raise Invalid("not acceptable", code=422, fields=[field])

    world.api.admission.append(admit)
    return admit


@pytest.fixture
def world():
    """A cluster whose volumes hold 1Gi, and whose claims ask for 100Gi in vain."""
    world = running(**VOLUMES)
    world.node._bind_claims = lambda: None
    world.change(dataNode={"pvcSpec": sized("100Gi")})
    assert requests(world) == ["100Gi"] * 2
    return world


def test_the_request_is_lowered_where_the_server_allows_it(world):
    world.change(dataNode={"pvcSpec": sized("10Gi")})

    assert world.up_to_date, world.status
    assert (requests(world), warnings(world)) == (["10Gi"] * 2, [])


def test_a_request_that_cannot_be_lowered_is_reported_once_and_holds_nothing_back(world):
    refuse_lowering(world)

    world.change(dataNode={"pvcSpec": sized("10Gi"), "config": {"DataMemory": "200M"}})

    assert world.up_to_date, world.status
    assert world.started == MANAGEMENT + DATA
    assert requests(world) == ["100Gi"] * 2
    assert ["still asks for 100Gi" in message for message in warnings(world)] == [True, True]
    assert planned_steps(world) == []
    world.clear()
    world.restart()
    world.settle()
    assert world.writes == []


def test_such_a_claim_still_grows(world):
    refuse_lowering(world)
    world.change(dataNode={"pvcSpec": sized("10Gi")})

    world.change(dataNode={"pvcSpec": sized("200Gi")})

    assert requests(world) == ["200Gi"] * 2


def test_it_is_tried_again_once_the_annotation_is_removed(world):
    hook = refuse_lowering(world)
    world.change(dataNode={"pvcSpec": sized("10Gi")})
    world.api.admission.remove(hook)

    for claim in world.list(PERSISTENT_VOLUME_CLAIMS):
        world.patch(PERSISTENT_VOLUME_CLAIMS, claim.name, {"metadata": {"annotations": {KEPT_REQUEST: None}}})
    world.settle()

    assert requests(world) == ["10Gi"] * 2


def test_a_refusal_of_another_field_is_a_failure(world):
    refuse_lowering(world, field="metadata.labels")

    world.change(dataNode={"pvcSpec": sized("10Gi")})

    assert "not acceptable" in world.condition()["message"]
    assert warnings(world) == []


def test_a_refused_growth_is_a_failure(world):
    refusal = Invalid("not acceptable", code=422, fields=[STORAGE])
    world.fail("patch", PERSISTENT_VOLUME_CLAIMS, refusal, times=float("inf"))

    world.change(dataNode={"pvcSpec": sized("200Gi")})

    assert "not acceptable" in world.condition()["message"]
    assert warnings(world) == []
