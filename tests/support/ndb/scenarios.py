"""Every kind of change to a running NdbCluster, with the daemons that it must start, in order.

The tests of restarts, of `kubestage plan` and of crashes all run over this one table.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.ndb.explain.preview import preview
from controller.ndb.manifests import config_map as config_map_module
from controller.testing.actors import is_ready
from controller.testing.server.patches import merged
from tests.support.ndb.fake_archiver import ARCHIVING, FakeArchiver
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC, FakeNdbCluster, secret
from tests.support.paths import RELEASED

MANAGEMENT = ["mgmd-1", "mgmd-0"]
DATA = ["ndbmtd-0", "ndbmtd-1"]
WIPED = ["ndbmtd-0 --initial", "ndbmtd-1 --initial"]
SQL = ["mysqld-1", "mysqld-0"]

VOLUMES = {"dataNode": {"pvcSpec": PVC_SPEC}}
ENCRYPTED = VOLUMES | {"tdeSecretName": "key-a"}
SINGLE = VOLUMES | {"redundancyLevel": 1}
RESTART = {"kubestage.io/restart-ndbmtd": "now"}
CONSENT = "kubestage.io/allow-disruption"
DOWNTIME = {CONSENT: "downtime"}
THROWAWAY = {"kubestage.io/ephemeral": "true"}
MOVE = {"dataNode": {"pvcSpec": {}}, "mysqlNode": {"pvcSpec": {}}}
OPEN = {"tls": {"enabled": False}}
RENEW = "kubestage.io/renew-certificates"
REPLACE = "kubestage.io/replace-authority"
OTHER_IMAGE = "mysql/community-cluster:9.7.1"
POD_ADDITIONS = {
    "priorityClassName": "database",
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    ],
    "env": [{"name": "TZ", "value": "Europe/Berlin"}],
    "volumes": [{"name": "scratch", "emptyDir": {}}],
    "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    "sidecars": [{"name": "exporter", "image": "exporter:1"}],
}


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def sized(storage):
    return PVC_SPEC | {"resources": {"requests": {"storage": storage}}}


def users_objects():
    return [
        secret("key-a", "first key; with 'odd' $text"),
        secret("key-b", "second key"),
        secret("key-a-again", "first key; with 'odd' $text"),
        secret("root", "it's \\ root"),
        config_map("schema", b="SELECT 2;", a="SELECT 1;"),
    ]


def running(**spec):
    """Two nodes of each type, unless `spec` says otherwise, and one table."""
    spec["mysqlNode"] = {"nodeCount": 2, **spec.get("mysqlNode", {})}
    cluster = FakeNdbCluster.running(*users_objects(), **spec)
    cluster.create_table("my-app", "items")
    return cluster


def without_claims(**spec):
    """A cluster whose data matters and that has no claims, as one of release 0.1.0 or of the Go operator."""
    cluster = running(annotations=THROWAWAY, **spec)
    cluster.change(dict.fromkeys(THROWAWAY))
    cluster.clear()
    return cluster


def released(recording):
    """The released cluster, running. The present controller has yet to see it."""
    # With the recording's seed, new objects would get the UIDs of old ones.
    cluster = FakeNdbCluster(map(json.loads, (RELEASED / recording).read_text().splitlines()), seed=1)
    cluster.operators.clear()
    cluster.settle()
    assert {is_ready(pod) for pod in cluster.list(PODS)} == {True}
    cluster.accounts["root", "%"] = cluster.accounts["root", "localhost"]
    cluster.create_table("shop", "items")
    cluster.add_operator()
    cluster.clear()
    return cluster


def asked_for(cluster):
    command, _, value = cluster.condition()["message"].rpartition("=")
    assert command.endswith(f"kubectl -n default annotate --overwrite ndb db {CONSENT}")
    return value


def planned_steps(cluster, annotations=None, **spec):
    """The steps that `kubestage plan` gives for this merge patch."""
    stored = cluster.manifest(NDB_CLUSTERS, cluster.name)
    stored.pop("status")
    proposed = merged(stored, {"metadata": {"annotations": annotations or {}}, "spec": spec})
    return preview(cluster.context(cluster.name, proposed=proposed))


def data_claims(cluster):
    return cluster.list(PERSISTENT_VOLUME_CLAIMS, "mysql.oracle.com/node-type=ndbmtd")


def deleted(cluster):
    """The pods that the operator has deleted since `clear`."""
    deletions = (write for write in cluster.writes if (write.verb, write.resource) == ("delete", PODS))
    return [write.name.removeprefix(f"{cluster.name}-") for write in deletions]


def harm(cluster):
    return cluster.site.cluster.aborts, cluster.site.cluster.lost_commits


def with_old_pods(**spec):
    """Data pods that do not mount the stop script, as those of release 0.1.0 and of the Go operator."""
    script_keys = config_map_module.script_keys

    def without_the_stop_script(node_type):
        return {name: key for name, key in script_keys(node_type).items() if name != "ndbmtd-stop.sh"}

    with mock.patch.object(config_map_module, "script_keys", without_the_stop_script):
        cluster = running(**spec)
    cluster.restart()
    cluster.settle()
    assert cluster.up_to_date
    assert deleted(cluster) == []
    return cluster


def restarts_of(steps):
    suffixes = {"restart": "", "restart-initial": " --initial"}
    return [step.name.partition("-")[2] + suffixes[step.action] for step in steps if step.action in suffixes]


@dataclass(frozen=True, kw_only=True)
class Change:
    before: dict = field(default_factory=dict)
    # A merge patch of the spec; the key `annotations` goes to the metadata.
    edit: dict = field(default_factory=dict)
    # A change to something other than the NdbCluster.
    act: Callable[[FakeNdbCluster], object] = lambda cluster: None
    restarts: list[str] = field(default_factory=list)
    new_pods: list[str] = field(default_factory=list)

    def start(self):
        return running(**self.before)

    def make(self, cluster):
        self.act(cluster)
        if self.edit:
            cluster.edit(**self.edit)


def _data(**fields):
    return {"dataNode": fields}


def _sql(**fields):
    return {"mysqlNode": fields}


_MEMORY = _data(config={"DataMemory": "200M"})

CHANGES = {
    "data node parameter": Change(edit=_MEMORY, restarts=MANAGEMENT + DATA),
    "data node parameter in two groups": Change(
        before=_data(nodeCount=4),
        edit=_MEMORY,
        restarts=[*MANAGEMENT, "ndbmtd-0", "ndbmtd-2", "ndbmtd-1", "ndbmtd-3"],
    ),
    "data node parameter with three copies": Change(
        before={"redundancyLevel": 3}, edit=_MEMORY, restarts=[*MANAGEMENT, *DATA, "ndbmtd-2"]
    ),
    "archiving the log": Change(act=FakeArchiver, edit=ARCHIVING, restarts=SQL),
    "parameter in other units": Change(
        before=_MEMORY, edit=_data(config={"DataMemory": None, "datamemory": 200 * 2**20})
    ),
    "parameter that shapes the files": Change(
        before=VOLUMES, edit=_data(config={"FragmentLogFileSize": "32M"}), restarts=MANAGEMENT + WIPED
    ),
    "unchecked parameter": Change(
        edit=_data(config={"MaxNoOfExecutionThreads": 4})
        | {"annotations": {"kubestage.io/unchecked-parameters": "MaxNoOfExecutionThreads"}},
        restarts=MANAGEMENT + DATA,
    ),
    "management parameter": Change(
        edit={"managementNode": {"config": {"ArbitrationDelay": 5}}}, restarts=MANAGEMENT
    ),
    "management parameters removed": Change(
        before={"managementNode": {"config": {"ArbitrationRank": 2}}},
        edit={"managementNode": None},
        restarts=MANAGEMENT + DATA,
    ),
    "image": Change(edit={"image": OTHER_IMAGE}, restarts=MANAGEMENT + DATA + SQL),
    "pull policy and secret": Change(edit={"imagePullPolicy": "Always", "imagePullSecretName": "pull"}),
    "free slots": Change(edit={"freeAPISlots": 5}, restarts=MANAGEMENT + DATA),
    "connection pool": Change(edit=_sql(connectionPoolSize=2), restarts=MANAGEMENT + DATA + SQL),
    "myCnf set": Change(edit=_sql(myCnf="max-connections=300"), restarts=SQL),
    "myCnf removed": Change(before=_sql(myCnf="max-connections=300"), edit=_sql(myCnf=None), restarts=SQL),
    "myCnf reworded": Change(
        before=_sql(myCnf="max-connections=300"),
        edit=_sql(myCnf="\ufeff# more\r\n[mysqld]\r\nmax_connections = 300\r\n"),
    ),
    "init scripts": Change(edit=_sql(initScripts={"schema": []})),
    "one more SQL server": Change(
        before={"managementNode": {"config": {"ArbitrationRank": 2}}}
        | _sql(myCnf="max-connections=300", initScripts={"schema": []}),
        edit=_sql(nodeCount=3),
        new_pods=["mysqld-2"],
    ),
    "one SQL server fewer": Change(edit=_sql(nodeCount=1)),
    "SQL servers beyond their slots": Change(
        edit=_sql(nodeCount=5), restarts=MANAGEMENT + DATA, new_pods=["mysqld-2", "mysqld-3", "mysqld-4"]
    ),
    "SQL servers and their slots lowered": Change(
        edit=_sql(nodeCount=1, maxNodeCount=1), restarts=MANAGEMENT + DATA
    ),
    "root host": Change(edit=_sql(rootHost="10.%")),
    "root Secret": Change(edit=_sql(rootPasswordSecretName="root")),
    "root password": Change(
        before=_sql(rootPasswordSecretName="root"), act=lambda cluster: cluster.apply(secret("root", "new"))
    ),
    "load balancers": Change(
        edit={"managementNode": {"enableLoadBalancer": True}} | _sql(enableLoadBalancer=True)
    ),
    "NDB clients": Change(edit={"ndbClients": [{"podSelector": {"matchLabels": {"app": "loader"}}}]}),
    "data node resources": Change(
        edit=_data(ndbPodSpec={"resources": {"requests": {"cpu": "500m"}}}), restarts=DATA
    ),
    "resources in other units": Change(
        before=_data(ndbPodSpec={"resources": {"requests": {"cpu": "500m"}}}),
        edit=_data(ndbPodSpec={"resources": {"requests": {"cpu": "0.5"}}}),
    ),
    "SQL server placement": Change(edit=_sql(ndbPodSpec={"nodeSelector": {"pool": "sql"}}), restarts=SQL),
    "pod labels and grace period": Change(
        before=_data(ndbPodSpec={"labels": {"old": "1"}}),
        edit=_data(ndbPodSpec={"labels": {"old": None, "new": "1"}, "terminationGracePeriodSeconds": 900}),
    ),
    "pod additions": Change(edit=_data(ndbPodSpec=POD_ADDITIONS), restarts=DATA),
    "Service settings": Change(
        before=_sql(enableLoadBalancer=True, service={"annotations": {"old": "1"}}),
        edit=_sql(service={"annotations": {"old": "2"}, "loadBalancerSourceRanges": ["192.0.2.0/24"]}),
    ),
    "volumes grown": Change(before=VOLUMES, edit=_data(pvcSpec=sized("2Gi"))),
    "volumes grown with the configuration": Change(
        edit=_data(config={"DataMemory": "2G"}), restarts=MANAGEMENT + DATA
    ),
    "moved onto claims": Change(
        before={"annotations": THROWAWAY},
        edit=MOVE | {"annotations": dict.fromkeys(THROWAWAY)},
        restarts=DATA + SQL,
    ),
    "two groups moved onto claims": Change(
        before={"annotations": THROWAWAY} | _data(nodeCount=4),
        edit=_data(pvcSpec=PVC_SPEC),
        restarts=["ndbmtd-0", "ndbmtd-2", "ndbmtd-1", "ndbmtd-3"],
    ),
    "retention": Change(before=VOLUMES, edit={"volumeRetention": "Delete"}),
    "encryption on": Change(before=VOLUMES, edit={"tdeSecretName": "key-a"}, restarts=MANAGEMENT + WIPED),
    "encryption off": Change(before=ENCRYPTED, edit={"tdeSecretName": None}, restarts=MANAGEMENT + WIPED),
    "another key Secret": Change(before=ENCRYPTED, edit={"tdeSecretName": "key-b"}, restarts=WIPED),
    "another key in the Secret": Change(
        before=ENCRYPTED, act=lambda cluster: cluster.apply(secret("key-a", "edited")), restarts=WIPED
    ),
    "the same key in another Secret": Change(before=ENCRYPTED, edit={"tdeSecretName": "key-a-again"}),
    "data nodes added": Change(
        before=VOLUMES,
        edit=_data(nodeCount=4),
        restarts=MANAGEMENT + DATA + SQL,
        new_pods=["ndbmtd-2", "ndbmtd-3"],
    ),
    "TLS on": Change(
        before=OPEN, edit={"tls": {"enabled": True}}, restarts=MANAGEMENT + DATA + SQL + MANAGEMENT + DATA
    ),
    "TLS off": Change(edit=OPEN, restarts=(MANAGEMENT + DATA + SQL) * 2),
    "TLS left as it is": Change(before=OPEN, edit={"tls": None}),
    "certificates renewed": Change(edit={"annotations": {RENEW: "now"}}, restarts=MANAGEMENT + DATA + SQL),
    "authority replaced": Change(
        edit={"annotations": {REPLACE: "now"}}, restarts=(MANAGEMENT + DATA + SQL) * 3
    ),
    "TLS required of SQL clients": Change(edit=_sql(tls={"required": True}), restarts=SQL),
    "another name in the SQL certificate": Change(edit=_sql(tls={"dnsNames": ["db.example.com"]})),
    "restart of everything": Change(
        edit={"annotations": {"kubestage.io/restart": "now"}}, restarts=MANAGEMENT + DATA + SQL
    ),
    "restart of the data nodes": Change(
        edit={"annotations": {"kubestage.io/restart-ndbmtd": "now"}}, restarts=DATA
    ),
    "restart request removed": Change(
        before={"annotations": {"kubestage.io/restart": "now"}},
        edit={"annotations": {"kubestage.io/restart": None}},
    ),
    "one copy: myCnf": Change(before=SINGLE, edit=_sql(myCnf="max-connections=300"), restarts=SQL),
    "one copy: management parameter": Change(
        before=SINGLE, edit={"managementNode": {"config": {"ArbitrationDelay": 5}}}, restarts=["mgmd-0"]
    ),
}
