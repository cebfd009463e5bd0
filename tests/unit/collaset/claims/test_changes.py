"""Editing a claim template: held until the user consents to that one change, and undone without loss."""

import pytest

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from controller.testing import Kubelet
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running

FAST = m.claims(m.claim(storageClassName="fast"))
EDITS = {
    "[data].spec.storageClassName": FAST,
    "[data].spec.accessModes": m.claims(m.claim(accessModes=["ReadWriteMany"])),
    "[data] changes": m.claims(m.claim("store")),
    "volumeClaimTemplates[data] ": m.claims(),
}


def mounts(cluster):
    return [pod.claims for pod in cluster.pods()]


def is_held(cluster):
    return cluster.verdict("Update") == ("False", "ClaimsNeedConsent")


@pytest.mark.parametrize(("field", "edit"), EDITS.items(), ids=["class", "modes", "renamed", "removed"])
def test_a_template_that_no_longer_fits_is_held_until_consent_and_undoing_it_brings_the_claims_back(
    field, edit
):
    cluster = running(m.colla_set(2, m.DATA))
    uids, before = cluster.uids(), mounts(cluster)
    cluster.change(m.merged(edit, m.image("v2")))
    assert (cluster.uids(), cluster.tags(), len(cluster.claims())) == (uids, ["v1"] * 2, 2)
    assert is_held(cluster) and field in cluster.condition("Update")["message"]
    cluster.assert_at_rest()
    cluster.consent()
    assert cluster.tags() == ["v2"] * 2 and not any(mounted in before for mounted in mounts(cluster))
    cluster.change(m.DATA)
    assert mounts(cluster) == before
    cluster.assert_whole()


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Replace"])
def test_a_claim_that_is_larger_than_asked_is_kept(policy):
    cluster = running(m.colla_set(2, m.DATA, m.policy(policy)))
    before = cluster.uids(), mounts(cluster)
    cluster.change(m.claims(m.claim(size="1G")))
    assert (cluster.uids(), mounts(cluster), cluster.verdict("Synced")[0]) == (*before, "True")


@pytest.mark.parametrize("value", ["true", "data", ""])
def test_no_other_value_consents(value):
    cluster = running(m.colla_set(1, m.DATA))
    cluster.annotate(names.GIVE_UP_CLAIMS, value)
    cluster.change(FAST)
    assert is_held(cluster)


def test_consent_covers_neither_another_change_nor_the_same_one_later():
    cluster = running(m.colla_set(2, m.DATA, m.partition(1)))
    cluster.change(FAST)
    cluster.consent()
    moved = mounts(cluster)
    cluster.change(m.merged(m.claims(m.claim(storageClassName="slow")), m.partition(0)))
    assert is_held(cluster) and mounts(cluster) == moved
    cluster.change(m.DATA)
    first = mounts(cluster)
    cluster.change(FAST)
    assert is_held(cluster) and mounts(cluster) == first


def test_consent_outlasts_its_annotation_a_restart_and_a_fix_of_the_image():
    cluster = running(m.colla_set(3, m.DATA))
    cluster.change(m.merged(FAST, m.image("crashing")))
    cluster.consent()
    cluster.annotate(names.GIVE_UP_CLAIMS, None)
    cluster.restart()
    cluster.change(m.image("v2"))
    assert (cluster.tags(), len(cluster.claims())) == (["v2"] * 3, 6)


def test_pods_that_are_lost_or_added_while_it_is_held_get_claims_of_the_old_template():
    cluster = running(m.colla_set(2, m.claims(m.claim(storageClassName="slow"))))
    before = mounts(cluster)
    cluster.change(m.replicas(1))
    cluster.change(FAST)
    cluster.delete_pod(cluster.pod(0))
    cluster.settle()
    cluster.change(m.replicas(3))
    assert mounts(cluster)[:2] == before
    assert [claim.to_dict()["spec"]["storageClassName"] for claim in cluster.claims()] == ["slow"] * 3


