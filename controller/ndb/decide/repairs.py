"""Finds nodes that hang or have lost contact, and decides when to restart them. Kubernetes sees a running process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from controller.ndb.api.names import NodeType
from controller.ndb.clients.mgm.port import ManagementSilent
from controller.ndb.plan.stored import Plan, Repair
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Observed, Pod
from controller.ndb.state.reports import Reports
from workqueue import Backoff

# A status request can block for 20 seconds after a data node has failed, and that passes by itself.
REPAIR_AFTER = timedelta(minutes=1)
LONGEST_BACK_OFF = timedelta(hours=1)
_BACK_OFF = Backoff(base=120.0, cap=LONGEST_BACK_OFF.total_seconds(), jitter=0)
# The next repair waits for the last repaired pod to be ready, but no longer than this.
REPAIR_READY_TIMEOUT = timedelta(minutes=5)

_OUT_OF_CONTACT = ("NO_CONTACT", "UNKNOWN")


class Kind(StrEnum):
    """The kinds of fault. Each value is a reason of the Healthy condition."""

    SERVER_HANGS = "ManagementServerHangs"
    SERVER_MISSES_A_NODE = "ManagementServersDisagree"
    NODE_OUT_OF_CONTACT = "NodesDown"


@dataclass(frozen=True)
class Fault:
    kind: Kind
    pod: Pod
    message: str
    #: Why the pod may not be restarted now.
    obstacle: str = ""
    #: Whether the fault would look the same if the operator itself had lost the network.
    needs_network_check: bool = False


def faults(plan: Plan, observed: Observed, reports: Reports) -> list[Fault]:
    """All current faults. Management servers' faults come first, since restarting a data node needs an arbitrator."""
    return [
        *_hanging_servers(plan, observed, reports),
        *_servers_missing_nodes(plan, observed, reports),
        *_nodes_out_of_contact(plan, observed, reports),
    ]


def _hanging_servers(plan: Plan, observed: Observed, reports: Reports) -> Iterator[Fault]:
    servers = observed[NodeType.MANAGEMENT]
    for pod in servers.pods:
        error = reports.errors.get(pod.name)
        peers = reports.states(plan.spec.node_id(NodeType.MANAGEMENT, pod.ordinal))
        needs_network_check = False
        if pod.fails_readiness:
            # The kernel accepts connections for a stopped process only until its queue is full.
            message = f"{pod.name} runs, but accepts no connection from its kubelet"
        elif isinstance(error, ManagementSilent):
            message = f"{pod.name} accepts connections, but does not answer"
            needs_network_check = not reports.answers
        elif error and (lost := [name for name, state in peers.items() if state == "NO_CONTACT"]):
            message = f"{pod.name} answers neither the operator nor {lost[0]}"
        else:
            continue
        obstacle = ""
        if servers.unready(pod.ordinal):
            obstacle = "the first management pod is not ready, since its StatefulSet would not make it again"
        yield Fault(Kind.SERVER_HANGS, pod, message, obstacle, needs_network_check)


def _servers_missing_nodes(plan: Plan, observed: Observed, reports: Reports) -> Iterator[Fault]:
    data = observed[NodeType.DATA]
    ids = {pod.name: plan.spec.node_id(NodeType.DATA, pod.ordinal) for pod in data.pods}
    stopping = [pod.name for pod in data.pods if _is_leaving(plan, pod) and reports.is_serving(ids[pod.name])]
    obstacle = f"{stopping[0]} is stopping, and needs an arbitrator" if stopping else ""
    staying = {
        ids[pod.name]: reports.states(ids[pod.name]) for pod in data.ready if not _is_leaving(plan, pod)
    }
    for server in observed[NodeType.MANAGEMENT].ready:
        for node_id, states in staying.items():
            seeing = [name for name, state in states.items() if state == "STARTED"]
            if seeing and states.get(server.name) in _OUT_OF_CONTACT:
                message = (
                    f"the management servers disagree: node {node_id} is STARTED according to {seeing[0]}, "
                    f"but {states[server.name]} according to {server.name}"
                )
                yield Fault(Kind.SERVER_MISSES_A_NODE, server, message, obstacle)
                break


def _nodes_out_of_contact(plan: Plan, observed: Observed, reports: Reports) -> Iterator[Fault]:
    data = observed[NodeType.DATA]
    for pod in data.ready:
        node_id = plan.spec.node_id(NodeType.DATA, pod.ordinal)
        states = reports.states(node_id)
        if _is_leaving(plan, pod) or not states or not set(states.values()) <= set(_OUT_OF_CONTACT):
            continue
        obstacle = ""
        if len(states) < plan.spec.count(NodeType.MANAGEMENT):
            # The node may be well, and the only server may have lost it. With no arbitrator its partner would stop too.
            obstacle = "the other management server cannot confirm it"
        elif not all(
            NodeGroups(plan, data, answer).partners(pod.ordinal) for answer in reports.answers.values()
        ):
            obstacle = "no other node of its group is up"
        message = f"{pod.name} is ready, but node {node_id} has no contact with {' or '.join(states)}"
        yield Fault(Kind.NODE_OUT_OF_CONTACT, pod, message, obstacle)


def _is_leaving(plan: Plan, pod: Pod) -> bool:
    return pod.deleting or (plan.stopping is not None and pod.uid in plan.stopping.pods)


def with_suspects(plan: Plan, found: Sequence[Fault], now: datetime) -> Plan:
    """The plan with the time at which each fault was first seen. Ended faults and old repairs are dropped."""
    return plan.but(
        suspects={fault.pod.uid: plan.suspects.get(fault.pod.uid, now) for fault in found},
        repairs={
            name: repair for name, repair in plan.repairs.items() if now - repair.at < 2 * LONGEST_BACK_OFF
        },
    )


def due_at(plan: Plan, fault: Fault, observed: Observed, now: datetime) -> datetime:
    times = [plan.suspects.get(fault.pod.uid, now) + REPAIR_AFTER]
    ready = {pod.name: pod.uid for nodes in observed.values() for pod in nodes.ready}
    for name, repair in plan.repairs.items():
        if repair.uid == fault.pod.uid:
            continue  # It was recorded, and then the pod was not deleted.
        if name == fault.pod.name:
            times.append(repair.at + timedelta(seconds=_BACK_OFF.delay(repair.count - 1)))
        elif ready.get(name, repair.uid) == repair.uid:
            times.append(repair.at + REPAIR_READY_TIMEOUT)
    return max(times)


def with_repair(plan: Plan, pod: Pod, now: datetime) -> Plan:
    last = plan.repairs.get(pod.name)
    count = last.count + (last.uid != pod.uid) if last else 1
    return plan.but(repairs=plan.repairs | {pod.name: Repair(pod.uid, now, count)})


def describe_repair(plan: Plan, fault: Fault, observed: Observed, now: datetime, *, paused: bool) -> str:
    """Says, for the status, when the pod will be restarted or why it will not be."""
    if obstacle := "the cluster is paused" if paused else fault.obstacle:
        return f"{fault.pod.name} is not restarted while {obstacle}"
    when = f" at {due_at(plan, fault, observed, now):%H:%M:%S} UTC" if fault.pod.uid in plan.suspects else ""
    proviso = " and the operator can reach a SQL server" if fault.needs_network_check else ""
    return f"{fault.pod.name} is restarted{when} if this lasts{proviso}"
