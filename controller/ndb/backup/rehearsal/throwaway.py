"""The objects of a rehearsal.

Its cluster gets only the fields that are listed here, so that it has no storage to write backups to, no load
balancer, no label that a Service of the user's selects, no volume that the source can write to, and none of the
passwords or certificates that the operator keeps for the source.
"""

from collections.abc import Mapping
from typing import Any

from controller.ndb.api.backup_spec import SCHEDULE_LABEL
from controller.ndb.api.names import EPHEMERAL, UNCHECKED_PARAMETERS, Names, NodeType
from controller.ndb.api.schedule_spec import RunningRehearsal
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import NdbCluster, PodSpec
from controller.ndb.checks.tls_rules import is_too_old, my_cnf_problems
from controller.ndb.manifests import network_policy
from controller.runtime.monitoring import UNMONITORED
from informers import Manifest, Object

_OF_THE_CLUSTER = (
    *("redundancyLevel", "freeAPISlots", "tdeSecretName"),
    *("image", "imagePullPolicy", "imagePullSecretName"),
)
_OF_A_SECTION = ("nodeCount", "config")
_OF_A_POD = ("resources", "nodeSelector", "affinity", "schedulerName", "tolerations")
# The others, such as `selector` and `dataSource`, could lead to a volume that holds data.
_OF_A_CLAIM = ("accessModes", "resources", "storageClassName")
# Kinds of volume through which a pod can change nothing outside itself.
_PRIVATE_VOLUMES = {"configMap", "secret", "projected", "downwardAPI", "image", "emptyDir"}
_ANNOTATIONS = (EPHEMERAL, UNCHECKED_PARAMETERS)
# The last setting of an option wins.
_QUIET_SERVER = "[mysqld]\nevent_scheduler=OFF\n"
# A cluster's name has at most 45 characters.
_LONGEST_STEM = 29


def name_prefix(schedule: str) -> str:
    return f"{schedule[:_LONGEST_STEM]}-rehearsal-"


def cluster(source: Object, schedule: str, rehearsal: RunningRehearsal) -> Manifest:
    given, wanted = source.to_dict()["spec"], source.view(NdbCluster).spec
    spec = _only(given, _OF_THE_CLUSTER) | {
        kind.field: _section(given.get(kind.field) or {}) for kind in NodeType
    }
    my_cnf = wanted.mysql_node.my_cnf
    spec["mysqlNode"] |= {"nodeCount": 1, "myCnf": f"{my_cnf}\n{_QUIET_SERVER}" if my_cnf else _QUIET_SERVER}
    if needed := _needed_by_my_cnf(wanted.mysql_node.ndb_pod_spec):
        spec["mysqlNode"]["ndbPodSpec"] |= needed
    spec |= {"volumeRetention": "Delete", "restore": {"backupName": rehearsal.backup_name}}
    if wanted.tls.enabled is False or is_too_old(wanted.image) or any(my_cnf_problems(wanted)):
        spec["tls"] = {"enabled": False}
    metadata = {
        "name": rehearsal.cluster_name,
        "labels": {SCHEDULE_LABEL: schedule, UNMONITORED: "true"},
        "annotations": _only(source.annotations, _ANNOTATIONS),
    }
    return {"metadata": metadata, "spec": spec}


def sql_policy(throwaway: Object, settings: Settings) -> Manifest:
    """Closes the SQL port too. The user's own policies select the source's pods, and would leave this copy open."""
    names = Names(throwaway.namespace, throwaway.name)
    rules = network_policy.build(names, throwaway.view(NdbCluster).spec, settings)["spec"]
    resource = throwaway.resource
    owner = {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": throwaway.name,
        "uid": throwaway.uid,
    }
    return {
        "metadata": {"name": f"{throwaway.name}-sql-port", "ownerReferences": [owner]},
        "spec": rules | {"podSelector": {"matchLabels": names.pod_labels(NodeType.SQL)}},
    }


def _needed_by_my_cnf(pods: PodSpec) -> Manifest:
    """The server's variables and mounts. An empty folder takes the place of a volume that the source may write to."""
    mounted = {mount.get("name") for mount in pods.volume_mounts}
    volumes = [
        volume if volume.keys() & _PRIVATE_VOLUMES else {"name": volume["name"], "emptyDir": {}}
        for volume in pods.volumes
        if "name" in volume and volume["name"] in mounted
    ]
    fields = {"env": list(pods.env), "volumes": volumes, "volumeMounts": list(pods.volume_mounts)}
    return {name: value for name, value in fields.items() if value}


def _section(given: Mapping[str, Any]) -> Manifest:
    nested = {"ndbPodSpec": _OF_A_POD, "pvcSpec": _OF_A_CLAIM}
    parts = {
        name: _only(given[name], fields) for name, fields in nested.items() if given.get(name) is not None
    }
    return _only(given, _OF_A_SECTION) | parts


def _only(given: Mapping[str, Any], fields: tuple[str, ...]) -> Manifest:
    return {name: given[name] for name in fields if name in given}
