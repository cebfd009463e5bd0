"""Which life of a cluster's data a backup or a log belongs to."""

from controller.ndb.plan.stored import Plan
from informers import Object


def incarnation(cluster: Object, plan: Plan) -> str:
    """A cluster that is made again, or that has started empty, never shares it with the one before."""
    return f"{cluster.uid}-{plan.empty_starts}" if plan.empty_starts else cluster.uid


def restored_from(cluster: Object, plan: Plan) -> str:
    """The incarnation of the backup that the cluster began with, or empty."""
    backup = plan.restore.backup if plan.restore and not plan.empty_starts else None
    return backup.incarnation if backup else ""
