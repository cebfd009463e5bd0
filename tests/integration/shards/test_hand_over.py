"""Managers in this process that share out two namespaces, with controllers that the test can hold up."""

import threading
from queue import SimpleQueue

import pytest

from controller.kube.election.shard_table import shard_of
from controller.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS
from controller.runtime import Continue, Controller, Election, Watch
from controller.runtime.errors import NotLeading
from informers import Selector
from tests.support.sandbox import namespaces
from tests.support.sandbox.polling import consistently, eventually


class Pair:
    """Two shards, with one namespace and one ConfigMap in each."""

    def __init__(self, client, home, operator):
        self._client, self._home, self._operator = client, home, operator
        by_shard = {shard_of(name, 2): name for name in (f"{home}-{n}" for n in range(50))}
        self.names, self.selector, self.syncs = [by_shard[0], by_shard[1]], Selector.parse(home), []
        for name in self.names:
            client.create(NAMESPACES, {"metadata": {"name": name}})
            for resource in (CONFIG_MAPS, SECRETS):
                client.create(resource, {"metadata": {"namespace": name, "name": "a", "labels": {home: "1"}}})

    def start(self, identity, stage=lambda ctx: None, *others, **options):
        def record(ctx):
            self.syncs.append((identity, ctx.namespace, ctx.object.annotations.get("say")))
            stage(ctx)
            return Continue()

        watches = [Watch(SECRETS, self.selector)]
        sharded = Controller(
            name="maps",
            resource=CONFIG_MAPS,
            selector=self.selector,
            stages=[record],
            watches=watches,
            sharded=True,
        )
        election = Election(self._home, "lock", identity=identity, shards=2)
        return self._operator([sharded, *others], election=election, **{"namespaces": ()} | options)

    def say(self, word, *shards):
        for shard in shards:
            self._client.patch(
                CONFIG_MAPS, self.names[shard], "a", {"metadata": {"annotations": {"say": word}}}
            )

    def heard(self, word, shard):
        return [who for who, *what in self.syncs if what == [self.names[shard], word]]

    def wait_until_held(self, *replicas):
        eventually(
            lambda: (
                [len(each.manager.elector.held) for each in replicas] == [2 // len(replicas)] * len(replicas)
            )
        )


@pytest.fixture
def pair(client, namespace, operator):
    pair = Pair(client, namespace, operator)
    yield pair
    for name in pair.names:
        namespaces.dispose_of(client, name)


def cached(replica, controller):
    (runner,) = (each for each in replica.manager.runners if each.controller.name == controller)
    return sorted(obj.namespace for obj in runner.caches.listers[CONFIG_MAPS].list())


@pytest.mark.parametrize("named", [False, True], ids=["all namespaces", "named namespaces"])
def test_an_unsharded_controller_sees_all_of_a_kind_that_a_sharded_one_sees_part_of(pair, named):
    seen = []

    def everywhere(identity):
        def look(ctx):
            seen.append((identity, ctx.namespace, ctx.object.annotations.get("say")))
            return Continue()

        return Controller(name="all", resource=CONFIG_MAPS, selector=pair.selector, stages=[look])

    scope = pair.names if named else ()
    first = pair.start("a", lambda ctx: None, everywhere("a"), namespaces=scope)
    pair.wait_until_held(first)
    second = pair.start("b", lambda ctx: None, everywhere("b"), namespaces=scope)
    pair.wait_until_held(first, second)
    pair.say("both", 0, 1)
    eventually(lambda: {("a", name, "both") for name in pair.names} <= set(seen))
    eventually(lambda: {*pair.heard("both", 0), *pair.heard("both", 1)} == {"a", "b"})
    eventually(lambda: sorted(cached(first, "maps") + cached(second, "maps")) == sorted(pair.names))
    (giver,) = (each for each in first.manager.runners if each.controller.name == "maps")
    assert all(each.reflector.lists_by_cause["shards"] == 1 for each in giver.caches.informers), (
        "only to take"
    )
    assert (cached(first, "all"), cached(second, "all")) == (sorted(pair.names), [])

    first.stop()
    eventually(lambda: {("b", name, "both") for name in pair.names} <= set(seen))


def test_a_shard_stays_while_a_job_or_a_sync_runs_in_it(pair):
    running, may_end = SimpleQueue(), [threading.Event(), threading.Event()]

    def work(shard):
        running.put(shard)
        may_end[shard].wait(300)

    def stage(ctx):
        if ctx.namespace == pair.names[1]:
            work(1)
        elif not may_end[0].is_set():
            ctx.job("copy", lambda: work(0))

    first = pair.start("a", stage)
    try:
        assert {running.get(timeout=90), running.get(timeout=90)} == {0, 1}
        second = pair.start("b")
        eventually(lambda: first.manager.elector.surplus == 1)
        consistently(lambda: not second.manager.elector.held, 1.5)
        pair.say("still here", 0)
        assert eventually(lambda: pair.heard("still here", 0))[0] == "a"
        may_end[0].set()
        eventually(lambda: second.manager.elector.held == {0})
    finally:
        for event in may_end:
            event.set()


def test_a_new_holder_waits_for_a_fresh_list_of_every_kind_and_works_on_elsewhere(pair, proxy):
    first = pair.start("a")
    second = pair.start("b", kubeconfig=proxy.kubeconfig)
    pair.wait_until_held(first, second)
    (own,), (other,) = second.manager.elector.held, first.manager.elector.held
    eventually(lambda: "b" in pair.heard(None, own))
    refusal = proxy.answer(403, "list", "secrets", times=1000)
    first.stop()
    pair.wait_until_held(second)
    eventually(lambda: len(cached(second, "maps")) == 2)
    pair.say("now", other, own)
    eventually(lambda: pair.heard("now", own))
    eventually(lambda: refusal.times < 1000)
    assert pair.heard("now", other) == []
    proxy.resume()
    assert eventually(lambda: pair.heard("now", other))[0] == "b"


def test_a_write_into_another_replicas_namespace_is_refused(pair, client):
    refused = SimpleQueue()

    def stage(ctx):
        if ctx.object.annotations.get("say"):
            (other,) = set(pair.names) - {ctx.namespace}
            try:
                ctx.patch(client.get(SECRETS, other, "a"), {"stringData": {"a": "b"}})
            except NotLeading as error:
                refused.put(str(error))

    pair.wait_until_held(pair.start("a", stage), pair.start("b", stage))
    pair.say("write", 0)
    assert pair.names[1] in refused.get(timeout=90)
    assert "data" not in client.get(SECRETS, pair.names[1], "a").to_dict()
