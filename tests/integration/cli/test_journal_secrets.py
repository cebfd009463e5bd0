"""A real operator's journal of a set that is applied by kubectl, refused, updated and rolled back."""

import json

from controller.collaset.api import names
from tests.support import canaries
from tests.support.collaset import manifests as m
from tests.support.sandbox.polling import eventually


def web(tag, secrets, **container):
    fields = canaries.container_fields(secrets) | container
    notes = m.template_metadata(annotations=canaries.annotations(secrets))
    return m.colla_set(1, m.image(tag, **fields), notes)


def test_it_holds_no_secret_and_replays_exactly(operator_process, client, namespace, apply, tmp_path):
    def has_come_to(reason):
        obj = client.get(names.COLLA_SETS, namespace, "web")
        conditions = obj.to_dict().get("status", {}).get("conditions", ())
        synced = next((condition for condition in conditions if condition["type"] == "Synced"), {})
        return synced.get("observedGeneration") == obj.generation and reason in synced["message"]

    journal = tmp_path / "journal"
    operator = operator_process("--controllers=collaset", "--no-leader-elect", f"--journal={journal}")
    apply([web("v1", "", env=[{"name": f"KEY={canaries.canary('name')}"}])])
    eventually(lambda: has_come_to("env[0].name"), 60)
    for manifest in (web("v1", ""), web("v2", ""), web("v2", "-new"), web("v1", "")):
        apply([manifest])
        eventually(lambda: has_come_to("All stages passed"), 120)
    assert canaries.MARK in json.dumps(client.get(names.COLLA_SETS, namespace, "web").to_dict())
    assert operator.terminate() == 0

    canaries.assert_hidden_and_exact(journal)
    assert journal.stat().st_mode & 0o777 == 0o600