def test_consent_covers_the_retained_claims_of_idle_ids():
    cluster = running(m.colla_set(2, m.DATA))
    cluster.change(m.replicas(1))
    cluster.change(FAST)
    cluster.consent()
    cluster.change(m.replicas(2))
    cluster.assert_whole()


def test_under_delete_an_old_claim_stays_until_the_new_pod_serves_so_the_edit_can_be_undone():
    def has_volume(pod):
        name = pod.to_dict()["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
        return "storageClassName" not in cluster.manifest(PERSISTENT_VOLUME_CLAIMS, name)["spec"]

    cluster = running(m.colla_set(2, m.DATA, m.DELETE))
    before = mounts(cluster)
    cluster.actors[0] = Kubelet(schedulable=has_volume)
    cluster.change(FAST)
    cluster.consent()
    assert (cluster.available(), len(cluster.claims())) == (1, 3)
    cluster.change(m.DATA)
    assert (mounts(cluster), cluster.available()) == (before, 2)
    assert "ClaimDeleted" not in cluster.reasons()


def test_after_an_exchange_growing_and_shrinking_stay_on_the_new_claim():
    cluster = running(m.colla_set(1, m.DATA))
    cluster.change(FAST)
    cluster.consent()
    after = cluster.uids(), mounts(cluster)
    for size in ("2Gi", "1Gi"):
        cluster.change(m.claims(m.claim(size=size, storageClassName="fast")))
        assert (cluster.uids(), mounts(cluster)) == after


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
    cluster = running(m.colla_set(1, m.claims(history[0])))
    before = mounts(cluster)
    for template in history[1:]:
        cluster.change(m.claims(template))
    cluster.change(FAST)
    cluster.consent()
    cluster.change(m.replicas(0 if idle else 1))
    cluster.change(m.claims(history[-1]), m.replicas(1))
    assert mounts(cluster) == before
    cluster.assert_at_rest()


def test_leaving_out_the_new_class_undoes_nothing_if_the_old_template_named_one():
    cluster = running(m.colla_set(1, m.claims(m.claim(storageClassName="standard"))))
    cluster.change(FAST)
    cluster.consent()
    after = cluster.uids(), mounts(cluster)
    cluster.change(m.DATA)
    assert (cluster.uids(), mounts(cluster)) == after


@pytest.mark.parametrize(
    "wrong",
    [m.claim(size="1Pi"), m.claim(size="1Mi"), m.claim(storageClassName="typo")],
    ids=["too large", "too small", "no such class"],
)
def test_correcting_a_template_whose_claims_never_got_a_volume_starts_the_pods(wrong):
    def is_provided(spec):
        return spec["resources"]["requests"]["storage"] == "1Gi" and "storageClassName" not in spec

    def has_volume(pod):
        return is_provided(cluster.manifest(PERSISTENT_VOLUME_CLAIMS, pod.derive(Pod).claims["data"])["spec"])

    cluster = CollaSetCluster(
        m.colla_set(2, m.claims(wrong)), kubelet=Kubelet(schedulable=has_volume, binds=is_provided)
    )
    cluster.settle()
    assert cluster.available() == 0
    cluster.change(m.DATA)
    cluster.assert_whole()
    cluster.assert_at_rest()


def assert_scaling_waits_for_consent(cluster, *ids):
    assert cluster.ids() == list(ids) and cluster.verdict("Scale") == ("False", "ScaleOutFailed")
    assert names.GIVE_UP_CLAIMS in cluster.condition("Scale")["message"]


@pytest.mark.parametrize("edit", [FAST, m.claims(m.claim("store"))], ids=["changed", "renamed"])
def test_an_edit_at_zero_replicas_starts_no_pod_on_an_empty_claim_until_consent(edit):
    cluster = running(m.colla_set(2, m.DATA))
    before = mounts(cluster)
    for patch in (m.replicas(0), edit, m.replicas(2)):
        cluster.change(patch)
    assert_scaling_waits_for_consent(cluster)
    assert len(cluster.claims()) == 2
    cluster.consent()
    cluster.assert_whole()
    cluster.change(m.DATA)
    assert mounts(cluster) == before


@pytest.mark.parametrize(
    "edits",
    [[m.DATA, FAST], [m.DATA, m.claims(m.claim("store"))], [m.claims(m.claim("store"))]],
    ids=["undone and repeated", "undone, then another", "another"],
)
def test_consent_for_an_idle_id_covers_no_later_edit(edits):
    cluster = running(m.colla_set(2, m.DATA))
    cluster.change(m.replicas(1))
    cluster.change(FAST)
    cluster.consent()
    for patch in (m.replicas(0), *edits, m.replicas(2)):
        cluster.change(patch)
    assert 1 not in cluster.ids() and cluster.claim_ids().count(1) == 1
    cluster.consent()
    cluster.assert_whole()


def test_a_claim_that_never_got_a_volume_does_not_stand_in_for_a_kept_one():
    kubelet = Kubelet(binds=lambda spec: "storageClassName" not in spec)
    cluster = running(m.colla_set(1, m.DATA), kubelet=kubelet)
    cluster.change(FAST)
    cluster.consent()
    for patch in (m.DATA, m.replicas(0), FAST, m.replicas(1)):
        cluster.change(patch)
    assert_scaling_waits_for_consent(cluster)


LOGGED = m.claims(m.claim(), m.claim("logs"))
EXCHANGES = {
    "class": m.claims(m.claim(storageClassName="fast"), m.claim("logs")),
    "modes": m.claims(m.claim(accessModes=["ReadWriteMany"]), m.claim("logs")),
    "name": m.claims(m.claim("other"), m.claim("logs")),
    "none": m.claims(),
}


def replaced(edit=EXCHANGES["class"], replicas=2):
    """A set whose pods were replaced for an edit of its claim templates, and the mounts that they had before."""
    cluster = running(m.colla_set(replicas, LOGGED, m.policy("Replace")))
    cluster.assert_no_claim_is_shared()
    before = mounts(cluster)
    cluster.change(edit)
    cluster.consent()
    assert not any(mounted in before for mounted in mounts(cluster))
    return cluster, before


@pytest.mark.parametrize("edit", EXCHANGES.values(), ids=EXCHANGES)
def test_under_replace_undoing_the_edit_gives_each_successor_its_predecessors_claims(edit):
    cluster, before = replaced(edit)
    cluster.change(m.image("v2"))
    cluster.restart()
    claims, available = cluster.claim_names(), cluster.watch_availability()
    cluster.change(LOGGED)
    assert sorted(mounts(cluster), key=str) == sorted(before, key=str)
    assert cluster.claim_names() == claims and min(available) == 2
    cluster.assert_whole()
    cluster.assert_at_rest()
    cluster.change(edit)
    assert is_held(cluster)


def test_under_replace_given_up_claims_go_only_to_the_successor_and_only_once():
    cluster, (old,) = replaced(replicas=1)
    cluster.change(m.replicas(2))
    (successor,) = [pod for pod in cluster.pods() if pod.id == 1]
    assert old not in mounts(cluster)
    cluster.change(m.merged(LOGGED, m.BY_LABEL))
    cluster.label(successor, names.UPDATE_INCLUDED)
    cluster.settle()
    assert mounts(cluster).count(old) == 1 and successor.uid not in cluster.uids()
    cluster.change(m.rolling(byLabel=None), m.image("v2"))
    assert old not in mounts(cluster) and cluster.tags() == ["v2"] * 2


def test_under_replace_an_undo_that_is_cancelled_can_be_made_again():
    cluster, before = replaced(replicas=1)
    moved = mounts(cluster)
    cluster.change(m.merged(LOGGED, m.image("unpullable")))
    cluster.change(m.merged(EXCHANGES["class"], m.image("v1")))
    assert mounts(cluster) == moved
    cluster.change(LOGGED)
    assert mounts(cluster) == before


def test_the_edit_can_be_undone_under_another_policy_than_replace():
    cluster, before = replaced(replicas=1)
    cluster.change(m.merged(LOGGED, m.policy("Recreate")))
    assert mounts(cluster) == before
    cluster.change(m.merged(m.policy("Replace"), m.image("v2")))
    cluster.assert_whole()
