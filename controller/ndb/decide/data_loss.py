"""Whether data may be destroyed: a pod's own files, a node's only copy, a claim, or a key.

The stages ask here before they destroy anything, and `kubestage plan` asks here what a change puts at risk.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime

from controller.ndb import passwords
from controller.ndb.api.names import USED_BY, Names, NodeType
from controller.ndb.api.spec import Requests
from controller.ndb.decide import consent, restarts, volumes
from controller.ndb.manifests import config_map
from controller.ndb.plan.stored import Plan
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Claim, Nodes, Observed, Pod
from informers import Object

# A server with a new disk copies from this many others, as `most_peers` in scripts/servers.bash says.
_MOST_PEERS = 3

# Pods. One without a claim loses its files when it is deleted.


def keeps_files(plan: Plan, pod: Pod) -> bool:
    """Whether a pod's data, if it has any, survives its deletion. During a move onto claims this differs by pod."""
    if pod.node_type is NodeType.MANAGEMENT:
        return True
    made_from = restarts.inputs_of(plan, pod)
    if made_from is None:
        return plan.spec.claim(pod.node_type) is not None and pod.node_type not in plan.moving
    return f"{pod.node_type.field}.pvcSpec" in made_from


def loses_files(plan: Plan, pod: Pod) -> bool:
    return pod.has_run and not keeps_files(plan, pod)


def lost_with(plan: Plan, pod: Pod) -> str:
    """Describes the data that deleting a pod would lose for good, or is empty if there is none."""
    if not loses_files(plan, pod):
        return ""
    if pod.node_type is NodeType.SQL:
        return "it has no volume, so it loses what only this server holds, such as tables outside NDB"
    return "it has no volume and no partner, so its data is lost" if plan.spec.redundancy_level == 1 else ""


def cost_of_restart(plan: Plan) -> str:
    """The kind of consent that restarting the data nodes needs when there is only one copy of the data."""
    return consent.DOWNTIME if plan.spec.claim(NodeType.DATA) is not None else consent.DATA_LOSS


def may_restart_only_copy(plan: Plan, requests: Requests) -> bool:
    return plan.spec.redundancy_level == 1 and consent.covers(plan, requests, cost_of_restart(plan))


def is_last_copy(pod: Pod, groups: NodeGroups) -> bool:
    """Whether a data pod's own files may be all that is left of its group's data."""
    return groups.plan.started and loses_files(groups.plan, pod) and not groups.partners(pod.ordinal)


def may_replace(pod: Pod, groups: NodeGroups, requests: Requests) -> bool:
    """Whether a data pod that is down may be deleted. Consent covers a change, but not a crash it may survive."""
    is_given_up = may_restart_only_copy(groups.plan, requests) and restarts.changed_fields(groups.plan, pod)
    return not is_last_copy(pod, groups) or bool(is_given_up)


def may_hold_own_tables(plan: Plan, pod: Pod, requests: Requests) -> bool:
    """Whether a SQL server must be checked for data that only it holds before it is deleted."""
    return pod.node_type is NodeType.SQL and loses_files(plan, pod) and not requests.throwaway


def restores_own_definitions(plan: Plan, pod: Pod, servers: Nodes) -> bool:
    """Whether a SQL server's replacement gets its accounts, views and routines from the record in NDB.

    The stop hook writes that record, and older pods have none. It is read only if no other server runs.
    """
    has_hook = config_map.script_keys(NodeType.SQL)["mysqld-stop.sh"] in pod.mounted_keys
    is_alone = not any(other.running for other in servers.pods if other.name != pod.name)
    return has_hook and is_alone and pod.ordinal < plan.spec.count(NodeType.SQL)


def peers_to_copy_from(plan: Plan, pod: Pod, servers: Nodes) -> list[Pod]:
    """The SQL servers that stay, and that this pod's replacement would copy its definitions from."""
    count = plan.spec.count(NodeType.SQL)
    peers = [other for other in servers.ready if other.name != pod.name and other.ordinal < count]
    return peers[:_MOST_PEERS]


# Changes of the spec.


def refusals(names: Names, plan: Plan, successor: Plan, observed: Observed, cluster: Object) -> Iterator[str]:
    """Changes that would wipe data with no other copy. No consent allows these."""
    if not plan.started:
        return
    if plan.spec.redundancy_level == 1:
        yield from _only_copy(plan, successor)
    claims = observed[NodeType.DATA].claims
    added = [
        claim for claim in claims if plan.committed <= claim.ordinal < successor.spec.count(NodeType.DATA)
    ]
    if kept := [claim.object.name for claim in _of_earlier_clusters(added, cluster)]:
        yield f"spec.dataNode.nodeCount: the new nodes would wipe {describe_leftover_claims(names, kept)}"


