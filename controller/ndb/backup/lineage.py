"""Which life of a cluster's data a backup or a log belongs to."""

from controller.ndb.plan.stored import Plan
from informers import Object


def incarnation(cluster: Object, plan: Plan) -> str:
    """A cluster that is made again, restored or not, never shares it with the one before."""
    return cluster.uid


def restored_from(cluster: Object, plan: Plan) -> str:
    """The incarnation of the backup that the cluster began with, or empty."""
    return plan.restore.backup.incarnation if plan.restore and plan.restore.backup else ""
