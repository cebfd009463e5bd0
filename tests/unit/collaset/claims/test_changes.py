"""Editing a claim template: held until the user consents to that one change, and undone without loss."""

import pytest

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import Fleet, running

FAST = m.claims(m.claim(storageClassName="fast"))
EDITS = {
    "[data].spec.storageClassName": FAST,
    "[data].spec.accessModes": m.claims(m.claim(accessModes=["ReadWriteMany"])),
    "[data] changes": m.claims(m.claim("store")),
    "volumeClaimTemplates[data] ": m.claims(),
}


def mounts(fleet):
    return [pod.claims for pod in fleet.pods()]


def is_held(fleet):
    return fleet.verdict("Update") == ("False", "ClaimsNeedConsent")


@pytest.mark.parametrize(("field", "edit"), EDITS.items(), ids=["class", "modes", "renamed", "removed"])
def test_a_template_that_no_longer_fits_is_held_until_consent_and_undoing_it_brings_the_claims_back(
    field, edit
):
    fleet = running(m.colla_set(2, m.DATA))
    uids, before = fleet.uids(), mounts(fleet)
    fleet.change(m.merged(edit, m.image("v2")))
    assert (fleet.uids(), fleet.tags(), len(fleet.claims())) == (uids, ["v1"] * 2, 2)
    assert is_held(fleet) and field in fleet.condition("Update")["message"]
    fleet.assert_at_rest()
    fleet.consent()
    assert fleet.tags() == ["v2"] * 2 and not any(each in before for each in mounts(fleet))
    fleet.change(m.DATA)
    assert mounts(fleet) == before
    fleet.assert_whole()


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Replace"])
def test_a_claim_that_is_larger_than_asked_is_kept(policy):
    fleet = running(m.colla_set(2, m.DATA, m.policy(policy)))
    before = fleet.uids(), mounts(fleet)
    fleet.change(m.claims(m.claim(size="1G")))
    assert (fleet.uids(), mounts(fleet), fleet.verdict("Synced")[0]) == (*before, "True")


@pytest.mark.parametrize("value", ["true", "data", ""])
def test_no_other_value_consents(value):
    fleet = running(m.colla_set(1, m.DATA))
    fleet.annotate(names.GIVE_UP_CLAIMS, value)
    fleet.change(FAST)
    assert is_held(fleet)


def test_consent_covers_neither_another_change_nor_the_same_one_later():
    fleet = running(m.colla_set(2, m.DATA, m.partition(1)))
    fleet.change(FAST)
    fleet.consent()
    moved = mounts(fleet)
    fleet.change(m.merged(m.claims(m.claim(storageClassName="slow")), m.partition(0)))
    assert is_held(fleet) and mounts(fleet) == moved
    fleet.change(m.DATA)
    first = mounts(fleet)
    fleet.change(FAST)
    assert is_held(fleet) and mounts(fleet) == first


def test_consent_outlasts_its_annotation_a_restart_and_a_fix_of_the_image():
    fleet = running(m.colla_set(3, m.DATA))
    fleet.change(m.merged(FAST, m.image("crashing")))
    fleet.consent()
    fleet.annotate(names.GIVE_UP_CLAIMS, None)
    fleet.restart()
    fleet.change(m.image("v2"))
    assert (fleet.tags(), len(fleet.claims())) == (["v2"] * 3, 6)


def test_pods_that_are_lost_or_added_while_it_is_held_get_claims_of_the_old_template():
    fleet = running(m.colla_set(2, m.claims(m.claim(storageClassName="slow"))))
    before = mounts(fleet)
    fleet.change(m.replicas(1))
    fleet.change(FAST)
    fleet.delete_pod(fleet.pod(0))
    fleet.settle()
    fleet.change(m.replicas(3))
    assert mounts(fleet)[:2] == before
    assert [claim.to_dict()["spec"]["storageClassName"] for claim in fleet.claims()] == ["slow"] * 3


def test_consent_covers_the_retained_claims_of_idle_ids():
    fleet = running(m.colla_set(2, m.DATA))
    fleet.change(m.replicas(1))
    fleet.change(FAST)
    fleet.consent()
    fleet.change(m.replicas(2))
    fleet.assert_whole()