def _only_copy(plan: Plan, successor: Plan) -> Iterator[str]:
    if NodeType.DATA in successor.moving:
        yield (
            "spec.dataNode.pvcSpec: a data node moves onto a claim by copying its data from a partner, and with "
            "redundancyLevel 1 it has none; dump the data, and load it into a new cluster"
        )
    elif successor.files != plan.files and plan.spec.claim(NodeType.DATA) is not None:
        field = "tdeSecretName" if successor.files.key != plan.files.key else "dataNode.config"
        yield f"spec.{field}: needs an initial restart, which with redundancyLevel 1 wipes the only copy of the data"


def describe_leftover_claims(names: Names, claims: Sequence[str]) -> str:
    return (
        f"{', '.join(claims)}, which may hold an earlier cluster's data; if that is no longer needed, run: "
        f"kubectl -n {names.namespace} delete pvc {' '.join(claims)}"
    )


# Claims. This cluster never deletes one that an earlier cluster of the same name left behind.


def is_marked(claim: Claim, cluster: Object) -> bool:
    return claim.object.annotations.get(USED_BY) == cluster.uid


def is_used(claim: Claim, nodes: Nodes, cluster: Object) -> bool:
    """Whether a node of this cluster has started on the claim. Mounting is not enough: the key may have been wrong."""
    if is_marked(claim, cluster):
        return True
    pod = nodes.pod(claim.ordinal)
    if pod is None or not pod.ready or nodes.stateful_set is None or nodes.stateful_set.claim is None:
        return False
    # A pod of the Go operator does not say what it was made from.
    return claim.bound and (pod.inputs is None or f"{pod.node_type.field}.pvcSpec" in pod.inputs)


def is_younger(claim: Claim, cluster: Object) -> bool:
    made: datetime | None = claim.object.created
    return bool(made and cluster.created and made > cluster.created)


def _of_earlier_clusters(claims: Iterable[Claim], cluster: Object) -> list[Claim]:
    return [
        claim
        for claim in claims
        if claim.bound and not is_marked(claim, cluster) and not is_younger(claim, cluster)
    ]


def claims_to_discard(plan: Plan, node_type: NodeType, nodes: Nodes) -> list[Claim]:
    """Claims that never got a volume and ask for something else, such as a misspelt storage class."""
    wanted = plan.spec.claim(node_type)
    return [
        claim
        for claim in nodes.claims
        if is_empty(claim) and not claim.object.deleting and not volumes.fits(claim, wanted, nodes)
    ]


def claims_deleted_with(cluster: Object, observed: Observed) -> list[Claim]:
    """What `volumeRetention: Delete` deletes: the claims that were used, or made for pods that never started."""
    return [
        claim
        for nodes in observed.values()
        for claim in nodes.claims
        if is_used(claim, nodes, cluster)
        or is_empty(claim)
        or (is_younger(claim, cluster) and nodes.pod(claim.ordinal) is not None)
    ]


def is_empty(claim: Claim) -> bool:
    """Whether a claim has no volume and no data source. With a data source, someone is restoring into it."""
    return not claim.bound and not claim.spec.get("dataSource")


# Encryption keys and passwords, which are needed to use the data on the claims.


def keys_to_drop(plan: Plan, stored: Collection[str], data_nodes: Nodes, cluster: Object) -> list[str]:
    """The stored keys that no files need. Empty while an earlier cluster's volume remains, since its key is unknown."""
    earlier = _of_earlier_clusters(data_nodes.claims, cluster)
    if not all(is_used(claim, data_nodes, cluster) for claim in earlier):
        return []
    needed = {0, *map(passwords.key_number, plan.keys)}
    return sorted(name for name in stored if passwords.key_number(name) not in needed)


def secrets_are_needed(plan: Plan | None, observed: Observed) -> bool:
    """Whether the generated Secrets must outlive the cluster, because it has or will have volumes that need them."""
    planned = plan is None or any(plan.spec.claim(node_type) is not None for node_type in NodeType)
    return planned or any(nodes.claims for nodes in observed.values())


def secrets_go_with(cluster: Object, observed: Observed) -> bool:
    """Whether `volumeRetention: Delete` also deletes the generated Secrets. It does only if no claim is kept."""
    going = {claim.object.uid for claim in claims_deleted_with(cluster, observed)}
    claims = (claim.object for nodes in observed.values() for claim in nodes.claims)
    return all(claim.uid in going or claim.deleting for claim in claims)
