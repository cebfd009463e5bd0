"""Misspelt fields are refused by name, and a claim that nothing mounts is pointed out."""

import pytest

from controller.collaset.explain.preview import preview
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running, with_spec

MOUNT = [{"name": "data", "mountPath": "/data"}]
TYPOS = {
    "spec.containers[0].volumeMount": m.image("v1", volumeMount=MOUNT),
    "spec.storageClass": m.claims(m.claim(storageClass="fast")),
    "spec.template.metadata.annotation": m.template_metadata(annotation={"a": "b"}),
    "spec.volumeClaimTemplates[0].metadata.lables": m.claims(
        m.merged(m.claim(), {"metadata": {"lables": {"a": "b"}}})
    ),
}
every_typo = pytest.mark.parametrize(("field", "typo"), TYPOS.items(), ids=TYPOS)


def reasons(cluster, manifest, action):
    return [
        step.reason for step in preview(cluster.context("web", proposed=manifest)) if step.action == action
    ]


@every_typo
def test_a_new_set_with_a_misspelt_field_makes_no_pod_until_it_is_corrected(field, typo):
    cluster, manifest = CollaSetCluster(), m.colla_set(2, m.DATA, typo)
    assert field in reasons(cluster, manifest, "refuse")[0]
    cluster.apply(manifest)
    cluster.run_for(30)
    assert cluster.all_pods() == [] and field in cluster.condition("Synced")["message"]
    cluster.apply(m.colla_set(2, m.DATA))
    cluster.settle()
    cluster.assert_whole()


@every_typo
def test_an_edit_with_a_misspelt_field_touches_no_pod(field, typo):
    cluster = running(m.colla_set(2, m.DATA))
    uids, available = cluster.uids(), cluster.watch_availability()
    assert field in reasons(cluster, with_spec(cluster, typo), "refuse")[0]
    cluster.edit(typo)
    cluster.run_for(30)
    assert (cluster.uids(), min(available)) == (uids, 2) and field in cluster.condition("Synced")["message"]


@pytest.mark.parametrize(("patch", "warnings"), [({}, 1), (m.image("v1", volumeMounts=MOUNT), 0)])
def test_a_claim_template_that_no_container_mounts_gets_a_warning_and_a_line_in_the_plan(patch, warnings):
    cluster, manifest = CollaSetCluster(), m.colla_set(1, m.DATA, patch)
    planned = reasons(cluster, manifest, "warn")
    cluster.apply(manifest)
    cluster.settle()
    assert [event.message for event in cluster.events if event.warning] == planned
    assert len(planned) == warnings and all("claim template data" in text for text in planned)
