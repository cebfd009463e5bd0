"""Decides which pods must restart, and which of them may restart now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import takewhile

from controller.ndb.api.names import RESTART, NodeType
from controller.ndb.manifests import config_map
from controller.ndb.plan import inputs
from controller.ndb.plan.stored import Inputs, Plan
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Nodes, Observed, Pod

# A pod with no error counts as broken after this long, unless its node is working through its start phases.
LONGEST_START = timedelta(minutes=20)
# How long the kubelet gets to bring a pod back, where a replacement might do no better.
RECOVERY_TIMEOUT = timedelta(minutes=2)

# The inputs that a SQL server reads from config.ini as it starts, or needs the data nodes to know.
_SQL_PREREQUISITES = (
    *("mysqlNode.connectionPoolSize", "mysqlNode.maxNodeCount", "dataNode.nodeCount"),
    inputs.CONFIG_NUMBER,
)
_OF_SQL_SERVERS_ALONE = {
    *("mysqlNode.myCnf", "mysqlNode.ndbPodSpec", "mysqlNode.pvcSpec", "mysqlNode.tls"),
    f"{RESTART}-{NodeType.SQL}",
}


@dataclass(frozen=True)
class Restart:
    pod: Pod
    #: The fields, or other causes, that it restarts for.
    reasons: tuple[str, ...]


def inputs_of(plan: Plan, pod: Pod) -> Inputs | None:
    """The inputs that a pod was made from. None for a pod that the Go operator's last rollout had not reached."""
    inherited = plan.inherited.get(pod.node_type)
    if pod.inputs is None and inherited and inherited.revision == pod.revision:
        return inherited.inputs
    return pod.inputs


def changed_fields(plan: Plan, pod: Pod) -> list[str]:
    """The inputs that differ between a pod and the plan."""
    have = inputs_of(plan, pod)
    return ["an unfinished rollout"] if have is None else inputs.differences(have, plan.inputs[pod.node_type])


def reasons(plan: Plan, pod: Pod) -> list[str]:
    fields = changed_fields(plan, pod)
    # If the pod awaits or holds a grant of `--initial`, its initial restart is already under way.
    under_way = pod.order not in ("", "keep")
    if not fields and needs_initial(plan, pod) and not under_way:
        return ["files made for another configuration"]
    return fields


def needs_initial(plan: Plan, pod: Pod) -> bool:
    return pod.node_type is NodeType.DATA and pod.ordinal in plan.old_files


def outdated(plan: Plan, nodes: Nodes) -> list[Restart]:
    """The pods that differ from the plan, apart from those that scaling down will remove."""
    kept = (pod for pod in nodes.pods if not pod.deleting and pod.ordinal < plan.spec.count(pod.node_type))
    return [Restart(pod, tuple(found)) for pod in kept if (found := reasons(plan, pod))]


def is_failing_or_overdue(pod: Pod, now: datetime) -> bool:
    return bool(pod.errors(now)) or pod.down_for(now) >= LONGEST_START


def fails_by_itself(pod: Pod, now: datetime) -> bool:
    """Whether a pod has a fault of its own. One that runs with no error may only be waiting for other nodes."""
    return bool(pod.errors(now)) or (not pod.running and is_failing_or_overdue(pod, now))


def _may_recover(pod: Pod, now: datetime) -> bool:
    """Whether a pod may still come back. Its error proves nothing: a crash shows all through the next start."""
    return pod.has_run and pod.down_for(now) < (LONGEST_START if pod.running else RECOVERY_TIMEOUT)


