"""Three replicas against one, and how long a key waits when its shard moves."""

import math
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from controller.collaset.api.settings import Settings
from controller.collaset.definition import controllers
from controller.kube.election.leaders import Lease
from controller.kube.election.shard_table import shard_of, table_in
from controller.kube.resources import LEASES
from controller.runtime.loop.caches import Caches
from controller.sandbox.cluster import Sandbox
from informers import InformerFactory
from tests.benchmarks.cells import mebibytes, milliseconds, number, seconds, times, verdict
from tests.benchmarks.collasets import Sets
from tests.benchmarks.lab import Subject, cluster, in_parallel, new_namespace, operator, require

_SHARDS, _PODS_A_SET, _PROBES = 64, 10, 16
_LEASE, _RENEW_SECONDS = "shared", 2
# Four renewals of the lease. An error in the cost at rest is multiplied by the length of the work.
_IDLE_SECONDS = 8
# Each probe changes a set, so they are further apart than its `min_interval`.
_PROBE_SECONDS = 0.3
# The API server collects its garbage in about every third.
_LIST_ROUNDS = 6
_METRICS = {
    "syncs": "controller_runtime_reconcile_total",
    "requests": "rest_client_requests_total",
    "seconds queued": "workqueue_queue_duration_seconds_sum",
}


class _Group(NamedTuple):
    """A cluster of its own, and the replicas that serve it."""

    sandbox: Sandbox
    replicas: list[Subject]
    start: Callable[[], Subject]  # starts one more
    sets: Sets
    namespaces: list[str]

    def await_sets(self, changed, every=0.3):
        self.replicas[0].until(
            "the sets are rolled out", lambda: all(map(self.sets.has_reached, changed)), every=every
        )


def shards(plan):
    size = plan.size(200)
    figures = {"namespaces": size}
    with _group(3, size) as three:
        with _group(1, size) as one:
            figures |= _all_at_once("3", three) | _all_at_once("1", one)
            figures |= _in_turn({"3 steady": three, "1 steady": one})
        figures["largest share"] = _largest_share(three.sandbox, three.namespaces)
        lists = [_seconds_for_lists(three.sandbox, three.namespaces) for _ in range(_LIST_ROUNDS)]
        figures |= {"quickest lists": min(lists), "slowest lists": max(lists)}
        figures |= _pauses(*three)
    with _group(1, round(size * figures["largest share"])) as part:
        figures |= _all_at_once("part", part)
    return figures


@contextmanager
def _group(count, size):
    with cluster(scheduler=True, kubelet=True) as sandbox, Sets(sandbox) as sets, ExitStack() as stack:
        flags = ("--controllers=collaset", f"--shards={_SHARDS if count > 1 else 0}")

        def start():
            return stack.enter_context(operator(sandbox, *flags, lease=_LEASE))

        namespaces = [new_namespace(sandbox, f"tenant-{n}") for n in range(size)]
        replicas = [start() for _ in range(count)]
        if count > 1:
            replicas[0].until("the shards are shared out", lambda: _is_even(sandbox, count))
        yield _Group(sandbox, replicas, start, sets, namespaces)


def _all_at_once(name, group):
    """The cost of creating a set in each namespace, and then of updating them all."""

    def work():
        made = in_parallel(lambda each: group.sets.create(each, "web", _PODS_A_SET), group.namespaces)
        group.await_sets(made)
        group.await_sets(in_parallel(group.sets.update, made))

    return _costs({name: group}, work)


def _in_turn(groups):
    """The cost of updating one set after another, which one replica keeps up with.

    All groups get each update at the same moment, so that the machine's changing speed affects them alike.
    """

    def work():
        for namespace in next(iter(groups.values())).namespaces:
            updated = [group.sets.update(group.sets.get(namespace, "web")) for group in groups.values()]
            for group, changed in zip(groups.values(), updated, strict=True):
                group.await_sets([changed], every=0.05)

    return _costs(groups, work)


def _table(sandbox):
    lease = sandbox.client.get(LEASES, "default", _LEASE)
    return table_in(lease, lease.view(Lease).spec.holder_identity)


def _largest_share(sandbox, namespaces):
    places = [shard_of(namespace, _SHARDS) for namespace in namespaces]
    counts = [sum(place in member.shards for place in places) for member in _table(sandbox).members.values()]
    return max(counts) / len(namespaces)


def _is_even(sandbox, members):
    table = _table(sandbox)
    counts = [len(member.shards) for member in table.members.values()]
    return len(counts) == members and not table.free and max(counts) - min(counts) <= 1


def _costs(groups, work):
    """For each group by name, the CPU and memory above idle that the work takes of its replicas, and its counts."""
    replicas = [replica for group in groups.values() for replica in group.replicas]
    counted = {name: _counts(group) for name, group in groups.items()}
    for replica in replicas:
        replica.cpu_at_rest()
    resting = {replica: replica.cpu() for replica in replicas}
    time.sleep(_IDLE_SECONDS)
    cpu, began = {replica: replica.cpu() for replica in replicas}, time.monotonic()
    memory = {replica: replica.memory() for replica in replicas}
    work()
    ended = {replica: replica.cpu_at_rest() for replica in replicas}
    idle_periods = (time.monotonic() - began) / _IDLE_SECONDS
    figures = {}
    for name, group in groups.items():
        used = [
            ended[each] - cpu[each] - (cpu[each] - resting[each]) * idle_periods for each in group.replicas
        ]
        found = {what: count - counted[name][what] for what, count in _counts(group).items()}
        found |= {"cpu": max(used), "total": sum(used)}
        found["memory"] = max(each.memory() - memory[each] for each in group.replicas)
        figures |= {f"{name} {what}": value for what, value in found.items()}
    return figures


