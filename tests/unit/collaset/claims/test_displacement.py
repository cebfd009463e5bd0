"""A new claim template with the name of one of the pod's volumes is held until the user consents."""

import pytest

from controller.collaset.api import names
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running

OWN = m.volume(persistentVolumeClaim={"claimName": "mine"})
HOST = m.volume(hostPath={"path": "/srv"})
NO_VOLUMES = {"template": {"spec": {"volumes": None}}}


def is_held(cluster):
    return cluster.verdict("Update") == ("False", "ClaimsNeedConsent")


def mounts(cluster):
    return [pod.claims.get("data") for pod in cluster.pods()]


@pytest.mark.parametrize("edit", [m.DATA, m.merged(m.DATA, NO_VOLUMES)], ids=["volume stays", "volume goes"])
@pytest.mark.parametrize(
    "before", [OWN, HOST, m.merged(OWN, m.policy("Replace"))], ids=["claim", "hostPath", "Replace"]
)
def test_it_is_held_until_one_consent_moves_all_pods(before, edit):
    cluster = running(m.colla_set(3, before))
    uids = cluster.uids()
    cluster.change(edit)
    assert is_held(cluster) and "volumeClaimTemplates[data]" in cluster.condition("Update")["message"]
    assert (cluster.uids(), cluster.claims()) == (uids, [])
    cluster.assert_at_rest()
    cluster.consent()
    assert set(mounts(cluster)) == cluster.claim_names() and len(cluster.claims()) == 3
    cluster.assert_whole()
    cluster.assert_at_rest()


@pytest.mark.parametrize(
    "before",
    [
        m.volume(emptyDir={"medium": "Memory"}),
        m.volume(),
        m.volume("logs", nfs={"server": "nfs", "path": "/"}),
    ],
)
def test_a_volume_that_goes_with_its_pod_or_has_another_name_needs_no_consent(before):
    cluster = running(m.colla_set(1, before))
    cluster.change(m.DATA)
    assert set(mounts(cluster)) == cluster.claim_names()


def test_pods_that_are_lost_replaced_or_added_meanwhile_get_the_old_volume():
    cluster = running(m.colla_set(2, OWN))
    cluster.change(m.DATA)
    cluster.delete_pod(cluster.pod(0))
    cluster.label(cluster.pod(1), names.TO_REPLACE)
    cluster.change(m.replicas(3))
    assert is_held(cluster) and (mounts(cluster), cluster.claims()) == (["mine"] * 3, [])


def test_a_set_that_is_edited_at_zero_replicas_starts_on_the_old_volume_and_asks():
    cluster = running(m.colla_set(2, OWN))
    for patch in (m.replicas(0), m.DATA, m.image("v2"), m.replicas(2)):
        cluster.change(patch)
    assert is_held(cluster) and mounts(cluster) == ["mine"] * 2
    cluster.consent()
    assert cluster.tags() == ["v2"] * 2 and set(mounts(cluster)) == cluster.claim_names()


def test_removing_the_template_brings_the_volume_back_and_the_old_consent_is_spent():
    cluster = running(m.colla_set(2, OWN, m.partition(1)))
    cluster.change(m.DATA)
    first = cluster.consent()
    cluster.change(m.claims(), m.partition(0))
    cluster.consent()
    assert mounts(cluster) == ["mine"] * 2
    cluster.annotate(names.GIVE_UP_CLAIMS, first)
    cluster.change(m.DATA)
    assert is_held(cluster) and mounts(cluster) == ["mine"] * 2


def test_a_set_whose_old_pods_are_refused_goes_on_by_way_of_an_empty_dir():
    cluster = running(m.colla_set(1, HOST))
    cluster.refuse_pods("v1")
    cluster.delete_pod(cluster.pod(0))
    cluster.change(m.merged(m.DATA, m.image("v2")))
    assert (cluster.pods(), cluster.claims()) == ([], [])
    cluster.change(m.claims(), m.volume(emptyDir={}))
    cluster.change(m.DATA)
    assert cluster.tags() == ["v2"] and set(mounts(cluster)) == cluster.claim_names()
