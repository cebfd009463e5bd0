"""Claims: made, kept, grown, retained and adopted."""

import pytest

from controller.collaset.api import names
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from informers import Forbidden
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running

TWO = m.claims(m.claim("data"), m.claim("logs"))
FAST = m.claims(m.claim(storageClassName="fast"))
BY_EXPRESSION = {
    "selector": {"matchLabels": None, "matchExpressions": [{"key": "app", "operator": "Exists"}]}
}


def sizes(fleet):
    by_name = {obj.name: obj.to_dict()["spec"]["resources"]["requests"]["storage"] for obj in fleet.claims()}
    return [by_name[pod.claims["data"]] for pod in fleet.pods()]


def test_claims_follow_their_ids_out_and_in():
    fleet = running(m.colla_set(4, TWO, m.DELETE))
    for count in (4, 2, 4):
        fleet.change(m.replicas(count))
        assert fleet.claim_ids() == sorted(fleet.ids() * 2) and len(fleet.claims()) == 2 * count
    for pod in fleet.pods():
        for template, name in pod.claims.items():
            labels = fleet.get(PERSISTENT_VOLUME_CLAIMS, name).labels
            assert name.startswith(f"web-{template}-")
            assert (labels["app"], labels[names.INSTANCE_ID], labels[names.CLAIM_TEMPLATE]) == (
                "web",
                str(pod.id),
                template,
            )


def test_a_claim_displaces_the_templates_volume_of_its_name_and_the_order_is_stable():
    volumes = [{"name": "data", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}}]
    fleet = running(m.colla_set(1, TWO, {"template": {"spec": {"volumes": volumes}}}))
    made = fleet.manifest(PODS, fleet.pod(0).name)["spec"]["volumes"]
    assert [volume["name"] for volume in made] == ["scratch", "data", "logs"] and made[0] == volumes[1]


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
def test_a_larger_size_grows_the_claims_in_scope_and_restarts_nothing(policy):
    fleet = running(m.colla_set(3, TWO, m.policy(policy)))
    uids, claims, available = fleet.uids(), fleet.claim_names(), fleet.watch_availability()
    fleet.change(m.merged(m.claims(m.claim("data", "2Gi"), m.claim("logs")), m.partition(2)))
    assert sorted(sizes(fleet)) == ["1Gi", "1Gi", "2Gi"]
    fleet.change(m.partition(0))
    assert (sizes(fleet), fleet.uids(), fleet.claim_names(), min(available)) == (["2Gi"] * 3, uids, claims, 3)
    fleet.change(TWO)
    assert (sizes(fleet), fleet.uids(), fleet.claim_names()) == (["2Gi"] * 3, uids, claims), (
        "a rollback keeps them"
    )
    fleet.assert_whole()


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Replace"])
def test_a_claim_that_cannot_serve_its_template_is_exchanged_only_for_pods_in_scope(policy):
    fleet = running(m.colla_set(3, TWO, m.policy(policy), m.DELETE))
    before = fleet.claim_names()
    fleet.change(m.merged(m.claims(m.claim(storageClassName="fast"), m.claim("logs")), m.partition(2)))
    fleet.consent()
    assert len(fleet.claims()) == 6
    assert len(fleet.claim_names() - before) == (2 if policy == "Replace" else 1)


def test_a_rollback_keeps_a_claim_that_was_made_at_the_larger_size():
    fleet = running(m.colla_set(1, m.DATA))
    fleet.change(m.merged(m.claims(m.claim(size="2Gi")), m.replicas(2)))
    uids, claims = fleet.uids(), fleet.claim_names()
    fleet.change(m.DATA)
    assert (sizes(fleet), fleet.uids(), fleet.claim_names()) == (["2Gi"] * 2, uids, claims)


def test_a_claim_whose_class_admission_rewrote_is_still_grown():
    fleet = running(m.colla_set(0, FAST))

    def rewrite(request, new):
        if (request.verb, request.resource) == ("create", PERSISTENT_VOLUME_CLAIMS):
            new["spec"]["storageClassName"] = "fast-encrypted"

    fleet.api.admission.append(rewrite)
    fleet.change(m.replicas(1))
    claims = fleet.claim_names()
    fleet.change(m.claims(m.claim(size="2Gi", storageClassName="fast")))
    assert (fleet.claim_names(), sizes(fleet)) == (claims, ["2Gi"])


def test_a_claim_that_cannot_be_grown_holds_its_pod_and_says_why():
    fleet = running(m.colla_set(1, m.DATA))
    claims = fleet.claim_names()
    fleet.fail(
        "patch", PERSISTENT_VOLUME_CLAIMS, Forbidden("its class cannot resize", code=403), times=float("inf")
    )
    fleet.edit(m.merged(m.claims(m.claim(size="2Gi")), m.image("v2")))
    fleet.run_for(60)
    assert (fleet.tags(), fleet.available(), fleet.claim_names()) == (["v1"], 1, claims)
    assert "cannot resize" in fleet.condition("Update")["message"]


def test_new_metadata_on_a_template_goes_onto_the_existing_claims():
    fleet = running(m.colla_set(1, m.DATA))
    claims = fleet.claim_names()
    fleet.change(m.claims(m.merged(m.claim(), {"metadata": {"labels": {"backup": "daily"}}})))
    assert (fleet.claim_names(), fleet.claims()[0].labels["backup"]) == (claims, "daily")


def test_a_pod_made_again_on_an_old_revision_keeps_that_revisions_claim():
    fleet = running(m.colla_set(1, m.DATA, m.partition(1)))
    before = fleet.pod(0)
    fleet.change(FAST)
    fleet.delete_pod(before)
    fleet.settle()
    assert (fleet.pod(0).claims, len(fleet.claims())) == (before.claims, 1)


