"""The values that charts commonly have, the roles for users, and the operator's disruption budget."""

import json
import re

import pytest
import yaml

from controller.collaset.api.names import COLLA_SETS, RESOURCE_CONTEXTS
from controller.kube.client import Request
from controller.kube.cluster import connect
from controller.kube.resources import POD_DISRUPTION_BUDGETS, PODS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.sandbox.users import username
from deploy.generate import CHART, render
from informers import Forbidden, TooManyRequests
from kubestage.cli.registry import all_crds
from tests.support.chart import flags_for, grants, of_kind, pod_of, rendered
from tests.support.collaset import manifests as m
from tests.support.sandbox.polling import eventually

SELECTOR = {"app.kubernetes.io/name": "kubestage", "app.kubernetes.io/instance": "kubestage"}
DIGEST = "sha256:" + "0a" * 32
EGRESS = [{"ports": [{"port": 443}]}]
COMMON = {
    "image": {"repository": "registry.test/kubestage", "tag": "1.2", "pullPolicy": "Always"},
    "imagePullSecrets": [{"name": "first"}, {"name": "second"}],
    "fullnameOverride": "operator",
    "commonLabels": {"team": "platform", "app.kubernetes.io/name": "other"},
    "podLabels": {"team": "pods"},
    "serviceAccount": {"name": "runner", "annotations": {"example.com/role": "a"}},
    "podSecurityContext": {"runAsUser": 1000680000, "fsGroup": 0},
    "securityContext": {"readOnlyRootFilesystem": False},
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
    ],
    "extraVolumes": [{"name": "authority", "configMap": {"name": "kube-root-ca.crt"}}],
    "extraVolumeMounts": [{"name": "authority", "mountPath": "/etc/authority"}],
    "metricsFrom": [{"podSelector": {}}],
    "networkPolicy": {"egress": EGRESS},
}
READ = ("get", "list", "watch")
WRITE = ("create", "update", "patch", "delete", "deletecollection")


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def test_the_default_names_and_selector_are_those_of_the_first_release():
    objects = rendered()
    assert {(obj["kind"], obj["metadata"]["name"]) for obj in objects} >= {
        ("Deployment", "kubestage"),
        ("ServiceAccount", "kubestage"),
        ("ClusterRole", "kubestage:ops"),
        ("ClusterRoleBinding", "kubestage:ops"),
        ("Role", "kubestage-lease"),
        ("RoleBinding", "kubestage-lease"),
    }
    assert of_kind(objects, "Deployment")[0]["spec"]["selector"] == {"matchLabels": SELECTOR}


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        ("registry.test:5000/kubestage:1", "registry.test:5000/kubestage:1"),
        ({"repository": "registry.test/kubestage"}, "registry.test/kubestage:0.1.0"),
        ({"tag": 20261231}, "localhost/kubestage:20261231"),
        ({"digest": DIGEST}, f"localhost/kubestage@{DIGEST}"),
        ({"tag": "v1", "digest": DIGEST}, f"localhost/kubestage:v1@{DIGEST}"),
    ],
)
def test_the_image_is_one_string_or_its_parts(image, reference):
    (container,) = pod_of(rendered(image=image))["containers"]
    assert container["image"] == variables(container)["NDB_OPERATOR_IMAGE"] == reference
    assert container["imagePullPolicy"] == "IfNotPresent"


def test_the_common_values_reach_running_pods(helm_run, client, namespace, kubectl):
    helm_run("install", "kubestage", CHART, *flags_for(clusterScoped=False, **COMMON))
    kubectl("rollout", "status", "deployment/operator", "--timeout=90s")
    first, second = (pod.to_dict() for pod in client.list(PODS, namespace, SELECTOR | {"team": "pods"}))
    pod, (container,) = first["spec"], first["spec"]["containers"]

    assert (container["image"], container["imagePullPolicy"]) == ("registry.test/kubestage:1.2", "Always")
    assert pod["imagePullSecrets"] == COMMON["imagePullSecrets"]
    assert variables(container)["NDB_OPERATOR_IMAGE_PULL_SECRET_NAME"] == "first,second"
    assert pod["securityContext"].items() >= {"runAsNonRoot": True, **COMMON["podSecurityContext"]}.items()
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": False,
    }
    assert COMMON["extraVolumeMounts"][0] in container["volumeMounts"]
    assert pod["topologySpreadConstraints"][0]["labelSelector"] == {"matchLabels": SELECTOR}
    assert pod["nodeName"] != second["spec"]["nodeName"]

    assert pod["serviceAccountName"] == "runner"
    account = json.loads(kubectl("get", "serviceaccount/runner", "-ojson"))
    assert account["metadata"]["annotations"]["example.com/role"] == "a"
    assert "--leader-election-id=operator" in container["args"]
    user = f"--as=system:serviceaccount:{namespace}:runner"
    for question in (("update", "leases/operator"), ("create", "pods")):
        assert kubectl("auth", "can-i", *question, user).strip() == "yes"


