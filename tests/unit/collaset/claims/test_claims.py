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


def sizes(cluster):
    by_name = {
        obj.name: obj.to_dict()["spec"]["resources"]["requests"]["storage"] for obj in cluster.claims()
    }
    return [by_name[pod.claims["data"]] for pod in cluster.pods()]


def test_claims_follow_their_ids_out_and_in():
    cluster = running(m.colla_set(4, TWO, m.DELETE))
    for count in (4, 2, 4):
        cluster.change(m.replicas(count))
        assert cluster.claim_ids() == sorted(cluster.ids() * 2) and len(cluster.claims()) == 2 * count
    for pod in cluster.pods():
        for template, name in pod.claims.items():
            labels = cluster.get(PERSISTENT_VOLUME_CLAIMS, name).labels
            assert name.startswith(f"web-{template}-")
            assert (labels["app"], labels[names.INSTANCE_ID], labels[names.CLAIM_TEMPLATE]) == (
                "web",
                str(pod.id),
                template,
            )


def test_a_claim_displaces_the_templates_volume_of_its_name_and_the_order_is_stable():
    volumes = [{"name": "data", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}}]
    cluster = running(m.colla_set(1, TWO, {"template": {"spec": {"volumes": volumes}}}))
    made = cluster.manifest(PODS, cluster.pod(0).name)["spec"]["volumes"]
    assert [volume["name"] for volume in made] == ["scratch", "data", "logs"] and made[0] == volumes[1]


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Recreate", "Replace"])
def test_a_larger_size_grows_the_claims_in_scope_and_restarts_nothing(policy):
    cluster = running(m.colla_set(3, TWO, m.policy(policy)))
    uids, claims, available = cluster.uids(), cluster.claim_names(), cluster.watch_availability()
    cluster.change(m.merged(m.claims(m.claim("data", "2Gi"), m.claim("logs")), m.partition(2)))
    assert sorted(sizes(cluster)) == ["1Gi", "1Gi", "2Gi"]
    cluster.change(m.partition(0))
    assert (sizes(cluster), cluster.uids(), cluster.claim_names(), min(available)) == (
        ["2Gi"] * 3,
        uids,
        claims,
        3,
    )
    cluster.change(TWO)
    assert (sizes(cluster), cluster.uids(), cluster.claim_names()) == (["2Gi"] * 3, uids, claims), (
        "a rollback keeps them"
    )
    cluster.assert_whole()


@pytest.mark.parametrize("policy", ["InPlaceIfPossible", "Replace"])
def test_a_claim_that_cannot_serve_its_template_is_exchanged_only_for_pods_in_scope(policy):
    cluster = running(m.colla_set(3, TWO, m.policy(policy), m.DELETE))
    before = cluster.claim_names()
    cluster.change(m.merged(m.claims(m.claim(storageClassName="fast"), m.claim("logs")), m.partition(2)))
    cluster.consent()
    assert len(cluster.claims()) == 6
    assert len(cluster.claim_names() - before) == (2 if policy == "Replace" else 1)


def test_a_rollback_keeps_a_claim_that_was_made_at_the_larger_size():
    cluster = running(m.colla_set(1, m.DATA))
    cluster.change(m.merged(m.claims(m.claim(size="2Gi")), m.replicas(2)))
    uids, claims = cluster.uids(), cluster.claim_names()
    cluster.change(m.DATA)
    assert (sizes(cluster), cluster.uids(), cluster.claim_names()) == (["2Gi"] * 2, uids, claims)


def test_a_claim_whose_class_admission_rewrote_is_still_grown():
    cluster = running(m.colla_set(0, FAST))

    def rewrite(request, new):
        if (request.verb, request.resource) == ("create", PERSISTENT_VOLUME_CLAIMS):
            new["spec"]["storageClassName"] = "fast-encrypted"

    cluster.api.admission.append(rewrite)
    cluster.change(m.replicas(1))
    claims = cluster.claim_names()
    cluster.change(m.claims(m.claim(size="2Gi", storageClassName="fast")))
    assert (cluster.claim_names(), sizes(cluster)) == (claims, ["2Gi"])


def test_a_claim_that_cannot_be_grown_holds_its_pod_and_says_why():
    cluster = running(m.colla_set(1, m.DATA))
    claims = cluster.claim_names()
    cluster.fail(
        "patch", PERSISTENT_VOLUME_CLAIMS, Forbidden("its class cannot resize", code=403), times=float("inf")
    )
    cluster.edit(m.merged(m.claims(m.claim(size="2Gi")), m.image("v2")))
    cluster.run_for(60)
    assert (cluster.tags(), cluster.available(), cluster.claim_names()) == (["v1"], 1, claims)
    assert "cannot resize" in cluster.condition("Update")["message"]


def test_new_metadata_on_a_template_goes_onto_the_existing_claims():
    cluster = running(m.colla_set(1, m.DATA))
    claims = cluster.claim_names()
    cluster.change(m.claims(m.merged(m.claim(), {"metadata": {"labels": {"backup": "daily"}}})))
    assert (cluster.claim_names(), cluster.claims()[0].labels["backup"]) == (claims, "daily")


def test_a_pod_made_again_on_an_old_revision_keeps_that_revisions_claim():
    cluster = running(m.colla_set(1, m.DATA, m.partition(1)))
    before = cluster.pod(0)
    cluster.change(FAST)
    cluster.delete_pod(before)
    cluster.settle()
    assert (cluster.pod(0).claims, len(cluster.claims())) == (before.claims, 1)