def test_under_retain_a_rollback_mounts_the_old_claim_again_and_it_stays_the_pods():
    fleet = running(m.colla_set(1, m.claims(m.claim(storageClassName="slow")), m.RETAIN))
    first = fleet.pod(0).claims
    fleet.change(FAST)
    fleet.consent()
    assert fleet.pod(0).claims != first and len(fleet.claims()) == 2
    fleet.change(m.claims(m.claim(storageClassName="slow")))
    assert fleet.pod(0).claims == first
    fleet.change(m.merged(m.DATA, m.env("fast")))  # now both claims would fit
    assert fleet.pod(0).claims == first


@pytest.mark.parametrize(("policy", "left"), [("Delete", 1), ("Retain", 2)])
def test_adding_and_removing_a_template_keeps_the_other_claims(policy, left):
    fleet = running(m.colla_set(1, m.DATA, m.retention(whenScaled=policy)))
    data = fleet.pod(0).claims["data"]
    fleet.change(TWO)
    assert (fleet.pod(0).claims["data"], len(fleet.claims())) == (data, 2)
    fleet.change(m.DATA)
    fleet.consent()
    assert (fleet.pod(0).claims, len(fleet.claims())) == ({"data": data}, left)


def test_a_claim_is_not_deleted_while_a_terminating_pod_mounts_it():
    fleet = running(m.colla_set(1, m.DATA, m.DELETE))
    old = fleet.pod(0)
    fleet.finalize(old, "example.com/hold")
    fleet.change(FAST)
    fleet.consent()
    assert fleet.claim_names() == set(old.claims.values())
    fleet.finalize(old)
    fleet.settle()
    assert fleet.claim_names() == set(fleet.pod(0).claims.values()) != set(old.claims.values())


@pytest.mark.parametrize("selector", [{}, BY_EXPRESSION], ids=["labels", "expressions"])
@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_retained_claims_outlive_scaling_and_the_set_and_are_mounted_again(selector, propagation):
    manifest = m.colla_set(4, TWO, m.RETAIN, selector)
    fleet = running(manifest)
    mounts = [pod.claims for pod in fleet.pods()]
    for count in (2, 4, 0):
        fleet.change(m.replicas(count))
    fleet.delete(names.COLLA_SETS, "web", propagation=propagation)
    fleet.actors[1](fleet)  # the garbage collector is quicker than we are
    fleet.settle()
    assert ([claim.owners for claim in fleet.claims()], fleet.pool()) == ([()] * 8, None)
    owner = fleet.apply(manifest)
    fleet.settle()
    assert [pod.claims for pod in fleet.pods()] == mounts
    assert {claim.controller.uid for claim in fleet.claims()} == {owner.uid}


def test_a_set_made_again_takes_the_ids_that_have_its_data():
    manifest = m.colla_set(1, m.DATA, m.RETAIN, m.policy("Replace"))
    fleet = running(manifest)
    fleet.change(m.image("v2"))
    last = fleet.pod(1)
    fleet.delete(names.COLLA_SETS, "web")
    fleet.settle()
    fleet.apply(manifest)
    fleet.settle()
    assert [(pod.id, pod.claims) for pod in fleet.pods()] == [(1, last.claims)]


@pytest.mark.parametrize("earlier", ["Delete", "Retain"])
def test_claims_go_with_the_set_unless_retained(earlier):
    fleet = running(m.colla_set(2, m.DATA, m.retention(whenScaled="Retain", whenDeleted=earlier)))
    fleet.edit(m.retention(whenDeleted="Delete"))
    fleet.delete(names.COLLA_SETS, "web")
    fleet.settle()
    assert fleet.api.objects() == []


def test_a_misspelt_policy_is_refused_and_deletes_nothing():
    fleet = running(m.colla_set(2, m.DATA))
    fleet.change(m.merged(m.retention(whenScaled="retain", whenDeleted="retain"), m.replicas(0)))
    assert (len(fleet.pods()), fleet.verdict("Synced")) == (2, ("False", "InvalidSpec"))
    fleet.delete(names.COLLA_SETS, "web")
    fleet.settle()
    assert (fleet.all_pods(), fleet.claim_ids()) == ([], [0, 1])


def test_a_set_that_is_already_deleted_adopts_nothing():
    fleet = running(m.colla_set(1, m.DATA, m.DELETE))
    stray = fleet.claims()[0].to_dict()
    labels = {**stray["metadata"]["labels"], names.INSTANCE_ID: "7"}
    fleet.hold(names.COLLA_SETS, 10)
    fleet.delete(names.COLLA_SETS, "web")
    fleet.load({**stray, "metadata": {"name": "web-data-kept", "labels": labels}})
    fleet.settle()
    assert fleet.claim_names() == {"web-data-kept"}


def test_a_server_that_drops_the_attributes_class_is_asked_once_and_no_pod_restarts():
    fleet = running(m.colla_set(1, m.DATA))
    uids, claims = fleet.uids(), fleet.claim_names()

    def drop(request, new):
        if request.resource == PERSISTENT_VOLUME_CLAIMS:
            new["spec"].pop("volumeAttributesClassName", None)

    fleet.api.admission.append(drop)
    fleet.clear()
    fleet.change(m.claims(m.claim(volumeAttributesClassName="gold")))
    assert (fleet.uids(), fleet.claim_names(), fleet.available()) == (uids, claims, 1)
    assert [each.verb for each in fleet.writes if each.resource == PERSISTENT_VOLUME_CLAIMS] == ["patch"]
