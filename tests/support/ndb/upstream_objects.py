"""Clusters as Oracle's Go operator left them, ready to be created in a fake or a real API server."""

import base64

import yaml

from tests.support.reference import reference

OPERATOR_NAME = "ndb-operator-pod.ndb-operator-svc.ndb-operator.svc.cluster.local"
GENERATED_PASSWORD = "made-by-the-go-operator"


def upstream_objects(scenario, namespace):
    """The NdbCluster with its status, the user's Secrets and ConfigMaps, and the children.

    The children's owner references still lack the NdbCluster's UID.
    """

    def load(name):
        text = reference(f"ndb/objects/{scenario}/{name}").read_text()
        text = text.replace("namespace: demo", f"namespace: {namespace}").replace(
            ".demo.svc", f".{namespace}.svc"
        )
        return list(yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))

    cluster, *children = load("objects.yaml")
    users = [manifest for manifest in load("input.yaml") if manifest["kind"] != "NdbCluster"]
    for manifest in [*users, *children]:
        _make_creatable(manifest)
    return cluster, users, children


def _make_creatable(manifest):
    manifest.pop("status", None)
    manifest["metadata"].pop("generation", None)
    if manifest["kind"] == "Secret":
        values = manifest.pop("stringData", {"password": GENERATED_PASSWORD})
        manifest["data"] = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    elif manifest["kind"] == "Service" and manifest["spec"]["clusterIP"] != "None":
        # They were another API server's to choose.
        del manifest["spec"]["clusterIP"], manifest["spec"]["clusterIPs"]
        for port in manifest["spec"]["ports"]:
            port.pop("nodePort", None)
