"""A compressed store answers as a plain one does, in a fraction of the memory."""

import hashlib
import random

import msgspec
import pytest

from controller.ndb import controllers
from controller.ndb.api.settings import Settings
from controller.runtime.loop.caches import Caches
from informers import InformerFactory, Object, Scope, SharedInformer
from informers.store import NAMESPACE, Store
from tests.support.runtime.random_objects import bytes_kept_by, random_object
from tests.support.runtime.scripted_source import THINGS, Server, Stream, manifest, page, thing


def contents(objects):
    return [obj and (obj.key, obj.body, obj.to_dict()) for obj in objects]


@pytest.mark.parametrize("seed", range(3))
def test_it_gives_the_objects_and_events_of_a_plain_store(seed):
    chance, stores = random.Random(seed), (Store(), Store(compressed=True))
    for version in range(1, 600):
        made = random_object(chance, THINGS).to_dict()
        made["metadata"] |= {"resourceVersion": str(version), "uid": chance.choice("uv")}
        obj, kind, mark = Object.from_dict(THINGS, made), chance.random(), stores[0].mark()
        listed = [each for each in stores[0].all() if each.key != obj.key and chance.random() < 0.8]
        answers = []
        for store in stores:
            if kind < 0.7:
                events = store.put(store.entry(obj))
            elif kind < 0.95:
                events = store.remove(obj)
            else:
                events = store.replace(map(store.entry, [*listed, obj]), str(version))
            answers.append(
                (
                    [(each.type, each.tombstone, contents([each.object, each.old])) for each in events],
                    contents([store.get(obj.key), *store.by_index(NAMESPACE, obj.namespace)]),
                    store.changes(NAMESPACE, obj.namespace, mark),
                )
            )
        assert answers[0] == answers[1]
    assert contents(stores[0].all()) == contents(stores[1].all())


def test_an_indented_reply_and_its_times_come_back_whole():
    sent = manifest("a", 3, creationTimestamp="2030-01-02T03:04:05Z") | {"spec": {"lines": ["a\nb"]}}
    obj, store = (
        Object.from_json(THINGS, msgspec.json.format(msgspec.json.encode(sent))),
        Store(compressed=True),
    )
    store.put(store.entry(obj))
    assert b"\n" in obj.body and store.get(obj.key).is_same_as(obj)


def test_a_version_that_a_restored_etcd_used_again_for_other_content_is_a_change():
    store = Store(compressed=True)
    for history, expected in (("lost", ["added"]), ("lost", []), ("new", ["updated"])):
        events = store.replace([store.entry(thing("a", 7, labels={"history": history}))], "9")
        assert [event.type for event in events] == expected


def test_an_informer_keeps_objects_that_are_alike_in_a_fifth_of_their_json():
    def items():
        for number in range(500):
            spec = [f"owner-{number}.{hashlib.sha256(bytes([field])).hexdigest()}" for field in range(100)]
            yield manifest(f"twin-{number}", 3) | {"spec": spec}

    listed = page(5, *items())
    informer = SharedInformer(Scope(THINGS, compressed=True), Server(listed, Stream()))

    def fill():
        informer.start()
        assert informer.wait_for_sync(60)

    try:
        size, _ = bytes_kept_by(fill)
    finally:
        informer.reflector.stop()
    assert len(informer.store) == 500
    assert size < sum(len(obj.body) for obj in informer.store.all()) / 5


def test_the_controllers_of_ndb_have_one_whole_cache_of_each_kind():
    factory = InformerFactory(Server())
    for controller in controllers(Settings()):
        Caches(controller, factory.informer)
    kinds = [each.scope.resource for each in factory.informers if not each.scope.metadata_only]
    assert len(kinds) == len(set(kinds)) > 10