def test_under_retain_a_rollback_mounts_the_old_claim_again_and_it_stays_the_pods():
    cluster = running(m.colla_set(1, m.claims(m.claim(storageClassName="slow")), m.RETAIN))
    first = cluster.pod(0).claims
    cluster.change(FAST)
    cluster.consent()
    assert cluster.pod(0).claims != first and len(cluster.claims()) == 2
    cluster.change(m.claims(m.claim(storageClassName="slow")))
    assert cluster.pod(0).claims == first
    cluster.change(m.merged(m.DATA, m.env("fast")))  # now both claims would fit
    assert cluster.pod(0).claims == first


@pytest.mark.parametrize(("policy", "left"), [("Delete", 1), ("Retain", 2)])
def test_adding_and_removing_a_template_keeps_the_other_claims(policy, left):
    cluster = running(m.colla_set(1, m.DATA, m.retention(whenScaled=policy)))
    data = cluster.pod(0).claims["data"]
    cluster.change(TWO)
    assert (cluster.pod(0).claims["data"], len(cluster.claims())) == (data, 2)
    cluster.change(m.DATA)
    cluster.consent()
    assert (cluster.pod(0).claims, len(cluster.claims())) == ({"data": data}, left)


def test_a_claim_is_not_deleted_while_a_terminating_pod_mounts_it():
    cluster = running(m.colla_set(1, m.DATA, m.DELETE))
    old = cluster.pod(0)
    cluster.finalize(old, "example.com/hold")
    cluster.change(FAST)
    cluster.consent()
    assert cluster.claim_names() == set(old.claims.values())
    cluster.finalize(old)
    cluster.settle()
    assert cluster.claim_names() == set(cluster.pod(0).claims.values()) != set(old.claims.values())


@pytest.mark.parametrize("selector", [{}, BY_EXPRESSION], ids=["labels", "expressions"])
@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_retained_claims_outlive_scaling_and_the_set_and_are_mounted_again(selector, propagation):
    manifest = m.colla_set(4, TWO, m.RETAIN, selector)
    cluster = running(manifest)
    mounts = [pod.claims for pod in cluster.pods()]
    for count in (2, 4, 0):
        cluster.change(m.replicas(count))
    cluster.delete(names.COLLA_SETS, "web", propagation=propagation)
    cluster.actors[1](cluster)  # the garbage collector is quicker than we are
    cluster.settle()
    assert ([claim.owners for claim in cluster.claims()], cluster.pool()) == ([()] * 8, None)
    owner = cluster.apply(manifest)
    cluster.settle()
    assert [pod.claims for pod in cluster.pods()] == mounts
    assert {claim.controller.uid for claim in cluster.claims()} == {owner.uid}


def test_a_set_made_again_takes_the_ids_that_have_its_data():
    manifest = m.colla_set(1, m.DATA, m.RETAIN, m.policy("Replace"))
    cluster = running(manifest)
    cluster.change(m.image("v2"))
    last = cluster.pod(1)
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    cluster.apply(manifest)
    cluster.settle()
    assert [(pod.id, pod.claims) for pod in cluster.pods()] == [(1, last.claims)]


@pytest.mark.parametrize("earlier", ["Delete", "Retain"])
def test_claims_go_with_the_set_unless_retained(earlier):
    cluster = running(m.colla_set(2, m.DATA, m.retention(whenScaled="Retain", whenDeleted=earlier)))
    cluster.edit(m.retention(whenDeleted="Delete"))
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    assert cluster.api.objects() == []


def test_a_misspelt_policy_is_refused_and_deletes_nothing():
    cluster = running(m.colla_set(2, m.DATA))
    cluster.api.checks_schemas = False
    cluster.change(m.merged(m.retention(whenScaled="retain", whenDeleted="retain"), m.replicas(0)))
    assert (len(cluster.pods()), cluster.verdict("Synced")) == (2, ("False", "InvalidSpec"))
    cluster.delete(names.COLLA_SETS, "web")
    cluster.settle()
    assert (cluster.all_pods(), cluster.claim_ids()) == ([], [0, 1])


def test_a_set_that_is_already_deleted_adopts_nothing():
    cluster = running(m.colla_set(1, m.DATA, m.DELETE))
    stray = cluster.claims()[0].to_dict()
    labels = {**stray["metadata"]["labels"], names.INSTANCE_ID: "7"}
    cluster.hold(names.COLLA_SETS, 10)
    cluster.delete(names.COLLA_SETS, "web")
    cluster.load({**stray, "metadata": {"name": "web-data-kept", "labels": labels}})
    cluster.settle()
    assert cluster.claim_names() == {"web-data-kept"}


def test_a_server_that_drops_the_attributes_class_is_asked_once_and_no_pod_restarts():
    cluster = running(m.colla_set(1, m.DATA))
    uids, claims = cluster.uids(), cluster.claim_names()

    def drop(request, new):
        if request.resource == PERSISTENT_VOLUME_CLAIMS:
            new["spec"].pop("volumeAttributesClassName", None)

    cluster.api.admission.append(drop)
    cluster.clear()
    cluster.change(m.claims(m.claim(volumeAttributesClassName="gold")))
    assert (cluster.uids(), cluster.claim_names(), cluster.available()) == (uids, claims, 1)
    assert [request.verb for request in cluster.writes if request.resource == PERSISTENT_VOLUME_CLAIMS] == [
        "patch"
    ]
