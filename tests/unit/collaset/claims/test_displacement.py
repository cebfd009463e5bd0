"""A new claim template with the name of one of the pod's volumes is held until the user consents."""

import pytest

from controller.collaset.api import names
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running

OWN = m.volume(persistentVolumeClaim={"claimName": "mine"})
HOST = m.volume(hostPath={"path": "/srv"})
NO_VOLUMES = {"template": {"spec": {"volumes": None}}}


def is_held(fleet):
    return fleet.verdict("Update") == ("False", "ClaimsNeedConsent")


def mounts(fleet):
    return [pod.claims.get("data") for pod in fleet.pods()]


@pytest.mark.parametrize("edit", [m.DATA, m.merged(m.DATA, NO_VOLUMES)], ids=["volume stays", "volume goes"])
@pytest.mark.parametrize(
    "before", [OWN, HOST, m.merged(OWN, m.policy("Replace"))], ids=["claim", "hostPath", "Replace"]
)
def test_it_is_held_until_one_consent_moves_all_pods(before, edit):
    fleet = running(m.colla_set(3, before))
    uids = fleet.uids()
    fleet.change(edit)
    assert is_held(fleet) and "volumeClaimTemplates[data]" in fleet.condition("Update")["message"]
    assert (fleet.uids(), fleet.claims()) == (uids, [])
    fleet.assert_at_rest()
    fleet.consent()
    assert set(mounts(fleet)) == fleet.claim_names() and len(fleet.claims()) == 3
    fleet.assert_whole()
    fleet.assert_at_rest()


@pytest.mark.parametrize(
    "before",
    [
        m.volume(emptyDir={"medium": "Memory"}),
        m.volume(),
        m.volume("logs", nfs={"server": "nfs", "path": "/"}),
    ],
)
def test_a_volume_that_goes_with_its_pod_or_has_another_name_needs_no_consent(before):
    fleet = running(m.colla_set(1, before))
    fleet.change(m.DATA)
    assert set(mounts(fleet)) == fleet.claim_names()


def test_pods_that_are_lost_replaced_or_added_meanwhile_get_the_old_volume():
    fleet = running(m.colla_set(2, OWN))
    fleet.change(m.DATA)
    fleet.delete_pod(fleet.pod(0))
    fleet.label(fleet.pod(1), names.TO_REPLACE)
    fleet.change(m.replicas(3))
    assert is_held(fleet) and (mounts(fleet), fleet.claims()) == (["mine"] * 3, [])


def test_a_set_that_is_edited_at_zero_replicas_starts_on_the_old_volume_and_asks():
    fleet = running(m.colla_set(2, OWN))
    for patch in (m.replicas(0), m.DATA, m.image("v2"), m.replicas(2)):
        fleet.change(patch)
    assert is_held(fleet) and mounts(fleet) == ["mine"] * 2
    fleet.consent()
    assert fleet.tags() == ["v2"] * 2 and set(mounts(fleet)) == fleet.claim_names()


def test_removing_the_template_brings_the_volume_back_and_the_old_consent_is_spent():
    fleet = running(m.colla_set(2, OWN, m.partition(1)))
    fleet.change(m.DATA)
    first = fleet.consent()
    fleet.change(m.claims(), m.partition(0))
    fleet.consent()
    assert mounts(fleet) == ["mine"] * 2
    fleet.annotate(names.GIVE_UP_CLAIMS, first)
    fleet.change(m.DATA)
    assert is_held(fleet) and mounts(fleet) == ["mine"] * 2


def test_a_set_whose_old_pods_are_refused_goes_on_by_way_of_an_empty_dir():
    fleet = running(m.colla_set(1, HOST))
    fleet.refuse_pods("v1")
    fleet.delete_pod(fleet.pod(0))
    fleet.change(m.merged(m.DATA, m.image("v2")))
    assert (fleet.pods(), fleet.claims()) == ([], [])
    fleet.change(m.claims(), m.volume(emptyDir={}))
    fleet.change(m.DATA)
    assert fleet.tags() == ["v2"] and set(mounts(fleet)) == fleet.claim_names()
