"""Three controllers on kubestage's runtime, one for each kind of measurement."""

import os
import signal
import sys
import time
from pathlib import Path

from controller.kube.resources import PODS
from controller.runtime import Continue, Controller, Manager, configure_logs, connect, owns
from controller.runtime.journal.writer import Journal
from informers import Resource
from tests.benchmarks.watchers.tally import STAMP, Tally, report, report_start

REPLICA_SETS = Resource("apps", "v1", "replicasets", "ReplicaSet")
_ROUTINE_SYNC_SECONDS = 0.001


def cache(cluster):
    """What the ReplicaSet controller does on starting: it finds each set's pods in its cache."""

    def count(ctx):
        report("owned", len(ctx.owned(PODS)))
        return Continue()

    counter = Controller(
        name="cache", resource=REPLICA_SETS, stages=[count], watches=[owns(PODS)], synced_condition=False
    )
    return Manager(cluster, [counter])


def events(cluster, namespace, step, journal=None):
    tally = Tally(int(step))

    def nothing(ctx):
        tally.add()
        return Continue()

    controllers = [_of_pods(nothing)]
    recorder = Journal(Path(journal), controllers) if journal else None
    return Manager(cluster, controllers, namespaces=[namespace] if namespace else (), recorder=recorder)


def latency(cluster):
    """SIGUSR1 starts a resync, each of whose syncs keeps the interpreter busy for a millisecond."""
    seen, resyncs, resynced = set(), [], []

    def clock_or_work(ctx):
        now, stamp = time.monotonic(), ctx.object.annotations.get(STAMP, "")
        if stamp.startswith("at ") and stamp not in seen:
            seen.add(stamp)
            report("sync", {"seconds": now - float(stamp[3:]), "resynced": len(resynced)})
        elif resyncs:
            resynced.append(ctx.object.key)
            until = time.thread_time() + _ROUTINE_SYNC_SECONDS
            while time.thread_time() < until:
                ctx.object.to_dict()
        return Continue()

    def resync(number, frame):
        resyncs.append(number)
        runner.caches.informers[0].resync()

    def tell_depth(number, frame):
        report("queued", len(runner.queue) if runner.has_synced else None)

    manager = Manager(cluster, [_of_pods(clock_or_work)])
    (runner,) = manager.runners
    signal.signal(signal.SIGUSR1, resync)
    signal.signal(signal.SIGUSR2, tell_depth)
    report("listening", True)
    return manager


def _of_pods(stage):
    return Controller(
        name="pods", resource=PODS, stages=[stage], when=lambda old, new: True, synced_condition=False
    )


if __name__ == "__main__":
    configure_logs()
    build = {"cache": cache, "events": events, "latency": latency}[sys.argv[1]]
    manager = build(connect(os.environ["KUBECONFIG"]), *sys.argv[2:])
    report_start()
    manager.run()