def broken(plan: Plan, nodes: Nodes, now: datetime) -> list[Restart]:
    """Pods that are down and would be created differently now. They are replaced, since they may never come up."""
    plan_fails = any(pod.errors(now) and not _would_differ(plan, pod, nodes) for pod in nodes.pods)
    found = []
    for pod in nodes.pods:
        if pod.ready or pod.deleting or pod.ordinal >= plan.spec.count(pod.node_type):
            continue
        if plan_fails and pod.has_run and pod.down_for(now) < RECOVERY_TIMEOUT:
            continue  # It may come back by itself, while a replacement would fail like the updated pod.
        if causes := reasons(plan, pod) or _failures(plan, pod, nodes, now):
            found.append(Restart(pod, tuple(causes)))
    return found


def _failures(plan: Plan, pod: Pod, nodes: Nodes, now: datetime) -> list[str]:
    if not is_failing_or_overdue(pod, now):
        # A volume that cannot be mounted shows only in events.
        hangs = not pod.has_run and pod.down_for(now) >= RECOVERY_TIMEOUT and _would_differ(plan, pod, nodes)
        return ["it does not start on an older pod template"] if hangs else []
    if _would_differ(plan, pod, nodes) and not _may_recover(pod, now):
        return ["it fails on an older pod template"]
    # Its one grant may have been spent before anything was wiped. Only a new pod gets another.
    spent = pod.order.startswith("initial") and pod.down_for(now) >= RECOVERY_TIMEOUT
    return ["its initial restart failed"] if spent else []


def awaits_earlier_types(plan: Plan, observed: Observed, node_type: NodeType) -> bool:
    """Whether a new pod of this type needs a change that the earlier node types have not applied yet."""
    earlier = [
        pod
        for earlier_type in takewhile(lambda other: other is not node_type, NodeType)
        for pod in observed[earlier_type].pods
    ]
    if any(inputs_of(plan, pod) is None for pod in earlier):
        return True
    pending = {field for pod in earlier for field in changed_fields(plan, pod)}
    if node_type is NodeType.SQL:
        return not pending.isdisjoint(_SQL_PREREQUISITES)
    return any(not field.startswith(RESTART) and not field.endswith(".ndbPodSpec") for field in pending)


def changes_only_sql_servers(plan: Plan, servers: Nodes) -> bool:
    """Whether the SQL servers' pending changes, if any, affect no other node type."""
    return all(set(changed_fields(plan, pod)) <= _OF_SQL_SERVERS_ALONE for pod in servers.pods)


def last_server_may_go(plan: Plan, observed: Observed, now: datetime) -> list[Restart]:
    """Restarts the only running management server, if data nodes are down and may need a new config.ini to start.

    A lone data node needs no arbitrator. The other server must be down for a cause that this one will not share.
    """
    servers = observed[NodeType.MANAGEMENT]
    absent = [pod for pod in servers.pods if not pod.ready]
    if not plan.started or len(observed[NodeType.DATA].ready) > 1 or not absent:
        return []
    if any(pod.down_for(now) < RECOVERY_TIMEOUT or (pod.has_run and not pod.deleting) for pod in absent):
        return []
    in_config = inputs.config_sources(plan).keys()
    # The StatefulSet makes its pods in order, so only the first comes back while the other is down.
    first = (restart for restart in outdated(plan, servers) if restart.pod.ready and restart.pod.ordinal == 0)
    return [restart for restart in first if in_config >= set(restart.reasons)]


def stops_itself(pod: Pod) -> bool:
    """Whether a data pod turns its deletion into an orderly stop. Those of older templates do not."""
    return config_map.script_keys(NodeType.DATA)["ndbmtd-stop.sh"] in pod.mounted_keys


def holding_needed_ids(plan: Plan, nodes: Nodes) -> list[Restart]:
    """Running SQL servers that hold ids which a new pool size gives to a pod that is trying to start."""

    def slots(pod: Pod) -> set[int]:
        return set(range(pod.ordinal * pod.pool_size, (pod.ordinal + 1) * pod.pool_size))

    starting = (pod for pod in nodes.pods if pod.host and not pod.ready and not changed_fields(plan, pod))
    awaited = {slot for pod in starting if not pod.deleting for slot in slots(pod)}
    return [
        restart for restart in outdated(plan, nodes) if restart.pod.ready and slots(restart.pod) & awaited
    ]


