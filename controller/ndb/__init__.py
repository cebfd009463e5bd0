"""The NdbCluster controller. Start with `definition.py`, which lists the stages.

Each layer imports only the layers below it:

backup/             taking and restoring backups
explain/, in_pod/   `plan`, `status` and the journal; the pods' initializer
stages/, actions/   everything that acts
proposal            the plan that the resource asks for next; `tls_choice` finds its certificates
context             what one sync knows
decide/             the decisions, as pure functions
manifests/, state/  the objects that should exist, and those that do
tls/                certificates, and the rounds in which the pods take them
checks/, sizing/    what makes a spec invalid; memory and disk
plan/, config/      the stored plan; NDB parameters and option files
clients/, api/      the ports to the cluster's servers; the resource's fields and names
"""

from dataclasses import replace as with_fields
from typing import Any

from msgspec.structs import replace

from controller.kube.pods import PodAccess
from controller.ndb import definition
from controller.ndb.api.settings import Settings
from controller.ndb.backup.jobs.progress import HelperClient, Helpers
from controller.ndb.backup.rehearsal.checks import Inspector, SqlInspector
from controller.ndb.backup.schedule import definition as schedules
from controller.ndb.backup.taking import definition as backups
from controller.ndb.clients.mgm.client import ManagementClient
from controller.ndb.clients.mgm.port import Management
from controller.ndb.clients.sql.client import SqlClient
from controller.ndb.clients.sql.port import Sql
from controller.ndb.crd import crds
from controller.runtime import Controller
from controller.runtime.operator import Launch, Operator, Ports

__all__ = ["OPERATOR", "Settings", "controllers", "crds", "ports"]


def controllers(settings: Settings) -> list[Controller[Any]]:
    parts: list[Controller[Any]] = [
        *definition.controllers(settings),
        # An operator that lacks the rights for backups must still run the databases.
        with_fields(backups.controller(settings), optional=True),
        with_fields(schedules.controller(settings), optional=True),
    ]
    # All or none: otherwise two replicas would write in one namespace.
    return [with_fields(controller, sharded=True) for controller in parts]


def ports(pods: PodAccess) -> Ports:
    return {
        Management: ManagementClient(pods),
        Sql: SqlClient(pods),
        Helpers: HelperClient(pods),
        Inspector: SqlInspector(SqlClient(pods)),
    }


def _configure(launch: Launch) -> tuple[Settings, Ports]:
    settings = launch.with_flags(Settings(operator_namespace=launch.namespace))
    if not launch.cluster.config.in_cluster:
        settings = replace(settings, operator_pod_labels=None)
    return settings, ports(launch.cluster.pods)


OPERATOR = Operator(controllers, crds, Settings(), _configure)
