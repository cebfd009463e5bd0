"""A compacted object equals its original, and the table of shared parts stays bounded."""

import random

import pytest

from informers import Informer, Object, Resource, Scope
from informers.sharing import SharedParts
from tests.support.runtime.random_objects import bytes_kept_by, random_object


@pytest.mark.parametrize("seed", range(3))
def test_a_compacted_object_is_the_original_byte_for_byte(seed):
    chance, resource = random.Random(seed), Resource("example.com", "v1", "randoms", "Random")
    originals = [random_object(chance, resource) for _ in range(400)]
    for original, compact in [(obj, obj.compacted()) for obj in originals]:
        assert compact.body == original.body and compact.is_same_as(original)
        assert compact.to_dict() == original.to_dict()
        assert list(compact.labels) == list(original.labels)


def test_objects_of_one_template_take_less_than_half_of_their_json():
    scope = Scope(Resource("example.com", "v1", "twins", "Twin"))
    spec = {f"field{number}": f"value {number:070}" for number in range(40)}

    def fill():
        informer = Informer(scope)
        for number in range(500):
            metadata = {"name": f"twin-{number}", "labels": {"app": "twin"}}
            manifest = {"metadata": metadata, "spec": {"node": f"node-{number}", **spec}}
            informer.change("ADDED", scope.trimmed(Object.from_dict(scope.resource, manifest)))
        return informer

    size, informer = bytes_kept_by(fill)
    assert size < sum(len(obj.body) for obj in informer.store.all()) / 2


@pytest.mark.parametrize("length", [10, 100_000])
def test_the_parts_of_deleted_objects_do_not_pile_up(length):
    def churn():
        parts = SharedParts()
        for number in range(10_000_000 // (length + 1000)):
            text = f"{number:0{length}}"
            parts.json(text.encode())
            parts.mapping({"note": text})
            parts.value((number,))
        return parts

    assert bytes_kept_by(churn)[0] < 2 * 2**20
