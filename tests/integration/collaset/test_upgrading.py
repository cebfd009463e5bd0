"""Which stored `Delete` survives an upgrade from 0.1.0. Only a real API server records who applied a field."""

import json
import subprocess

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.api.spec import deleting_fields
from controller.kube.resources import CONTROLLER_REVISIONS
from tests.support.collaset import manifests as m
from tests.support.paths import RELEASED
from tests.support.sandbox.operators import KUBESTAGE

ASKING = json.dumps(m.colla_set(0, m.DATA, m.retention(whenScaled="Delete")))
FLUX = ("apply", "--server-side", "--field-manager=flux")


@pytest.mark.parametrize(
    ("command", "standing"),
    [(("create",), []), (("apply",), ["whenScaled"]), (FLUX, ["whenScaled"])],
    ids=["create", "client-side", "server-side"],
)
def test_only_an_applied_delete_stands_and_applying_again_meets_no_conflict(
    sandbox, client, namespace, kubectl, operator, eventually, command, standing
):
    def stored():
        return client.get(names.COLLA_SETS, namespace, "web")

    kubectl(*command, "-f-", input=ASKING)
    # The old CRD would have filled this in, and the old operator would have written a status and a revision.
    client.patch(names.COLLA_SETS, namespace, "web", {"spec": m.retention(whenDeleted="Delete")})
    lines = map(json.loads, (RELEASED / "stored-0.1.0.jsonl").read_text().splitlines())
    old = next(line["object"] for line in lines if line["object"]["kind"] == "CollaSet")
    status = {"conditions": old["status"]["conditions"]}
    client.patch(names.COLLA_SETS, namespace, "web", {"status": status}, subresource="status")

    owner = {"apiVersion": m.API_VERSION, "kind": "CollaSet", "name": "web", "uid": stored().uid}
    metadata = {"name": "web-old", "namespace": namespace, "ownerReferences": [owner | {"controller": True}]}
    metadata["labels"] = {"app": "web", names.REVISION_HASH: "old"}
    client.create(CONTROLLER_REVISIONS, {"metadata": metadata, "revision": 1, "data": {"spec": {}}})

    # A manifest that says `Delete` is proof for `plan` too, as it will be once it is applied.
    plan = [KUBESTAGE, "plan", "-f", "-", "-n", namespace, "-o", "json", "--kubeconfig", sandbox.kubeconfig]
    shown = subprocess.run(plan, input=ASKING, capture_output=True, text=True, check=True).stdout
    assert "Delete in whenDeleted may be" in shown

    operator(controllers(Settings()))
    eventually(lambda: b"DeleteUnconfirmed" in stored().body)
    assert deleting_fields(stored()) == standing

    kubectl(*(command if standing else ("replace",)), "-f-", input=ASKING)
    kubectl("scale", "cls/web", "--replicas=1")
    eventually(lambda: stored().to_dict()["status"]["availableReplicas"] == 1)
    assert deleting_fields(stored()) == ["whenScaled"]
