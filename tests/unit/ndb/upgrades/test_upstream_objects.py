"""Our objects against those that the Go operator made from the same resource. Every difference is listed here."""

import re

import pytest

from controller.ndb import Settings
from controller.ndb.config import optionfile
from controller.ndb.manifests import config_ini
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.scenarios import THROWAWAY
from tests.support.ndb.upstream_objects import upstream_objects

GO_IMAGE = "container-registry.oracle.com/mysql/community-ndb-operator:9.7.0-1.12.0"

ADDED_OBJECTS = {
    ("NetworkPolicy", "ndb-ports"),
    ("PodDisruptionBudget", "pdb-mgmd"),
    ("PodDisruptionBudget", "pdb-mysqld"),
    ("Service", "mgmd-ready"),
    ("Service", "mysqld-ready"),
    ("Secret", "ndb-applied-passwords"),
    *(("Secret", name) for name in ("ndb-certificates", "ndb-certificates-copy", "ndb-api-certificate")),
    *(("Secret", name) for name in ("mysqld-certificate", "mysqld-authority")),
}

POD = r"StatefulSet/\w+/spec/template/spec"
DELIBERATE = {
    "the operator restarts every pod itself": r"StatefulSet/(mgmd|mysqld)/spec/updateStrategy/",
    "our own bookkeeping": r".*/annotations/kubestage\.io/",
    "bookkeeping of the Go operator that the plan replaces": r".*/(root-user-generation|last-applied-my-cnf-.*)$",
    "the plan, and a key for each version of a mounted file": (
        r"ConfigMap/config/data/(plan\.json|v1\.|config\.ini\.\d|my\.cnf\.|[-a-z]+\.sh)"
    ),
    "pods mount those keys": POD
    + r"/volumes/(helper-scripts-vol|(mgmd-config-volume|mysqld-cnf-vol)/.*/key)",
    "data pods are told how to start, and mount their key": POD
    + r".*/(start-order-vol|filesystem-keys-vol)/",
    "pods mount their certificates": POD + r".*/((ndb|sql)-tls-vol|env/(NDB_TLS_ARGUMENTS|HOME))/",
    "the initializer needs no shell": POD + r"/initContainers/ndb-pod-init-container/command/",
    "pods have names under kube-dns too": r"Service/(mgmd|mysqld)/spec/clusterIP$",
    "a headless Service cannot be the load balancer": r"Service/(mgmd|mysqld)/spec/type$",
    "one SQL server can be kept out of the ready Service": r".*/labels/kubestage\.io/serving$",
    "data nodes request the memory that they really use": POD + r"/containers/ndbmtd-.*/requests/memory",
    "nodes stop in order": POD + r"/(terminationGracePeriodSeconds|containers/.*/lifecycle/preStop/)",
    "probes allow for a slow or busy node": POD + r".*Probe/(timeoutSeconds|periodSeconds|failureThreshold)",
    "pods get no token for the API server": POD + r"/automountServiceAccountToken",
    "a failed start tells its cause": POD + r".*/terminationMessagePolicy",
    "the operator's account works without reverse DNS": POD + r".*/env/NDB_OPERATOR_HOST/value",
    "a cluster's own pods are spread over hosts and zones": POD
    + r"/affinity/podAntiAffinity/preferred\w+/[34]/",
    "Secrets that open retained volumes outlive the cluster": r"Secret/[-a-z]+/metadata/ownerReferences/",
    "pods are confined by default": POD + r".*/securityContext/",
    "the only copy of the data is never evicted": r"PodDisruptionBudget/pdb-ndbmtd/spec/minAvailable",
}
ONLY_IN = {
    "a headless Service cannot be the load balancer": "full",
    "Secrets that open retained volumes outlive the cluster": "full",
    "the only copy of the data is never evicted": "single-secure",
}

# What the real API server added to the recordings, and the fake one does not.
DEFAULTS = {
    "protocol": "TCP",
    "apiVersion": "v1",
    "terminationMessagePath": "/dev/termination-log",
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
    "defaultMode": 0o644,
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "revisionHistoryLimit": 10,
    "whenDeleted": "Retain",
    "whenScaled": "Retain",
    "sessionAffinity": "None",
    "ipFamilyPolicy": "SingleStack",
    "internalTrafficPolicy": "Cluster",
    "externalTrafficPolicy": "Cluster",
    "allocateLoadBalancerNodePorts": True,
    "volumeMode": "Filesystem",
    "kind": "PersistentVolumeClaim",
}
NOT_COMPARED = {"uid", "resourceVersion", "generation", "creationTimestamp", "namespace", "status"}
NOT_COMPARED |= {"clusterIPs", "ipFamilies", "serviceAccount", "password"}
KEYED_BY_NAME = {"containers", "initContainers", "env", "volumes", "volumeMounts"}


