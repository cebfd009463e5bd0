"""Testing controllers without a cluster: fakes for one stage or a whole rollout, and sweeps of faults."""

from controller.testing.actors import Kubelet, garbage_collector, stateful_sets
from controller.testing.admission_faults import full_quota, refusing_admission, rewriting_admission
from controller.testing.clock import FakeClock
from controller.testing.cluster import FakeCluster
from controller.testing.faults import (
    crash_sweep,
    late_writes,
    recreated_owner,
    stale_reads,
    unobserved_states,
)
from controller.testing.incident import Incident
from controller.testing.rights import enforce_rights
from controller.testing.runs import Scenario
from controller.testing.waits import enforce_waits

__all__ = [
    "FakeClock",
    "FakeCluster",
    "Incident",
    "Kubelet",
    "Scenario",
    "crash_sweep",
    "enforce_rights",
    "enforce_waits",
    "full_quota",
    "garbage_collector",
    "late_writes",
    "recreated_owner",
    "refusing_admission",
    "rewriting_admission",
    "stale_reads",
    "stateful_sets",
    "unobserved_states",
]
