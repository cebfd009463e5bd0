"""Three replicas against one, and how long a key waits when its shard moves."""

import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from controller.collaset.api.settings import Settings
from controller.collaset.definition import controllers
from controller.kube.election.leaders import Lease
from controller.kube.election.shard_table import shard_of, table_in
from controller.kube.resources import LEASES
from controller.runtime.loop.caches import Caches
from informers import InformerFactory
from tests.benchmarks.cells import mebibytes, number, seconds, times, verdict
from tests.benchmarks.collasets import Sets
from tests.benchmarks.lab import cluster, in_parallel, new_namespace, operator, require

_SHARDS, _PODS_A_SET, _PROBES = 64, 10, 16
_LEASE, _RENEW_SECONDS = "shared", 2
# Four renewals of the lease. An error in the cost at rest is multiplied by the length of the work.
_IDLE_SECONDS = 8
# Each probe changes a set, so they are further apart than its `min_interval`.
_PROBE_SECONDS = 0.3
# The API server collects its garbage in about every third.
_LIST_ROUNDS = 6
_COUNTED = {"syncs": "controller_runtime_reconcile_total", "requests": "rest_client_requests_total"}


def shards(plan):
    size = plan.size(200)
    figures = {"namespaces": size}
    with _replicas(3, size) as (sandbox, replicas, start, sets, namespaces):
        figures |= _figures("3", replicas, sets, namespaces)
        figures |= _steady_figures("3", replicas, sets, namespaces)
        figures["largest share"] = _largest_share(sandbox, namespaces)
        lists = [_seconds_for_lists(sandbox, namespaces) for _ in range(_LIST_ROUNDS)]
        figures |= {"quickest lists": min(lists), "slowest lists": max(lists)}
        figures |= _pauses(sandbox, replicas, start, sets, namespaces)
    with _replicas(1, size) as (_, replicas, _, sets, namespaces):
        figures |= _figures("1", replicas, sets, namespaces)
        figures |= _steady_figures("1", replicas, sets, namespaces)
    with _replicas(1, round(size * figures["largest share"])) as (_, replicas, _, sets, namespaces):
        figures |= _figures("part", replicas, sets, namespaces)
    return figures


@contextmanager
def _replicas(count, size):
    """A new cluster with empty namespaces, its replicas, and a function that starts one more."""
    with cluster(scheduler=True, kubelet=True) as sandbox, Sets(sandbox) as sets, ExitStack() as stack:
        flags = ("--controllers=collaset", f"--shards={_SHARDS if count > 1 else 0}")

        def start():
            return stack.enter_context(operator(sandbox, *flags, lease=_LEASE))

        namespaces = [new_namespace(sandbox, f"tenant-{n}") for n in range(size)]
        replicas = [start() for _ in range(count)]
        if count > 1:
            replicas[0].until("the shards are shared out", lambda: _is_even(sandbox, count))
        yield sandbox, replicas, start, sets, namespaces


def _figures(name, replicas, sets, namespaces):
    """The cost of creating a set in each namespace, all at once, and then updating them all."""

    def work():
        made = in_parallel(lambda namespace: sets.create(namespace, "web", _PODS_A_SET), namespaces)
        replicas[0].until("all pods are available", lambda: all(map(sets.has_reached, made)), every=0.3)
        updated = in_parallel(sets.update, made)
        replicas[0].until("all pods are updated", lambda: all(map(sets.has_reached, updated)), every=0.3)

    return {f"{name} {what}": value for what, value in _cost(replicas, work).items()}


def _steady_figures(name, replicas, sets, namespaces):
    """The cost of updating those sets again, a few at a time, so that no long queue forms."""

    def update(namespace):
        updated = sets.update(sets.get(namespace, "web"))
        replicas[0].until("its pods are updated", lambda: sets.has_reached(updated), every=0.1)

    cost = _cost(replicas, lambda: in_parallel(update, namespaces))
    return {f"{name} steady {what}": value for what, value in cost.items()}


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


def _cost(replicas, work):
    """The CPU and memory above idle that the work takes of the replicas, and their syncs and requests."""

    def counts():
        return {what: sum(each.total(metric) for each in replicas) for what, metric in _COUNTED.items()}

    counted = counts()
    resting = [replica.cpu_at_rest() for replica in replicas]
    time.sleep(_IDLE_SECONDS)
    before, began = [(replica.cpu(), replica.memory()) for replica in replicas], time.monotonic()
    work()
    after = [replica.cpu_at_rest() for replica in replicas]
    idle_periods = (time.monotonic() - began) / _IDLE_SECONDS
    cpu = [
        end - start - (start - rest) * idle_periods
        for rest, (start, _), end in zip(resting, before, after, strict=True)
    ]
    memory = [replica.memory() - memory for replica, (_, memory) in zip(replicas, before, strict=True)]
    found = {"cpu": max(cpu), "memory": max(memory), "total": sum(cpu)}
    return found | {what: count - counted[what] for what, count in counts().items()}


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


def lines(f):
    def against_one(text, what, unit, limit=None):
        ours, one = f[f"3 {what}"], f[f"1 {what}"]
        target = (f"{limit:g}x", verdict(ours <= limit * one)) if limit else ("", "")
        return text, unit(ours), f"one, unsharded: {unit(one)}", times(ours, one), *target

    work = f"Create and update a set of {_PODS_A_SET} in each of {f['namespaces']} namespaces at once"
    yield against_one(f"{work}: CPU of the busiest of three replicas", "cpu", seconds, 0.43)
    yield against_one("The same: memory added to the largest", "memory", mebibytes, 0.43)
    yield against_one("The same: CPU of all three", "total", seconds, 1.2)
    yield from (against_one(f"The same: {what} of all three", what, number) for what in _COUNTED)
    yield "The same: the largest share of the namespaces", f"{f['largest share']:.0%}", "", "", "", ""
    part, one = f["part memory"], f["1 memory"]
    text = "For comparison, an unsharded replica with only that share: memory added"
    yield text, mebibytes(part), f"with all: {mebibytes(one)}", times(part, one), "", ""
    work = "Update those sets again, six at a time"
    yield against_one(f"{work}: CPU of the busiest of three replicas", "steady cpu", seconds, 0.43)
    yield against_one("The same: CPU of all three", "steady total", seconds, 1.2)
    yield against_one("The same: syncs of all three", "steady syncs", number)
    for text, name, limit in (
        ("Longest pause of a key while a replica joins or stops", "planned pause", 2),
        ("The same after SIGKILL", "killed pause", 20),
    ):
        yield text, seconds(f[name]), "", "", f"{limit} s", verdict(f[name] <= limit)
    yield "For comparison, the longest wait while no shard moves", seconds(f["no pause"]), "", "", "", ""
    lists = f"{seconds(f['quickest lists'])} to {seconds(f['slowest lists'])}"
    yield "For comparison, the API server's time for three replicas' lists", lists, "", "", "", ""
