"""Decides when a data node may start with `--initial`, which wipes its files: once per pod, and only with a partner up.

While any node's files are outdated, the pod template tells new data pods to wait for a start order. The operator
writes the order as an annotation on the pod, which reads it through the downward API. So a grant of `--initial`
ends with its pod. The start script uses it at most once, and checks the partners again just before it does.
"""

from dataclasses import dataclass

from controller.ndb.decide import restarts
from controller.ndb.plan.stored import Files, Plan
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Pod

KEEP = "keep"
INITIAL = "initial"


@dataclass(frozen=True)
class Order:
    """A start order for one data pod. `files` must be recorded in the plan before the pod gets the order."""

    pod: Pod
    text: str
    files: Files
    key: str

    @property
    def wipes(self) -> bool:
        return self.text.startswith(INITIAL)


def is_open(pod: Pod) -> bool:
    return pod.order not in ("", KEEP) and not pod.deleting


def order_for(pod: Pod, groups: NodeGroups, *, config_is_served: bool) -> Order | None:
    """The next order for a pod that waits for one or holds a grant, or None if it gets none yet.

    `config_is_served` says that every management server has the plan's config.ini, so new files will match it.
    """
    plan = groups.plan
    present = plan.old_files.get(pod.ordinal)
    if present is None:
        return Order(pod, KEEP, plan.files, plan.files.key)
    keep = Order(pod, KEEP, present, present.key)
    if not config_is_served or restarts.changed_fields(plan, pod):
        return keep
    partners = groups.partners(pod.ordinal)
    if pod.order.startswith(INITIAL):
        if groups.is_up(pod.ordinal):
            return Order(pod, KEEP, plan.files, plan.files.key)
        return None if partners or groups.is_started(pod.ordinal) else keep
    if not partners:
        # Unencrypted files cannot open under an encrypted config. If the user gives them up, new ones need a key.
        return Order(pod, KEEP, present, present.key or plan.files.key)
    if _group_has_open_grant(pod, groups) or _would_split(pod, groups):
        return None
    ids = ",".join(str(groups.id(ordinal)) for ordinal in partners)
    # Until the node has started, the layout of its files is unknown.
    return Order(pod, f"{INITIAL} {ids}", Files("", present.key), plan.files.key)


def with_order(plan: Plan, order: Order) -> Plan:
    old_files = plan.old_files | {order.pod.ordinal: order.files}
    return plan.but(old_files={ordinal: files for ordinal, files in old_files.items() if files != plan.files})


def _group_has_open_grant(pod: Pod, groups: NodeGroups) -> bool:
    """Whether a node of this group holds a grant. With three or four copies, two may wait and must take turns."""
    partners = groups.partners(pod.ordinal)
    return pod.ordinal < groups.plan.committed and any(
        other.order.startswith(INITIAL)
        and other.ordinal < groups.plan.committed
        and not other.deleting
        and groups.partners(other.ordinal) == partners
        for other in groups.nodes.pods
    )


def _would_split(pod: Pod, groups: NodeGroups) -> bool:
    """Whether to keep a group's last old files until another group has its first new ones.

    A config.ini opens either old files or new ones. If one group had only old files and another only new ones, a
    cluster that went down could not start on either config. Only a wipe under way is waited for, so the wait ends.
    """
    plan = groups.plan
    present = plan.old_files[pod.ordinal]
    only_the_key = present.layout == plan.files.layout and bool(present.key) == bool(plan.files.key)
    if only_the_key or any(partner in plan.old_files for partner in groups.partners(pod.ordinal)):
        return False
    for other in groups.nodes.pods:
        if is_open(other) and not other.failures and other.ordinal in plan.old_files:
            partners = groups.partners(other.ordinal)
            if partners and all(partner in plan.old_files for partner in partners):
                return True
    return False