def test_common_labels_are_on_every_object_and_change_no_selector():
    objects = rendered(serviceMonitor={"enabled": True}, prometheusRule={"enabled": True}, **COMMON)
    for obj in objects:
        assert obj["metadata"]["labels"].items() >= (SELECTOR | {"team": "platform"}).items(), obj["kind"]
    assert of_kind(objects, "Deployment")[0]["spec"]["selector"] == {"matchLabels": SELECTOR}


def test_a_monitors_own_label_replaces_a_common_one_and_is_not_written_twice():
    own = {"enabled": True, "labels": {"release": "own"}}
    text = render(*flags_for(commonLabels={"release": "common"}, serviceMonitor=own, prometheusRule=own))
    monitors = [part for part in text.split("\n---") if "monitoring.coreos.com" in part]
    assert [re.findall(r"release: (\w+)", part) for part in monitors] == [["own"], ["own"]]


def test_extra_volumes_need_no_volume_of_the_charts_own():
    volumes = {name: COMMON[name] for name in ("extraVolumes", "extraVolumeMounts")}
    pod = pod_of(rendered(controllers=["collaset"], **volumes))
    assert [pod["volumes"], pod["containers"][0]["volumeMounts"]] == list(volumes.values())


def test_a_release_can_leave_its_account_and_rights_to_others():
    objects = rendered(rbac={"create": False}, serviceAccount={"create": False, "name": "given"})
    assert {obj["kind"] for obj in objects} == {"Deployment", "PodDisruptionBudget"}
    assert pod_of(objects)["serviceAccountName"] == "given"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"serviceAccount": {"create": False}}, "serviceAccount.name is required"),
        ({"image": {"repo": "a"}}, "repo"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": ""}, "image"),
        ({"fullnameOverride": "My_Operator"}, "fullnameOverride"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, complaint):
    with pytest.raises(ValueError, match=complaint):
        rendered(**values)


def test_the_network_policy_can_be_asked_for_left_out_or_limit_egress():
    def policies(**values):
        return [policy["spec"] for policy in of_kind(rendered(**values), "NetworkPolicy")]

    (closed,) = policies(networkPolicy={"enabled": True})
    assert (closed["policyTypes"], closed["ingress"]) == (["Ingress"], [{"ports": [{"port": 8081}]}])
    (limited,) = policies(networkPolicy={"egress": EGRESS})
    assert (limited["policyTypes"], limited["egress"]) == (["Ingress", "Egress"], EGRESS)
    assert policies() == policies(networkPolicy={"enabled": False}, metricsFrom=COMMON["metricsFrom"]) == []


def test_the_built_in_roles_gain_our_kinds_but_no_status_pool_or_datadog_key(
    helm_run, request, sandbox, namespace, kubectl
):
    def gained(role):
        found = grants(json.loads(kubectl("get", "clusterrole", role, "-ojson")))
        return {(resource, verb) for group, resource, verb in found if group in groups}

    specs = [crd["spec"] for crd in all_crds()]
    groups = {spec["group"] for spec in specs}
    resources = {
        f"{spec['names']['plural']}/{subresource}".rstrip("/")
        for spec in specs
        for subresource in ("", *spec["versions"][0].get("subresources", ()))
    }
    writable = {name for name in resources if not name.endswith("/status")}
    writable -= {"resourcecontexts", "datadogslos"}
    reads = {(resource, verb) for resource in resources for verb in READ}
    writes = {(resource, verb) for resource in writable for verb in WRITE}

    helm_run("install", "roles", CHART, *flags_for(replicas=0))
    request.addfinalizer(lambda: helm_run("uninstall", "roles"))
    eventually(lambda: gained("view") == reads and gained("edit") == gained("admin") == reads | writes)

    user = username("editor", admin=False)
    kubectl("create", "rolebinding", "editor", "--clusterrole=edit", f"--user={user}")
    eventually(lambda: kubectl("auth", "can-i", "create", "cls", f"--as={user}", check=False) == "yes\n")
    with connect(sandbox.kubeconfig_for("editor", admin=False)) as cluster:
        editor = cluster.client
        metadata = {"namespace": namespace, "name": "web"}
        editor.create(NDB_CLUSTERS, {"metadata": metadata, "spec": {"dataNode": {"nodeCount": 2}}})
        forged = {"status": {"replicas": 7}}
        made = editor.create(COLLA_SETS, m.colla_set(1) | {"metadata": metadata} | forged)
        assert made.to_dict().get("status", {}).get("replicas") != 7
        editor.patch(COLLA_SETS, namespace, "web", {"spec": {"replicas": 2}}, subresource="scale")
        with pytest.raises(Forbidden):
            editor.patch(COLLA_SETS, namespace, "web", forged, subresource="status")
        with pytest.raises(Forbidden):
            editor.create(RESOURCE_CONTEXTS, {"metadata": metadata, "spec": {}})


def test_the_roles_for_users_follow_the_controllers_and_need_a_cluster_wide_release():
    def roles(**values):
        found = of_kind(rendered(controllers=["slo"], **values), "ClusterRole")
        return {role["metadata"]["name"].removeprefix("kubestage:ops"): grants(role) for role in found}

    assert roles().keys() == {"", ":view"}
    assert {group for group, _, _ in roles()[":view"]} == {"datadoghq.com"}
    editing = roles(rbac={"editDatadogSLOs": True})[":edit"]
    assert editing == {("datadoghq.com", "datadogslos", verb) for verb in WRITE}
    assert roles(watchNamespace="shop") == {}
    assert roles(watchNamespace="shop", rbac={"aggregate": True}).keys() == {":view"}


def test_evictions_spare_only_the_last_ready_replica_of_several(helm_run, sandbox, client, namespace):
    def evictable(ready):
        """The pods that may be evicted, once the budget has counted so many ready ones."""

        def status():
            return client.get(POD_DISRUPTION_BUDGETS, namespace, "kubestage").to_dict()["status"]

        eventually(lambda: (status()["expectedPods"], status()["currentHealthy"]) == (2, ready))
        return [pod.name for pod in client.list(PODS, namespace) if may_evict(pod.name)]

    def may_evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            client.api.send(
                Request("create", PODS, namespace, name, "eviction", eviction, query={"dryRun": "All"})
            )
        except TooManyRequests:
            return False
        return True

    helm_run("install", "kubestage", CHART, *flags_for(clusterScoped=False))
    first, second = evictable(ready=2)
    sandbox.kubelet.set_ready(namespace, first, False)
    assert evictable(ready=1) == [first]
    sandbox.kubelet.set_ready(namespace, second, False)
    assert evictable(ready=0) == [first, second]
    for values in ({"replicas": 1}, {"podDisruptionBudget": {"enabled": False}}):
        assert of_kind(rendered(**values), "PodDisruptionBudget") == []


@pytest.mark.parametrize(
    ("values", "flags", "rights"),
    [
        ([], [], set()),
        (["--set=shards=64"], ["--shards=64"], {"leases", "namespaces"}),
        (["--set=shards=8", "--set=watchNamespace=a"], ["--shards=8"], {"leases"}),
    ],
)
def test_only_shards_need_their_flag_and_their_rights(values, flags, rights):
    objects = [each for each in yaml.safe_load_all(render(*values)) if each]
    assert [flag for flag in pod_of(objects)["containers"][0]["args"] if "shards" in flag] == flags
    rules = [rule for each in objects for rule in each.get("rules") or ()]
    extra = {("leases", "patch"), ("namespaces", "watch")}
    granted = {(kind, verb) for rule in rules for kind in rule["resources"] for verb in rule["verbs"]}
    assert {kind for kind, _ in granted & extra} == rights
