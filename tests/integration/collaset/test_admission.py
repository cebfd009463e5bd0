"""What the CRDs accept, default and refuse, on a real API server."""

from pathlib import Path

import pytest
import yaml

from controller.collaset.api import names
from controller.collaset.api.pods import Version
from controller.collaset.api.spec import LONG_NAME, MAX_REPLICAS, MAX_REPLICAS_WITH_LONG_NAME, checked
from controller.collaset.state.id_pool import Entry, Pool
from informers import Invalid
from tests.support.collaset import manifests as m

EXAMPLES = Path(__file__).parents[3] / "examples" / "collaset"


def create(client, resource, manifest, namespace="default", dry_run=True):
    placed = {**manifest, "metadata": {**manifest["metadata"], "namespace": namespace}}
    return client.create(resource, placed, dry_run=dry_run)


@pytest.mark.parametrize(
    ("patch", "complaint"),
    [
        (m.replicas(-1), "spec.replicas"),
        (m.replicas(MAX_REPLICAS + 1), f"less than or equal to {MAX_REPLICAS}"),
        ({"selector": None}, "spec.selector"),
        (m.retention(whenDeleted="retain"), "whenDeleted"),
        (m.policy("InPlace"), "podUpgradePolicy"),
        (m.partition(-1), "partition"),
        (m.scaling(operationDelaySeconds=-1), "operationDelaySeconds"),
        (m.scaling(podToDelete=["a"], podToExclude=["b", "a"]), "both podToDelete and podToExclude"),
        (m.merged(m.SEQUENTIAL, m.scaling(podToInclude=["a"])), "PersistentSequence"),
        (m.rolling(maxUnavailable=0), "only with a maxSurge"),
        (m.rolling(maxUnavailable=-1), "maxUnavailable"),
        (m.rolling(maxSurge="half"), "maxSurge"),
        (m.merged(m.policy("Replace"), m.rolling(maxSurge="0%")), "under Replace"),
    ],
)
def test_a_wrong_spec_is_refused_by_name(client, patch, complaint):
    with pytest.raises(Invalid, match=complaint):
        create(client, names.COLLA_SETS, m.colla_set(2, patch))


@pytest.mark.parametrize(
    "patch",
    [
        m.rolling(maxUnavailable=0, maxSurge="25%"),
        m.merged(m.policy("Replace"), m.rolling(maxUnavailable=0)),
        m.merged(m.partition(99), m.BY_LABEL),
        m.merged(m.policy("ReCreate"), {"replicas": None}),
        m.replicas(MAX_REPLICAS),
        *(
            m.scaling(
                podToDelete=[f"a{n}" for n in range(1000)], podToExclude=[f"b{n}" for n in range(count)]
            )
            for count in (500, 1000)
        ),
    ],
)
def test_what_is_admitted_also_passes_the_controllers_checks(client, patch):
    assert checked(create(client, names.COLLA_SETS, m.colla_set(2, patch))).spec.history_limit == 20


def test_the_selector_and_the_context_cannot_change_and_scaling_has_its_limit(client, namespace, kubectl):
    name = "n" * (LONG_NAME + 1)
    create(client, names.COLLA_SETS, m.colla_set(0, name=name), namespace, dry_run=False)
    for patch in ({"selector": {"matchLabels": {"tier": "a"}}}, m.scaling(context="shared")):
        with pytest.raises(Invalid, match="cannot be changed"):
            client.patch(names.COLLA_SETS, namespace, name, {"spec": patch})
    too_many = {"spec": m.replicas(MAX_REPLICAS_WITH_LONG_NAME + 1)}
    with pytest.raises(Invalid, match=f"at most {MAX_REPLICAS_WITH_LONG_NAME}"):
        client.patch(names.COLLA_SETS, namespace, name, too_many, subresource="scale")


@pytest.mark.parametrize(
    ("length", "replicas"), [(LONG_NAME, MAX_REPLICAS), (253, MAX_REPLICAS_WITH_LONG_NAME)]
)
def test_a_resource_context_holds_the_largest_set_in_the_middle_of_an_update(
    client, namespace, length, replicas
):
    name = "n" * length
    version = Version(f"{name[:52]}-bcdfbcdfbc")
    contexts = Pool().edited(
        name, {number: Entry(number, version, recreating=True) for number in range(replicas)}
    )
    manifest = {"metadata": {"name": name}, "spec": {"contexts": contexts}}
    stored = create(client, names.RESOURCE_CONTEXTS, manifest, namespace, dry_run=False)
    assert len(Pool(stored).entries(name)) == replicas


def test_a_decoration_may_not_merge_json_into_labels(client):
    patch = {"patchPolicy": "MergePatchJson", "labels": {"a": "b"}}
    with pytest.raises(Invalid, match="annotations only"):
        create(client, names.POD_DECORATIONS, m.decoration(template={"metadata": [patch]}))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_valid(sandbox, path):
    answer = sandbox.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", str(path))
    assert answer.count("created") == len(list(yaml.safe_load_all(path.read_text())))
