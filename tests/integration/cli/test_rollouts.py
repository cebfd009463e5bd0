"""A canary on a real API server, steered with `kubestage rollout`, and with no controller for its SLO."""

import json

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api.names import COLLA_SETS
from tests.support.collaset import manifests as m
from tests.support.collaset.canary import gated


def test_a_held_canary_is_aborted_and_undone(kubestage, client, namespace, apply, operator, eventually):
    def stored():
        return client.get(COLLA_SETS, namespace, "web").to_dict()

    operator(controllers(Settings()))
    apply([m.colla_set(2, m.NO_WAITS, gated((1, "1s")))])
    assert "successfully rolled out" in kubestage("rollout", "status", "collaset/web", "--timeout=2m")
    first = stored()["status"]["currentRevision"]
    client.patch(COLLA_SETS, namespace, "web", {"spec": m.image("v2")})
    eventually(lambda: "it does not exist in namespace" in json.dumps(stored()["status"]["conditions"]))

    kubestage("rollout", "abort", "collaset/web")
    assert "it was aborted" in kubestage("rollout", "status", "collaset/web", "--timeout=2m", code=1)
    kubestage("rollout", "undo", "collaset/web")
    kubestage("rollout", "status", "collaset/web", "--timeout=2m")
    assert (stored()["status"]["updatedRevision"], stored()["status"]["updatedReplicas"]) == (first, 2)


@pytest.mark.parametrize(
    ("patch", "phrase"),
    [
        (m.canary((0, None)), "steps[0].replicas"),
        (m.canary(("101%", None)), "steps[0].replicas"),
        (m.canary((1, "soon")), "steps[0].pause"),
        (m.canary((1, None), slo={"name": "checkout", "maxBurnRate": 0}), "maxBurnRate"),
        (m.merged(m.canary((1, None)), m.BY_LABEL), "canary and byLabel"),
    ],
)
def test_the_crd_refuses_a_wrong_canary(apply, patch, phrase):
    assert phrase in apply([m.colla_set(1, patch)], check=False)
