"""Testing controllers without a cluster: fakes for one stage or a whole rollout, and sweeps of faults."""

from controller.testing.actors import Kubelet, garbage_collector, stateful_sets
from controller.testing.clock import FakeClock
from controller.testing.cluster import FakeCluster
from controller.testing.faults import Scenario, crash_sweep, recreated_owner, stale_reads, unobserved_states
from controller.testing.incident import Incident
from controller.testing.rights import enforce_rights

__all__ = [
    "FakeClock",
    "FakeCluster",
    "Incident",
    "Kubelet",
    "Scenario",
    "crash_sweep",
    "enforce_rights",
    "garbage_collector",
    "recreated_owner",
    "stale_reads",
    "stateful_sets",
    "unobserved_states",
]
