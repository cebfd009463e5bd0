from queue import SimpleQueue

import pytest

from informers import InformerFactory, Resource, Scope, Tuning
from tests.support.runtime.scripted_source import THINGS, Server, Stream, line, manifest, page


class OnlyOurs:
    def __init__(self, *known):
        self.known = list(known)

    def keeps(self, namespace):
        return namespace == "ours"

    def known_namespaces(self):
        return self.known


class Listening(Server):
    def __init__(self, *answers):
        super().__init__(*answers)
        self.excluded = SimpleQueue()

    def list_page(self, scope, **options):
        self.excluded.put(scope.excluded)
        return super().list_page(scope, **options)

    def watch(self, scope, **options):
        stream = super().watch(scope, **options)
        self.excluded.put(scope.excluded)
        return stream


def run(server, scope, namespaces, requests):
    factory = InformerFactory(server, tuning=Tuning(shortest_watch=0), namespaces=namespaces)
    informer = factory.informer(scope)
    factory.start()
    excluded = [server.excluded.get(timeout=60) for _ in range(requests)]
    factory.stop()
    return informer, excluded


def test_strays_are_dropped_and_the_watch_resumes_without_their_namespace():
    namespaces = OnlyOurs("ours", "theirs")
    stream = Stream(
        line("ADDED", manifest("c", 6, namespace="new")),
        line("ADDED", manifest("d", 7, namespace="ours")),
        lambda: namespaces.known.append("new"),
        line("ADDED", manifest("e", 8, namespace="new")),
    )
    server = Listening(page(5, manifest("a", 1, namespace="ours"), manifest("b", 2, namespace="new")), stream)
    informer, excluded = run(server, Scope(THINGS), namespaces, 3)
    assert excluded == [("theirs",), ("theirs",), ("new", "theirs")]
    assert server.asked == ["list", "watch 5", "watch 8"]
    assert (informer.store.keys(), informer.store.resource_version) == (["ours/a", "ours/d"], "8")


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (Scope(THINGS, "ours"), ()),
        (Scope(THINGS, "unknown"), ("unknown",)),
        (Scope(Resource("", "v1", "nodes", "Node", namespaced=False)), ()),
    ],
)
def test_a_request_excludes_only_what_its_scope_could_bring(scope, expected):
    assert run(Listening(), scope, OnlyOurs("theirs"), 1)[1] == [expected]


def test_the_filter_fits_into_a_url():
    (excluded,) = run(Listening(), Scope(THINGS), OnlyOurs(*map(str, range(6000))), 1)[1]
    assert len(excluded) == 5000