def test_under_delete_an_old_claim_stays_until_the_new_pod_serves_so_the_edit_can_be_undone():
    def has_volume(pod):
        name = pod.to_dict()["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        return "storageClassName" not in fleet.manifest(PERSISTENT_VOLUME_CLAIMS, name)["spec"]

    fleet = running(m.colla_set(2, m.DATA, m.DELETE))
    before = mounts(fleet)
    fleet.actors[0] = Kubelet(schedulable=has_volume)
    fleet.change(FAST)
    fleet.consent()
    assert (fleet.available(), len(fleet.claims())) == (1, 3)
    fleet.change(m.DATA)
    assert (mounts(fleet), fleet.available()) == (before, 2)
    assert "ClaimDeleted" not in fleet.reasons()


def test_after_an_exchange_growing_and_shrinking_stay_on_the_new_claim():
    fleet = running(m.colla_set(1, m.DATA))
    fleet.change(FAST)
    fleet.consent()
    after = fleet.uids(), mounts(fleet)
    for size in ("2Gi", "1Gi"):
        fleet.change(m.claims(m.claim(size=size, storageClassName="fast")))
        assert (fleet.uids(), mounts(fleet)) == after


@pytest.mark.parametrize("idle", [False, True], ids=["running", "scaled in"])
@pytest.mark.parametrize(
    "history",
    [
        [m.claim(), m.claim(size="1G")],
        [m.claim(), m.claim(size="2Gi"), m.claim()],
        [m.claim(storageClassName="standard"), m.claim()],
    ],
    ids=["shrunk", "grown and rolled back", "class left out"],
)
def test_undoing_an_exchange_brings_back_a_claim_that_was_made_from_an_earlier_template(history, idle):
    fleet = running(m.colla_set(1, m.claims(history[0])))
    before = mounts(fleet)
    for template in history[1:]:
        fleet.change(m.claims(template))
    fleet.change(FAST)
    fleet.consent()
    fleet.change(m.replicas(0 if idle else 1))
    fleet.change(m.claims(history[-1]), m.replicas(1))
    assert mounts(fleet) == before
    fleet.assert_at_rest()


def test_leaving_out_the_new_class_undoes_nothing_if_the_old_template_named_one():
    fleet = running(m.colla_set(1, m.claims(m.claim(storageClassName="standard"))))
    fleet.change(FAST)
    fleet.consent()
    after = fleet.uids(), mounts(fleet)
    fleet.change(m.DATA)
    assert (fleet.uids(), mounts(fleet)) == after


@pytest.mark.parametrize(
    "wrong",
    [m.claim(size="1Pi"), m.claim(size="1Mi"), m.claim(storageClassName="typo")],
    ids=["too large", "too small", "no such class"],
)
def test_correcting_a_template_whose_claims_never_got_a_volume_starts_the_pods(wrong):
    def is_provided(spec):
        return spec["resources"]["requests"]["storage"] == "1Gi" and "storageClassName" not in spec

    def has_volume(pod):
        return is_provided(fleet.manifest(PERSISTENT_VOLUME_CLAIMS, pod.derive(Pod).claims["data"])["spec"])

    fleet = Fleet(m.colla_set(2, m.claims(wrong)), kubelet=Kubelet(schedulable=has_volume, binds=is_provided))
    fleet.settle()
    assert fleet.available() == 0
    fleet.change(m.DATA)
    fleet.assert_whole()
    fleet.assert_at_rest()


def assert_scaling_waits_for_consent(fleet, *ids):
    assert fleet.ids() == list(ids) and fleet.verdict("Scale") == ("False", "ScaleOutFailed")
    assert names.GIVE_UP_CLAIMS in fleet.condition("Scale")["message"]


@pytest.mark.parametrize("edit", [FAST, m.claims(m.claim("store"))], ids=["changed", "renamed"])
def test_an_edit_at_zero_replicas_starts_no_pod_on_an_empty_claim_until_consent(edit):
    fleet = running(m.colla_set(2, m.DATA))
    before = mounts(fleet)
    for patch in (m.replicas(0), edit, m.replicas(2)):
        fleet.change(patch)
    assert_scaling_waits_for_consent(fleet)
    assert len(fleet.claims()) == 2
    fleet.consent()
    fleet.assert_whole()
    fleet.change(m.DATA)
    assert mounts(fleet) == before


@pytest.mark.parametrize(
    "edits",
    [[m.DATA, FAST], [m.DATA, m.claims(m.claim("store"))], [m.claims(m.claim("store"))]],
    ids=["undone and repeated", "undone, then another", "another"],
)
def test_consent_for_an_idle_id_covers_no_later_edit(edits):
    fleet = running(m.colla_set(2, m.DATA))
    fleet.change(m.replicas(1))
    fleet.change(FAST)
    fleet.consent()
    for patch in (m.replicas(0), *edits, m.replicas(2)):
        fleet.change(patch)
    assert 1 not in fleet.ids() and fleet.claim_ids().count(1) == 1
    fleet.consent()
    fleet.assert_whole()


def test_a_claim_that_never_got_a_volume_does_not_stand_in_for_a_kept_one():
    kubelet = Kubelet(binds=lambda spec: "storageClassName" not in spec)
    fleet = running(m.colla_set(1, m.DATA), kubelet=kubelet)
    fleet.change(FAST)
    fleet.consent()
    for patch in (m.DATA, m.replicas(0), FAST, m.replicas(1)):
        fleet.change(patch)
    assert_scaling_waits_for_consent(fleet)