def one_at_a_time(restarts: Iterable[Restart]) -> list[list[Restart]]:
    """The restart order for management nodes and SQL servers: highest ordinal first, as in Kubernetes."""
    return [[restart] for restart in sorted(restarts, key=lambda restart: -restart.pod.ordinal)]


def one_per_group(restarts: Iterable[Restart], groups: Mapping[int, Sequence[int]]) -> list[list[Restart]]:
    """The restart waves for data nodes, one of each group. Ungrouped nodes hold no data and join the first wave."""
    pending = {restart.pod.ordinal: restart for restart in restarts}
    queues = [[pending.pop(ordinal) for ordinal in group if ordinal in pending] for group in groups.values()]
    queues += [[restart] for restart in pending.values()]
    # NDB stops one node a request, and none while another starts. With one copy, all are stopped together.
    has_copies = any(len(group) > 1 for group in groups.values())
    everyone = [restart for queue in queues for restart in queue]
    # A claim may never get a volume, and then only one group should be left short of a node.
    moves = any("dataNode.pvcSpec" in restart.reasons for restart in everyone)
    if has_copies and (moves or not all(stops_itself(restart.pod) for restart in everyone)):
        # The groups still take turns, so that none gets only new files while another has only old ones.
        turns = [(len(queue) - turn, restart) for queue in queues for turn, restart in enumerate(queue)]
        return [[restart] for _, restart in sorted(turns, key=lambda entry: -entry[0])]
    depth = max(map(len, queues), default=0)
    return [[queue[turn] for queue in queues if turn < len(queue)] for turn in range(depth)]


def next_wave(due: Sequence[Restart], groups: NodeGroups) -> list[Restart]:
    """The running data nodes to restart now. Call it only when `required_nodes_down` is empty."""
    wave = one_per_group(due, groups.members)[0]
    # Nodes of a group that was just created may still be reported as ungrouped, and would restart together.
    uncertain = any(ordinal < groups.plan.committed for ordinal in groups.ungrouped)
    return wave[:1] if uncertain else wave


def safe_to_replace(restart: Restart, groups: NodeGroups, now: datetime) -> bool:
    """Whether an unready data pod may be replaced without harming a start. `data_loss` decides about its files."""
    plan, pod = groups.plan, restart.pod
    if groups.is_started(pod.ordinal):
        return False  # The pod's status lags: its node is serving.
    partners = groups.partners(pod.ordinal)
    if _is_making_progress(pod, groups) and not (partners and reasons(plan, pod)):
        return False
    if partners:
        return True
    if not _would_differ(plan, pod, groups.nodes):
        return False  # With no partner it gets no grant, so a new pod would fare no better.
    if not plan.started or not pod.has_run:
        return True
    # Its group is down, so this start may be the recovery.
    return is_failing_or_overdue(pod, now) and not _may_recover(pod, now)


def _is_making_progress(pod: Pod, groups: NodeGroups) -> bool:
    """Whether a node is starting, which can take hours. In phase 0 with no partner up it only waits for the others."""
    node = groups.status.node(groups.id(pod.ordinal))
    if node is None or node.status != "STARTING" or not pod.running:
        return False
    return node.start_phase > 0 or bool(groups.partners(pod.ordinal))


def _would_differ(plan: Plan, pod: Pod, nodes: Nodes) -> bool:
    revision = nodes.stateful_set.revision if nodes.stateful_set else ""
    return bool(changed_fields(plan, pod)) or revision not in ("", pod.revision)


def required_nodes_down(groups: NodeGroups) -> list[int]:
    """The data nodes that must come up before a running one is restarted. New nodes that hold no data need not."""
    holders = range(groups.plan.committed or groups.plan.spec.count(NodeType.DATA))
    return [ordinal for ordinal in holders if not groups.is_up(ordinal)]
