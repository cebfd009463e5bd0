import threading
from queue import SimpleQueue

import pytest

from informers import (
    CacheNotSynced,
    Forbidden,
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
    informer.stop()
    informer.join(60)
    assert not any(thread.is_alive() for thread in informer.threads)


def test_a_stuck_handler_and_a_raising_one_affect_nobody(informer, stream):
    unstuck, heard, raised_on = threading.Event(), Heard(), Heard()

    def raising(event):
        raised_on(event)
        raise RuntimeError

    stuck = informer.subscribe(lambda event: unstuck.wait(60))
    informer.subscribe(raising)
    informer.subscribe(heard)
    informer.start()
    stream.chunks.put(line("MODIFIED", manifest("a", 6)) + line("DELETED", manifest("a", 7)))
    expected = [("added", "a", True), ("updated", "a", False), ("deleted", "a", False)]
    assert heard.next(3) == raised_on.next(3) == expected
    assert (stuck.has_synced, informer.has_synced) == (False, True)
    assert stuck.backlog >= 2
    unstuck.set()
    assert stuck.wait_for_sync(60)


def test_late_handlers_miss_nothing_and_hear_nothing_twice(informer, stream):
    informer.start()
    listeners = []
    for number in range(300):
        stream.chunks.put(line("ADDED", manifest(f"n{number}", 10 + number)))
        if number % 30 == 0:
            listeners.append(Heard())
            informer.subscribe(listeners[-1])
    stream.chunks.put(line("DELETED", manifest("a", 999)))
    for heard in listeners:
        *adds, last = heard.next(302)
        assert len({name for _, name, _ in adds}) == 301
        assert last == ("deleted", "a", False)


def test_a_removed_handler_hears_no_more(informer, stream):
    removed, kept = Heard(), Heard()
    subscription = informer.subscribe(removed)
    informer.subscribe(kept)
    informer.unsubscribe(subscription)
    informer.start()
    assert kept.next(1) == [("added", "a", True)]
    subscription.thread.join(60)
    assert removed.events.empty()


def test_resync_replays_the_cache_as_routine_without_a_request():
    server, heard = Server(page(5, manifest("a", 3))), Heard()
    informer = SharedInformer(Scope(THINGS), server, tuning=Tuning(resync=0.01))
    informer.subscribe(heard)
    informer.start()
    assert heard.next(3) == [("added", "a", True), ("updated", "a", True), ("updated", "a", True)]
    informer.stop()
    assert server.asked.count("list") == 1


def test_a_change_during_a_resync_waits_for_few_keys_and_is_not_followed_by_an_older_state():
    informer, heard, go_on = SharedInformer(Scope(THINGS), Server()), Heard(), threading.Event()
    informer.replace([thing(f"t{number}", 1) for number in range(1000)], "1", 1)
    subscription = informer.subscribe(lambda event: event.old and go_on.wait(60) and heard(event))
    informer.resync()
    informer.change("MODIFIED", thing("t999", 2))
    informer.change("DELETED", thing("t998", 3))
    go_on.set()
    events = [heard.events.get(timeout=60) for _ in range(1000)]
    informer.unsubscribe(subscription)

    assert [event.routine for event in events].index(False) == 100
    assert [event.object.resource_version for event in events if event.object.name == "t999"] == ["2", "2"]
    assert {event.object.name for event in events} == {f"t{number}" for number in range(1000)} - {"t998"}


def test_informers_are_shared_by_scope():
    factory = InformerFactory(Server())
    one = factory.informer(Scope(THINGS, "ns", Selector.parse("a=1,b")))
    assert factory.informer(Scope(THINGS, "ns", Selector.parse("b, a in (1)"))) is one
    assert factory.informer(Scope(THINGS, "other", Selector.parse("a=1,b"))) is not one


def test_an_empty_list_counts_as_synced():
    factory = InformerFactory(Server(page(5)))
    subscription = factory.informer(Scope(THINGS)).subscribe(Heard())
    factory.start()
    factory.wait_for_sync(60)
    factory.stop()
    assert subscription.has_synced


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
