import threading
from queue import SimpleQueue

import pytest

from informers import (
    CacheNotSynced,
    Forbidden,
    Informer,
    InformerFactory,
    Scope,
    Selector,
    SharedInformer,
    Tuning,
)
from tests.support.runtime.scripted_source import THINGS, Server, Stream, line, manifest, page, thing


class Heard:
    def __init__(self):
        self.events = SimpleQueue()

    def __call__(self, event):
        self.events.put(event)

    def next(self, count):
        events = [self.events.get(timeout=60) for _ in range(count)]
        return [(event.type, event.object.name, event.routine) for event in events]


@pytest.fixture
def stream():
    return Stream()


@pytest.fixture
def informer(stream):
    informer = SharedInformer(Scope(THINGS), Server(page(5, manifest("a", 3)), stream))
    yield informer
    informer.reflector.stop()
    informer.thread.join(60)
    assert not informer.thread.is_alive()


def test_a_namespace_that_is_not_retained_leaves_the_store_and_its_indexes_with_no_event():
    informer, events = Informer(Scope(THINGS)), []
    informer.replace([thing("a", 3, namespace=name) for name in ("ours", "theirs", "")], "5")
    informer.add_handler(events.append)
    events.clear()
    informer.retain(lambda namespace: namespace == "ours")
    assert sorted(informer.store.keys()) == ["a", "ours/a"]
    assert (informer.lister.list("theirs"), informer.store.resource_version, events) == ([], "5", [])


def test_a_raising_handler_affects_nobody(informer, stream):
    heard, raised_on = Heard(), Heard()

    def raising(event):
        raised_on(event)
        raise RuntimeError

    informer.add_handler(raising)
    informer.add_handler(heard)
    informer.start()
    stream.chunks.put(line("MODIFIED", manifest("a", 6)) + line("DELETED", manifest("a", 7)))
    expected = [("added", "a", True), ("updated", "a", False), ("deleted", "a", False)]
    assert heard.next(3) == raised_on.next(3) == expected


def test_handlers_run_on_the_reflectors_thread_after_the_store_changes_and_before_it_counts_as_synced(
    informer,
):
    seen = []
    informer.add_handler(
        lambda event: seen.append((threading.current_thread(), len(informer.store), informer.has_synced))
    )
    informer.start()
    assert informer.wait_for_sync(60)
    assert seen == [(informer.thread, 1, False)]


def test_late_handlers_miss_nothing_and_hear_nothing_twice(informer, stream):
    informer.start()
    listeners = []
    for number in range(300):
        stream.chunks.put(line("ADDED", manifest(f"n{number}", 10 + number)))
        if number % 30 == 0:
            listeners.append(Heard())
            informer.add_handler(listeners[-1])
    stream.chunks.put(line("DELETED", manifest("a", 999)))
    for heard in listeners:
        *adds, last = heard.next(302)
        assert len({name for _, name, _ in adds}) == 301
        assert last == ("deleted", "a", False)


def test_a_resync_replays_the_cache_as_routine():
    informer, events = Informer(Scope(THINGS)), []
    informer.replace([thing("a"), thing("b")], "1")
    informer.add_handler(events.append)
    informer.resync()
    assert [(event.type, event.object.name, event.routine) for event in events[2:]] == [
        ("updated", "a", True),
        ("updated", "b", True),
    ]


def test_a_resync_is_paced_on_its_own_thread_and_changes_pass_it():
    informer, heard = SharedInformer(Scope(THINGS), Server(), tuning=Tuning(resync_rate=1e-6)), Heard()
    informer.replace([thing("a"), thing("b")], "1")
    informer.add_handler(heard)
    informer.resync()
    informer.resync()
    assert heard.next(3)[2] == ("updated", "a", True)
    (thread,) = (each for each in threading.enumerate() if each.name == f"resync of {informer.scope}")
    informer.change("ADDED", thing("c"))
    assert heard.next(1) == [("added", "c", False)]
    informer.reflector.stop()
    thread.join(60)
    assert not thread.is_alive() and heard.events.empty()


def test_informers_are_shared_by_scope():
    factory = InformerFactory(Server())
    one = factory.informer(Scope(THINGS, "ns", Selector.parse("a=1,b")))
    assert factory.informer(Scope(THINGS, "ns", Selector.parse("b, a in (1)"))) is one
    assert factory.informer(Scope(THINGS, "other", Selector.parse("a=1,b"))) is not one


def test_an_empty_list_counts_as_synced():
    factory = InformerFactory(Server(page(5)))
    informer = factory.informer(Scope(THINGS))
    factory.start()
    factory.wait_for_sync(60)
    factory.stop()
    assert informer.has_synced


def test_a_timeout_names_the_resource_and_its_last_error():
    server, asked_again = Server(Forbidden("no rights")), threading.Event()
    factory = InformerFactory(server, tuning=Tuning(first_backoff=0))
    may_answer = threading.Event()
    server.when_out_of_answers = lambda: (asked_again.set(), may_answer.wait(60))
    factory.informer(Scope(THINGS))
    factory.start()
    assert asked_again.wait(60)
    with pytest.raises(CacheNotSynced, match=r"cannot list things\.example\.com: no rights"):
        factory.wait_for_sync(0)
    may_answer.set()
    factory.stop()