def leaves(value, path):
    name = path.rpartition("/")[2]
    if name in NOT_COMPARED or value is None or (name in DEFAULTS and DEFAULTS[name] == value):
        return
    if isinstance(value, dict):
        if name == "emptyDir":
            yield path, True
        for key, inner in value.items():
            yield from leaves(inner, f"{path}/{key}")
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from leaves(inner, f"{path}/{inner['name'] if name in KEYED_BY_NAME else index}")
    elif name == "config.ini":
        yield path, config_without_tls(value)
    elif name == "my.cnf":
        yield path, optionfile.parse(value).normalized
    elif "/command/" in path:
        yield path, daemon_command(value)
    else:
        yield path, value


def config_without_tls(text):
    sections = config_ini.parse(text.replace("RequireCertificate=true\nRequireTls=true\n", ""))
    return [section for section in sections if section != ("ndb_mgmd default", {})]


def daemon_command(word):
    """Our shell does not trace, data nodes start through a script, and their password is not on the line.

    Tables are made in NDB by default, and the nodes use TLS.
    """
    word = word.replace(" --default-storage-engine=ndbcluster", "")
    word = re.sub(r" --(ndb-tls-search-path|ndb-mgm-tls|ssl-cert|ssl-key|ssl-ca)=\S+", "", word)
    word = re.sub(r"^exec (/bin/bash /var/lib/ndb/scripts/ndbmtd-start\.sh )?", "", word)
    return "-ec" if word == "-ecx" else word.removesuffix(" --filesystem-password=example-tde-password")


@pytest.mark.parametrize("scenario", ["minimal", "full", "single-secure"])
def test_our_objects_differ_from_the_go_operators_only_on_purpose(scenario):
    recorded_manifest, users, theirs = upstream_objects(scenario, "default")
    name, their_status = recorded_manifest["metadata"]["name"], recorded_manifest.pop("status")
    settings = Settings(operator_image=GO_IMAGE, enable_security_context=scenario == "single-secure")
    cluster = FakeNdbCluster(users, name=name, settings=settings)
    # Nodes with no pvcSpec then have no claims, as under the Go operator.
    recorded_manifest["metadata"]["annotations"] = THROWAWAY
    cluster.apply(recorded_manifest)
    cluster.settle()

    def by_name(manifests):
        return {
            (manifest["kind"], manifest["metadata"]["name"].removeprefix(f"{name}-")): manifest
            for manifest in manifests
        }

    children = [obj for obj in cluster.api.objects() if "mysql.oracle.com/resource-type" in obj.labels]
    ours = by_name(obj.to_dict() for obj in children if obj.resource.kind != "PersistentVolumeClaim")
    keys = {("Secret", "ndb-filesystem-keys")} if scenario == "full" else set()
    assert ours.keys() == by_name(theirs).keys() | ADDED_OBJECTS | keys

    differing = {}
    for key, manifest in by_name(theirs).items():
        one, other = dict(leaves(manifest, "/".join(key))), dict(leaves(ours[key], "/".join(key)))
        paths = one.keys() | other.keys()
        differing |= {
            path: (one.get(path), other.get(path)) for path in paths if one.get(path) != other.get(path)
        }
    reasons = {why: pattern for why, pattern in DELIBERATE.items() if ONLY_IN.get(why, scenario) == scenario}
    if settings.enable_security_context:
        del reasons["pods are confined by default"]
    unexplained = {
        path: values
        for path, values in differing.items()
        if not any(re.match(pattern, path) for pattern in reasons.values())
    }
    assert unexplained == {}
    assert [
        why for why, pattern in reasons.items() if not any(re.match(pattern, path) for path in differing)
    ] == []

    condition = their_status.pop("conditions")[0]
    assert their_status.items() <= cluster.status.items()
    assert condition.items() <= cluster.condition().items()


def test_a_grown_cluster_has_the_go_operators_config_but_for_the_marker_of_new_nodes():
    recorded_manifest, _, theirs = upstream_objects("add-data-nodes", "default")
    cluster = FakeNdbCluster.running(
        options={"name": "grow"},
        **recorded_manifest["spec"] | {"dataNode": {"config": {"DataMemory": "200M"}}},
    )

    cluster.change(dataNode={"nodeCount": 4})

    their_map = next(manifest for manifest in theirs if manifest["kind"] == "ConfigMap")
    our_map = cluster.manifest(cluster.resource_of(their_map), "grow-config")
    expected = their_map["data"]["config.ini"].replace("NodeGroup=65536", "")
    assert config_without_tls(our_map["data"]["config.ini"]) == config_ini.parse(expected)
