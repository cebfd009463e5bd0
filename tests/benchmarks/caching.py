"""Filling a cache, following a watch, and answering a write during a resync."""

import itertools
import signal
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from tests.benchmarks.lab import cluster, in_parallel, replica_set_controller, require, watcher
from tests.benchmarks.population import SET_COUNT, SmallPopulation
from tests.benchmarks.watchers.ours import REPLICA_SETS

_PYTHON_PEERS = {"kopf": "with_kopf", "official": "official"}
_EVENT_ROUNDS = 10
_WRITES = 200
_WRITE_PAUSE = 0.005


def cache(population, plan):
    peers = dict.fromkeys(_PYTHON_PEERS, _fill_peer)
    return _compare(population, plan, {"ours": _fill_ours, "go": _fill_go, **peers})


def small(plan):
    with cluster() as sandbox:
        population = SmallPopulation(sandbox, plan.size(10_000, multiple_of=SET_COUNT))
        return _compare(population, plan, {"ours": _fill_ours, "go": _fill_go})


def _compare(population, plan, fills):
    """What each program has used once it is at rest, less the same with no pods."""
    runs = dict.fromkeys(fills, plan.repeats) | {"kopf": 1}  # by far the slowest
    empty = {name: [fill(population, name) for _ in range(runs[name])] for name, fill in fills.items()}
    population.seed()
    figures = defaultdict(list, pods=population.size, pod_bytes=len(population.sample()))
    for number in range(plan.repeats):
        for name in (name for name in fills if number < runs[name]):
            for measure, used in fills[name](population, name).items():
                figures[f"{name} {measure}"].append(used - median(run[measure] for run in empty[name]))
    return figures


def usage(subject):
    cpu = subject.cpu_at_rest() - sum(subject.reports("started"))
    return {"cpu": cpu, "memory": subject.memory(), "peak": subject.memory("VmHWM")}


def fill(directory, kubeconfig, pods):
    with watcher("ours", directory, kubeconfig, "cache") as ours:
        ours.until("it has counted", lambda: len(ours.reports("owned")) >= SET_COUNT)
        require(ours.reports("owned") == [pods // SET_COUNT] * SET_COUNT, "kubestage has missed pods")
        return usage(ours)


def _fill_ours(population, name):
    return fill(population.sandbox.state, population.sandbox.kubeconfig, len(population.pods))


def _fill_go(population, name):
    def counted():
        counts = [each.to_dict()["status"]["replicas"] for each in population.client.list(REPLICA_SETS)]
        return counts == [len(population.pods) // SET_COUNT] * SET_COUNT

    # It shows what its cache holds by mending these.
    population.patch_sets({"status": {"replicas": 10**9}}, "status")
    with replica_set_controller(population.sandbox) as go:
        go.until("it has counted", counted, every=0.2)
        return usage(go)


def _fill_peer(population, name):
    sandbox, pods = population.sandbox, len(population.pods)
    with watcher(_PYTHON_PEERS[name], sandbox.state, sandbox.kubeconfig, "", population.size) as peer:
        told = peer.until("it is filled", lambda: peer.reports("cached" if pods else "started"), every=0.2)
        require(not pods or told == [pods], f"{name} holds {told} of {pods} pods")
        return usage(peer)


def events(population, plan):
    """All follow the same writes at once. A round changes each pod once, so none can merge two events."""
    population.seed()
    sandbox, namespace = population.sandbox, population.namespaces[0]
    pods = [pod for pod in population.pods if pod.namespace == namespace]
    programs = {name: (program, namespace, len(pods)) for name, program in _PYTHON_PEERS.items()}
    programs["ours"] = ("ours", "events", namespace, len(pods))
    programs["journal"] = (*programs["ours"], sandbox.state / "events.journal")
    figures = defaultdict(list, events=_EVENT_ROUNDS * len(pods))
    with ExitStack() as stack:
        subjects = {
            name: stack.enter_context(
                watcher(program, sandbox.state, sandbox.kubeconfig_for(name), *arguments)
            )
            for name, (program, *arguments) in programs.items()
        }
        before = {name: cpu_after(subject, len(pods)) for name, subject in subjects.items()}
        listed = _lists_of_pods(sandbox, subjects)
        for number in range(1, _EVENT_ROUNDS + 1):
            # In every other round they are held while the writes are made, and then catch up one after another.
            pace = "live" if number % 2 else "backlog"
            for subject in subjects.values() if pace == "backlog" else ():
                subject.signal(signal.SIGSTOP)
            began = time.monotonic()
            in_parallel(lambda pod, number=number: population.stamp(pod, f"round {number}"), pods)
            figures[f"{pace} rate"].append(len(pods) / (time.monotonic() - began))
            for name, subject in subjects.items():
                subject.signal(signal.SIGCONT)
                used = cpu_after(subject, (number + 1) * len(pods))
                figures[f"{name} {pace}"].append((used - before[name]) / len(pods))
                before[name] = used
        again = [name for name, count in _lists_of_pods(sandbox, subjects).items() if count != listed[name]]
        require(not again, f"{', '.join(again)} listed again, and so did not get every change as an event")
    written = sum(path.stat().st_size for path in sandbox.state.glob("events.journal*"))
    figures["journal bytes"] = written / ((_EVENT_ROUNDS + 1) * len(pods))
    return figures


def _lists_of_pods(sandbox, users):
    counts = {
        user: sum((each.verb, each.resource) == ("list", "pods") for each in sandbox.requests(user))
        for user in users
    }
    require(all(counts.values()), "the audit log lacks a first list")
    return counts


def cpu_after(subject, handled):
    subject.until(f"it has handled {handled} events", lambda: handled in subject.reports("handled"))
    return subject.cpu()


def latency(population, plan):
    population.seed()
    pods, sandbox = itertools.cycle(population.pods), population.sandbox
    figures = time_writes(
        sandbox.state,
        sandbox.kubeconfig,
        lambda text: population.stamp(next(pods), text),
        population.size,
        plan.repeats,
    )
    return {"keys": population.size, **figures}


def time_writes(directory, kubeconfig, write, keys, repeats):
    """From before a write is sent. The writes of a busy run are made during a resync."""
    figures = defaultdict(list)
    with watcher("ours", directory, kubeconfig, "latency") as ours:
        ours.until("it takes signals", lambda: ours.reports("listening"))
        ours.until("its first list is synced", lambda: _depth(ours) == 0, every=0.3)
        ours.cpu_at_rest()
        for state in ["idle"] * repeats + ["busy"] * repeats:
            if state == "busy":
                ours.signal(signal.SIGUSR1)
            syncs = _timed_writes(ours, write)
            resynced = syncs[-1]["resynced"] - syncs[0]["resynced"]
            require(state == "idle" or resynced, f"none of {keys} keys was resynced during the writes")
            seconds = sorted(sync["seconds"] for sync in syncs)
            figures[f"{state} p50"].append(median(seconds))
            figures[f"{state} p99"].append(seconds[round(0.99 * len(seconds)) - 1])
            figures[f"{state} resynced"].append(resynced)
    return figures


def _timed_writes(ours, write):
    known = len(ours.reports("sync"))
    for _ in range(_WRITES):
        write(f"at {time.monotonic()}")
        time.sleep(_WRITE_PAUSE)
    ours.until("each write has had its sync", lambda: len(ours.reports("sync")) == known + _WRITES)
    return ours.reports("sync")[known:]


def _depth(ours):
    known = len(ours.reports("queued"))
    ours.signal(signal.SIGUSR2)
    return ours.until("it tells its depth", lambda: ours.reports("queued")[known:])[0]
