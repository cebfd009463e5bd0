"""A set with two containers, data and a placement of its own, and ways to look at its pods."""

from controller.collaset.api import names
from controller.kube.resources import PODS
from tests.support.collaset import manifests as m

ZONE = {"key": "zone", "operator": "In", "values": ["a"]}
LINUX = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TOKEN = {"name": "TOKEN", "value": "x"}


def app_set(replicas=2, tag="v1", volumes=(), name="web"):
    mounts = [
        {"name": "data", "mountPath": "/var/data"},
        {"name": "files", "mountPath": "/files"},
        {"name": "config", "mountPath": "/etc/app"},
    ]
    spec = {
        "initContainers": [{"name": "setup", "image": "setup:v1"}],
        "containers": [
            {"name": "app", "image": f"app:{tag}", "volumeMounts": mounts},
            {"name": "cache", "image": "cache:v1"},
        ],
        "volumes": [
            {"name": "files", "persistentVolumeClaim": {"claimName": "files"}},
            {"name": "config", "configMap": {"name": "config"}},
            *volumes,
        ],
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [ZONE]}]}}},
    }
    return m.colla_set(replicas, m.DATA, {"template": {"spec": spec}}, name=name)


def agent(template, name="agent", **spec):
    return m.decoration(name, template=template, **spec)


def scratch(name="scratch"):
    return {"name": name, "emptyDir": {}}


def mounting(path, volume="scratch"):
    patch = {"name": "app", "volumeMounts": [{"name": volume, "mountPath": path}]}
    return {"primaryContainers": [patch], "volumes": [scratch()]}


def spec_of(cluster, instance=0):
    return cluster.manifest(PODS, cluster.pod(instance).name)["spec"]


def containers_of(cluster, instance=0):
    return {container["name"]: container for container in spec_of(cluster, instance)["containers"]}


def told(cluster, name="web"):
    """Why a set or a decoration is not in sync, or "" if it is."""
    resource = names.COLLA_SETS if cluster.get(names.COLLA_SETS, name) else names.POD_DECORATIONS
    synced = cluster.condition("Synced", name, resource)
    return "" if synced["status"] == "True" else synced["message"]


def pod_writes(cluster):
    return [request for request in cluster.writes if request.resource == PODS]


def planned(cluster):
    return cluster.controllers[0].plan(cluster.context("web"))
