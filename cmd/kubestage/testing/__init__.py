"""Testing controllers without a cluster: `from kubestage.testing import FakeCluster, ...`."""

from controller.testing import (
    FakeClock,
    FakeCluster,
    Incident,
    Kubelet,
    Scenario,
    crash_sweep,
    enforce_rights,
    enforce_waits,
    full_quota,
    garbage_collector,
    late_writes,
    recreated_owner,
    refusing_admission,
    rewriting_admission,
    stale_reads,
    stateful_sets,
    unobserved_states,
)
from informers import FakeLister

__all__ = [
    "FakeClock",
    "FakeCluster",
    "FakeLister",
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
