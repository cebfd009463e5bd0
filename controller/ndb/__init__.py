"""The NdbCluster controller. Start with `definition.py`, which lists the stages.

spec, validation, transitions   what is asked, and whether it can be done
parameters, threads, memory     what a `config` means to NDB
parameter_rules, option_rules   the values of `config` and `myCnf` that would ruin a node
plan, planning, proposal        the stored plan, and how a spec becomes the next one
inputs, restarts, node_groups   which pods must restart, and when they may
start_orders                    how `--initial` is granted
takeover                        a plan for a cluster that the Go operator made
manifests, pod_template, config_map, config_ini, placement   the objects
stages/                         all that acts
management, sql                 the ports to the cluster's own servers
"""

from controller.kube.pods import PodAccess
from controller.ndb.crd import crds
from controller.ndb.definition import controllers
from controller.ndb.management import Management
from controller.ndb.management_client import ManagementClient
from controller.ndb.names import NDB_CLUSTERS
from controller.ndb.settings import Settings
from controller.ndb.sql import Sql
from controller.ndb.sql_client import SqlClient
from controller.runtime import Port

__all__ = ["NDB_CLUSTERS", "Settings", "controllers", "crds", "ports"]


def ports(settings: Settings, pods: PodAccess) -> dict[type[Port], Port]:
    return {Management: ManagementClient(pods), Sql: SqlClient(pods)}
