"""The memory of ten times a fleet, without the hour that it takes to grow one.

Ten managers in one process cache and sync the same fleet, which is at rest. They share no object.
"""

import signal

from tests.benchmarks.lab import require, total_of, watcher

_COPIES = 10
_USER = "copies"
_REPORTS = {"events", "ndbclusters/status", "selfsubjectaccessreviews"}


def memory_of_copies(sandbox, clusters, *more_flags):
    """Resident MiB with one manager, and with all."""
    kubeconfig = sandbox.kubeconfig_for(_USER)
    flags = (
        "--controllers=ndb",
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--metrics-bind-address=127.0.0.1:0",
        "--health-probe-bind-address=0",
        *more_flags,
    )
    memory = []
    with watcher("fleet_copies", sandbox.state, kubeconfig, *flags) as ours:
        for number in range(_COPIES):
            if number:
                ours.signal(signal.SIGUSR1)
            port = ours.until("a manager starts", lambda number=number: ours.reports("port")[number:])[0]
            ours.until(
                "it has synced all", lambda port=port: _in_sync(port) == clusters, every=1, patience=300
            )
            if not clusters:
                ours.cpu_at_rest()  # with no sync to wait for, its watches may not have begun
            memory.append(ours.memory())
    writes = {each.resource for each in sandbox.requests(_USER) if each.writes and not each.dry_run}
    require(writes <= _REPORTS, f"the copies were not at rest: they wrote {writes}")
    return memory[0], memory[-1]


def _in_sync(port):
    return total_of(port, "kubestage_resource_in_sync")
