"""Telling our CRD from upstream's by its published schema, as a release with namespaced rights must.

crds-0.1.0.jsonl has the first CRD of each controller, as commit 85d41d2 generated it.
"""

import json

import pytest

from informers import Resource
from kubestage.cli.registry import NAMES, operator
from kubestage.cli.run.crd_ownership import publishes_ours
from tests.support.paths import RELEASED

RECORDING = [json.loads(line) for line in (RELEASED / "crds-0.1.0.jsonl").read_text().splitlines()]


def is_ours(crd, *, published_as=None, **changes):
    names, version = crd["spec"]["names"], crd["spec"]["versions"][0]
    resource = Resource(crd["spec"]["group"], version["name"], names["plural"], names["kind"])
    kinds = {"x-kubernetes-group-version-kind": [{"kind": published_as or resource.kind}]}
    document = {"components": {"schemas": {"any": version["schema"]["openAPIV3Schema"] | kinds | changes}}}
    return publishes_ours(json.dumps(document).encode(), resource)


@pytest.mark.parametrize("name", NAMES)
def test_our_crd_is_known_however_it_is_described(name):
    crd = operator(name).crds()[0]
    assert is_ours(crd, description="Reworded.")
    assert not is_ours(crd, published_as="Neighbour")


@pytest.mark.parametrize("crd", RECORDING, ids=lambda crd: crd["spec"]["names"]["kind"])
def test_the_crd_of_the_last_release_is_known_and_a_strangers_is_not(crd):
    assert is_ours(crd)
    assert not is_ours(crd, description="Somebody else's.")
