import itertools
import random

import pytest

from informers import FakeLister, MalformedObject, Object, View
from informers.store import NAMESPACE, Store
from tests.support.runtime.scripted_source import THINGS, manifest, thing


def colours(obj):
    return obj.labels["colours"].split("-")  # raises where the label is missing


def random_thing(chance, name, version):
    owners = [{"apiVersion": "v1", "kind": "K", "name": "o", "uid": uid} for uid in chance.sample("xyz", 2)]
    labels = {"colours": "-".join(chance.choices("rgb", k=2))} if chance.random() < 0.8 else {}
    namespace, _, name = name.partition("/")
    return thing(
        name, version, namespace=namespace, uid=chance.choice("uv"), labels=labels, ownerReferences=owners
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_store_its_indexes_and_its_events_agree_with_a_dict(seed):
    chance, store = random.Random(seed), Store({"colour": colours})
    keys = [f"{namespace}/{name}" for namespace in "mn" for name in "abcd"]
    model, folded = {}, {}
    for version in range(1, 200):
        obj, kind = random_thing(chance, chance.choice(keys), version), chance.random()
        if kind < 0.6:
            events, model[obj.key] = store.put(store.entry(obj)), obj
        elif kind < 0.9:
            events = store.remove(obj)
            model.pop(obj.key, None)
        else:
            unchanged = {key: obj for key, obj in model.items() if chance.random() < 0.5}
            model = {
                key: unchanged.get(key) or random_thing(chance, key, version)
                for key in chance.sample(keys, 5)
            }
            events = store.replace(map(store.entry, model.values()), str(version))
        for event in events:
            before = folded.pop(event.object.key, None)
            assert (before is None) == (event.type == "added")
            assert before is None or before.uid == event.object.uid
            assert event.old is (before if event.type == "updated" else None)
            if event.type != "deleted":
                folded[event.object.key] = event.object
        assert folded == model == {obj.key: obj for obj in store.all()}
        assert store.resource_version == str(version)
        for index, values, of in (
            ("namespace", "mn", lambda obj: [obj.namespace]),
            ("owner", "xyz", lambda obj: [owner.uid for owner in obj.owners]),
            ("colour", "rgb", lambda obj: obj.labels.get("colours", "")),
        ):
            for value in values:
                assert set(store.by_index(index, value)) == {
                    obj for obj in model.values() if value in of(obj)
                }
    for obj in store.all():
        store.remove(obj)
    assert store._buckets == {}


def test_a_deletion_missed_by_the_watch_is_a_tombstone_with_the_last_known_state():
    store, gone, stays = Store(), thing("gone", 2), thing("stays", 3)
    assert all(event.routine for event in store.replace(map(store.entry, [gone, stays]), "5"))
    deleted, added = store.replace(map(store.entry, [thing("stays", 3), thing("new", 8)]), "9")
    assert (deleted.type, deleted.object, deleted.tombstone) == ("deleted", gone, True)
    assert (added.type, added.routine) == ("added", False)
    assert store.get("ns/stays") is stays


def test_listers_answer_by_name_namespace_selector_and_index():
    lister = FakeLister(THINGS, indexers={"colour": colours})
    red = lister.add(manifest("a", 1, labels={"colours": "r"}))
    plain, elsewhere = (
        lister.add(thing("b")),
        lister.add(thing("a", namespace="other", labels={"colours": "r"})),
    )
    assert (lister.get("ns", "a"), lister.get("ns", "z")) == (red, None)
    assert lister.list("ns", "!colours") == [plain]
    assert lister.list(selector={"colours": "r"}) == lister.by_index("colour", "r") == [red, elsewhere]
    lister.remove("ns", "a")
    assert lister.list("ns") == [plain]
    with pytest.raises(LookupError, match="no index named 'shape'"):
        lister.by_index("shape", "round")


class Sized(View, frozen=True):
    size: int


class Whole(View, frozen=True):
    spec: Sized


def test_an_object_is_decoded_once_cannot_be_changed_and_keeps_unknown_fields():
    source = {**manifest("a", 1, labels={"a": "b"}, managedFields=[{"manager": "m"}]), "future": [1]}
    obj = Object.from_dict(THINGS, source)
    assert obj.view(Whole) is obj.view(Whole)
    with pytest.raises(TypeError):
        obj.labels["a"] = "c"
    with pytest.raises(AttributeError):
        obj.name = "b"
    obj.to_dict()["metadata"]["labels"]["a"] = "c"
    del source["metadata"]["managedFields"]
    assert obj.to_dict() == {"apiVersion": "example.com/v1", "kind": "Thing", **source}


def test_what_is_derived_from_a_spec_lasts_until_the_spec_changes_whatever_the_generation():
    store, computed = Store(), []

    def size_of(obj):
        computed.append(obj.resource_version)
        return obj.view(Whole).spec.size

    sizes = []
    for version, size in enumerate((2, 2, 2, 3, 3), 1):
        source = {**manifest("a", version, generation=1), "spec": {"size": size}, "status": {"at": version}}
        store.put(store.entry(Object.from_dict(THINGS, source)))
        sizes.append(store.get("ns/a").derive_from_spec(size_of))
    assert sizes == [2, 2, 2, 3, 3]
    assert computed == ["1", "4"]


def test_a_malformed_object_is_cached_and_fails_only_when_viewed():
    obj = FakeLister(THINGS).add({**manifest("a", 1), "spec": {"size": "big"}})
    with pytest.raises(MalformedObject, match=r"Thing ns/a: Expected `int`, got `str` - at `\$.spec.size`"):
        obj.view(Whole)


def test_a_version_that_a_restored_etcd_used_again_for_other_content_is_a_change():
    store = Store()
    store.replace([store.entry(thing("a", 7, labels={"history": "lost"}))], "9")
    events = store.replace([store.entry(thing("a", 7, labels={"history": "new"}))], "8")
    assert [event.type for event in events] == ["updated"]
    assert (store.get("ns/a").labels, store.resource_version) == ({"history": "new"}, "8")


@pytest.mark.parametrize("seed", range(5))
def test_the_changes_since_a_mark_are_those_that_a_comparison_finds(seed):
    chance, store, versions = random.Random(seed), Store({"colour": colours}), itertools.count(2)
    store.replace([], "1")
    for _ in range(20):
        mark, before = store.mark(), store.all()
        for _ in range(chance.randint(0, 4)):
            obj = random_thing(
                chance, f"{chance.choice(['default', 'other'])}/{chance.choice('abcdef')}", next(versions)
            )
            store.remove(obj) if chance.random() < 0.2 else store.put(store.entry(obj))
        members = store.by_index(NAMESPACE, "default")
        names, total = store.changes(NAMESPACE, "default", mark)
        assert sorted(names) == sorted(obj.name for obj in members if not any(obj is old for old in before))
        assert total == len(members)

    store.replace([], "1000")
    assert store.changes(NAMESPACE, "default", mark) is None