def _counts(group):
    totals = {what: sum(each.total(metric) for each in group.replicas) for what, metric in _METRICS.items()}
    return totals | {"writes of sets": group.sets.versions}


def _seconds_for_lists(sandbox, namespaces):
    """How long the API server takes for the lists of three replicas that take shards. No reply is decoded."""
    transport = sandbox.cluster.transport
    factory = InformerFactory(transport)
    for controller in controllers(Settings()):
        Caches(controller, factory.informer)
    scopes = [
        replace(informer.scope, excluded=tuple(sorted({*namespaces} - {*namespaces[replica::3]})))
        for replica in range(3)
        for informer in factory.informers
    ]
    began = time.monotonic()
    with ThreadPoolExecutor(len(scopes)) as pool:
        list(pool.map(partial(transport.list_page, limit=len(namespaces) * _PODS_A_SET), scopes))
    return time.monotonic() - began


def _pauses(sandbox, replicas, start, sets, namespaces):
    """The longest wait from a change of an empty set to its status, with such sets spread over the shards."""
    by_shard = {shard_of(namespace, _SHARDS): namespace for namespace in namespaces}
    probed = sorted(by_shard)[:: math.ceil(len(by_shard) / _PROBES)]
    probes = [sets.create(by_shard[shard], "probe", 0) for shard in probed]

    def probe_once():
        changes = in_parallel(lambda probe: (time.monotonic(), sets.update(probe)), probes)
        waits = []
        while changes:
            waits += [time.monotonic() - began for began, _ in changes]
            require(waits[-1] < 120, "a key was never synced")
            changes = [(began, changed) for began, changed in changes if not sets.has_reached(changed)]
            time.sleep(0.01)
        return max(waits)

    def probe_until(has_moved):
        longest = 0
        while not has_moved():
            replicas[0].check()
            longest = max(longest, probe_once())
            time.sleep(_PROBE_SECONDS)
        return max(longest, probe_once())  # the new holders may still be listing

    probe_once()
    time.sleep(_PROBE_SECONDS)
    unmoved = probe_once()
    with ThreadPoolExecutor(1) as pool:
        joining = pool.submit(start)
        join = probe_until(lambda: joining.done() and _is_even(sandbox, 4))
        replicas[1].signal(signal.SIGTERM)
        leave = probe_until(lambda: _is_even(sandbox, 3))
        replicas[2].signal(signal.SIGKILL)
        killed = probe_until(lambda: _is_even(sandbox, 2))
    require(killed > _RENEW_SECONDS, "no probe lay in a shard of the killed replica")
    return {"planned pause": max(join, leave), "killed pause": killed, "no pause": unmoved}


def _counted(f, load):
    """The lines that show whether both sides did the same work."""
    for what, note in (("syncs", ""), ("requests", ", those for the Lease too"), ("writes of sets", "")):
        three, one = (f[f"{count} {load}{what}"] for count in "31")
        yield (
            f"The same: {what} in all{note}",
            number(three),
            f"one, unsharded: {number(one)}",
            times(three, one),
            "",
            "",
        )
    three, one = (f[f"{count} {load}seconds queued"] / f[f"{count} {load}syncs"] for count in "31")
    yield (
        "The same: a key's mean wait in the queue",
        milliseconds(three),
        f"one, unsharded: {milliseconds(one)}",
        "",
        "",
        "",
    )


def lines(f):
    def against_one(text, what, unit, limit=None):
        ours, one = f[f"3 {what}"], f[f"1 {what}"]
        target = (f"{limit:g}x", verdict(ours <= limit * one)) if limit else ("", "")
        return text, unit(ours), f"one, unsharded: {unit(one)}", times(ours, one), *target

    work = f"Create and update a set of {_PODS_A_SET} in each of {f['namespaces']} namespaces at once"
    yield against_one(f"{work}: CPU of the busiest of three replicas", "cpu", seconds, 0.43)
    yield against_one("The same: memory added to the largest", "memory", mebibytes, 0.43)
    yield against_one("The same: CPU of all three", "total", seconds, 1.2)
    yield from _counted(f, "")
    yield "The same: the largest share of the namespaces", f"{f['largest share']:.0%}", "", "", "", ""
    part, one = f["part memory"], f["1 memory"]
    text = "For comparison, an unsharded replica with only that share: memory added"
    yield text, mebibytes(part), f"with all: {mebibytes(one)}", times(part, one), "", ""
    work = "Update those sets again, one after another"
    yield against_one(f"{work}: CPU of the busiest of three replicas", "steady cpu", seconds, 0.43)
    yield against_one("The same: CPU of all three", "steady total", seconds, 1.2)
    yield from _counted(f, "steady ")
    for text, name, limit in (
        ("Longest pause of a key while a replica joins or stops", "planned pause", 2),
        ("The same after SIGKILL", "killed pause", 20),
    ):
        yield text, seconds(f[name]), "", "", f"{limit} s", verdict(f[name] <= limit)
    yield "For comparison, the longest wait while no shard moves", seconds(f["no pause"]), "", "", "", ""
    lists = f"{seconds(f['quickest lists'])} to {seconds(f['slowest lists'])}"
    yield "For comparison, the API server's time for three replicas' lists", lists, "", "", "", ""
