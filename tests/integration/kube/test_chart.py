"""The chart, rendered by the real Helm and installed on the real API server. Its pods are simulated here."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from controller.kube.resources import (
    CUSTOM_RESOURCE_DEFINITIONS,
    DEPLOYMENTS,
    NAMESPACES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SECRETS,
)
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS
from controller.runtime.manifests.rbac import rules_of
from controller.sandbox import audit
from controller.sandbox.datadog.server import DatadogServer
from deploy.generate import CHART, generated
from kubestage.cli.registry import NAMES, operator
from tests.support.chart import account_of_release, flags_for, flags_of, grants, of_kind, pod_of, rendered
from tests.support.ndb.sandbox_cluster import VOLUME, WAIT_TIMEOUT, Running
from tests.support.sandbox.polling import eventually

EXAMPLES = Path(__file__).parents[3] / "examples"
SLO_CRD = "datadogslos.datadoghq.com"
EVERYTHING_ON = {
    "enableSecurityContext": True,
    "runAsUser": 1000680000,
    "featureGates": {"ReclaimPodToDelete": False},
    "journal": {"enabled": True},
    "goOperatorHostname": True,
    "imagePullSecretName": "pull",
}


def test_the_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `make manifests`"


@pytest.mark.parametrize("name", NAMES)
def test_a_release_has_the_rights_of_its_controllers_and_no_others(name):
    controllers = operator(name).controllers(operator(name).defaults)
    needed = {
        (rule.resource.group, f"{rule.resource.plural}/{rule.subresource}".rstrip("/"), verb)
        for controller in controllers
        for rule in rules_of(controller)
        for verb in rule.verbs
    }
    (role,) = of_kind(rendered(controllers=[name], rbac={"aggregate": False}), "ClusterRole")
    assert grants(role) == needed
    assert "*" not in json.dumps(role["rules"])
    assert any(resource == "secrets" for _, resource, _ in needed) == (name == "ndb")
    # A release with namespaced rights must work. Without nodes, a scale-in only ignores the spread.
    rules = [rule for controller in controllers for rule in rules_of(controller)]
    beyond = {(rule.resource.plural, *rule.verbs) for rule in rules if not rule.resource.namespaced}
    assert beyond == ({("nodes", "get")} if name == "collaset" else set())


@pytest.mark.parametrize(
    ("values", "watched"),
    [
        ({}, None),
        ({"watchNamespace": "a, b,a"}, "a,b"),
        ({"clusterScoped": False}, "ops"),
        ({"clusterScoped": True, "watchNamespace": "a"}, None),
    ],
)
def test_rights_reach_exactly_as_far_as_the_watch(values, watched):
    objects = rendered(**values)
    roles = [
        role
        for role in of_kind(objects, "Role", "ClusterRole")
        if role["metadata"]["name"] == "kubestage:ops"
    ]
    assert flags_of(objects)["watch_namespace"] == watched
    assert [role["metadata"].get("namespace") for role in roles] == (
        watched.split(",") if watched else [None]
    )


def test_values_arrive_as_flags_that_run_accepts():
    objects = rendered(workers=16, **EVERYTHING_ON)
    flags, pod = flags_of(objects), pod_of(objects)
    assert (flags["workers"], flags["enable_security_context"], flags["run_as_user"]) == (
        16,
        True,
        1000680000,
    )
    assert flags["feature_gates"] == ("ReclaimPodToDelete=false",)
    assert str(flags["journal"].parent) in [
        mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]
    ]
    assert (pod["hostname"], pod["subdomain"]) == ("ndb-operator-pod", "ndb-operator-svc")
    assert "ndb-operator-svc" in [service["metadata"]["name"] for service in of_kind(objects, "Service")]


def test_platform_assigned_ids_leave_every_id_open():
    objects = rendered(enableSecurityContext=True, usePlatformAssignedIDs=True)
    assert flags_of(objects)["use_platform_assigned_ids"]
    assert pod_of(objects)["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}


def test_monitoring_scrapes_the_metrics_service_and_each_alert_is_explained():
    objects = rendered(serviceMonitor={"enabled": True}, prometheusRule={"enabled": True})
    (monitor,), (service,), (rules,) = (
        of_kind(objects, kind) for kind in ("ServiceMonitor", "Service", "PrometheusRule")
    )
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    job = monitor["spec"]["endpoints"][0]["relabelings"][0]["replacement"]
    manual = (CHART.parents[1] / "docs/on-call.md").read_text(encoding="utf-8")
    for alert in (rule for group in rules["spec"]["groups"] for rule in group["rules"]):
        assert f'job="{job}"' in alert["expr"]
        assert f"`{alert['alert']}`" in manual


def test_under_the_go_operators_host_name_the_pods_have_one_service_and_are_still_scraped():
    objects = rendered(goOperatorHostname=True, serviceMonitor={"enabled": True})
    template = of_kind(objects, "Deployment")[0]["spec"]["template"]
    labels, ports = template["metadata"]["labels"], template["spec"]["containers"][0]["ports"]

    (service,) = of_kind(objects, "Service")
    assert service["metadata"]["name"] == template["spec"]["subdomain"]
    assert service["spec"]["selector"].items() <= labels.items()

    (monitor,) = of_kind(objects, "PodMonitor", "ServiceMonitor")
    (usual,) = of_kind(rendered(serviceMonitor={"enabled": True}), "ServiceMonitor")
    assert monitor["kind"] == "PodMonitor"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert monitor["spec"]["podMetricsEndpoints"] == usual["spec"]["endpoints"]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in [port["name"] for port in ports]


def test_by_default_no_other_pod_can_reach_the_metrics():
    objects = rendered()
    assert flags_of(objects)["metrics_bind_address"] == "127.0.0.1:8080"
    assert flags_of(objects)["health_probe_bind_address"] is None
    assert of_kind(objects, "Service") == []


@pytest.mark.parametrize(
    ("values", "admitted"),
    [
        ({"serviceMonitor": {"enabled": True}}, "prometheus"),
        ({"serviceMonitor": {"enabled": True}, "goOperatorHostname": True}, "prometheus"),
        ({"metricsFrom": [{"podSelector": {"matchLabels": {"app": "scraper"}}}]}, "scraper"),
    ],
)
def test_metrics_are_opened_to_the_scrapers_alone(values, admitted, kubectl):
    objects = rendered(**values)
    (policy,) = of_kind(objects, "NetworkPolicy")
    probes, metrics = policy["spec"]["ingress"]
    assert flags_of(objects)["metrics_bind_address"] is None
    assert probes == {"ports": [{"port": 8081}]}
    assert metrics["ports"] == [{"port": 8080}] and admitted in json.dumps(metrics["from"])
    assert all(peer["podSelector"] for peer in metrics["from"])
    del policy["metadata"]["namespace"]
    kubectl("create", "--dry-run=server", "-f-", input=json.dumps(policy))


def test_the_operator_has_a_priority_that_evicts_nobody():
    objects = rendered()
    (priority,) = of_kind(objects, "PriorityClass")
    assert pod_of(objects)["priorityClassName"] == priority["metadata"]["name"] == "kubestage.ops.kubestage"
    assert (priority["value"] > 0, priority["preemptionPolicy"]) == (True, "Never")


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"watchNamespace": "a"}, None),
        ({"createPriorityClass": False}, None),
        ({"priorityClassName": "x"}, "x"),
    ],
)
def test_a_tenants_release_or_one_that_says_so_makes_no_priority_class(values, name):
    objects = rendered(**values)
    assert (of_kind(objects, "PriorityClass"), pod_of(objects).get("priorityClassName")) == ([], name)


def test_the_journals_volume_is_bounded_and_its_files_keep_their_mode():
    assert pod_of(rendered(journal={"enabled": True}))["volumes"][0]["emptyDir"] == {"sizeLimit": "768Mi"}
    pod = pod_of(rendered(journal={"enabled": True, "existingClaim": "journals"}))
    assert pod["securityContext"]["fsGroupChangePolicy"] == "OnRootMismatch"


def test_the_notes_name_the_rights_and_how_to_narrow_them(helm_run):
    def notes(**values):
        return helm_run("install", "notes", CHART, "--dry-run=client", *flags_for(**values)).partition(
            "NOTES:"
        )[2]

    assert all(part in notes() for part in ("ALL namespaces", "secrets", "controllers={", "watchNamespace="))
    narrow = notes(controllers=["collaset"], watchNamespace="shop")
    assert "rights in shop:" in narrow and "collasets" in narrow and "secrets" not in narrow.lower()


def test_two_releases_get_pods_with_a_priority_each(helm_run, client, namespace):
    for name, controller in (("east", "slo"), ("west", "collaset")):
        helm_run("install", name, CHART, *flags_for(controllers=[controller], replicas=1))
    eventually(
        lambda: [pod.to_dict()["spec"]["priority"] for pod in client.list(PODS, namespace)] == [10**6] * 2
    )
    helm_run("uninstall", "east", "west")


@pytest.mark.parametrize(
    "values", [{"wokers": 2}, {"workers": 0}, {"controllers": ["mysql"]}, {"watchNamespace": ","}]
)
def test_the_schema_refuses_a_wrong_value(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        rendered(**values)


def test_the_plain_manifest_applies_and_its_removal_spares_the_crds(sandbox):
    manifest = CHART.parent / "kubestage.yaml"
    sandbox.kubectl("create", "namespace", "kubestage")
    sandbox.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", str(manifest))
    selector = "--selector=app.kubernetes.io/name=kubestage"
    removed = sandbox.kubectl(
        "apply", "--server-side", "--dry-run=server", "-oname", selector, "-f", str(manifest)
    )
    assert "deployment.apps/kubestage" in removed
    assert "customresourcedefinition" not in removed
    assert "namespace/" not in removed


def test_an_upgrade_brings_new_crds_and_an_uninstall_keeps_them(helm_run, client, namespace, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    flags = flags_for(controllers=["slo"], watchNamespace=namespace, crds={"install": True}, replicas=0)
    helm_run("install", "kubestage", chart, "--take-ownership", "--force-conflicts", *flags)
    newer = yaml.safe_load((chart / "generated/crds-slo.yaml").read_text())
    newer["metadata"]["annotations"]["test.kubestage.io/newer"] = "yes"
    (chart / "generated/crds-slo.yaml").write_text(yaml.safe_dump(newer))
    helm_run("upgrade", "kubestage", chart, *flags)
    helm_run("uninstall", "kubestage")
    crd = client.get(CUSTOM_RESOURCE_DEFINITIONS, "", SLO_CRD)
    assert (crd.annotations["test.kubestage.io/newer"], crd.deleting) == ("yes", False)
    assert client.get(DEPLOYMENTS, namespace, "kubestage") is None


def test_the_pods_pass_the_restricted_level(helm_run, client, namespace):
    client.patch(
        NAMESPACES,
        "",
        namespace,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    helm_run("install", "second", CHART, *flags_for(clusterScoped=False, **EVERYTHING_ON))
    eventually(lambda: len(client.list(PODS, namespace)) == 2)


@pytest.fixture
def release(helm_run, sandbox, namespace, tmp_path):
    """The user of a release that has rights in this namespace only, and a kubeconfig for it."""
    helm_run("install", "kubestage", CHART, *flags_for(clusterScoped=False, replicas=0))
    return account_of_release(sandbox, namespace, tmp_path / "config")


def test_the_controllers_work_with_a_releases_namespaced_rights(
    release, operator_process, sandbox, apply, kubectl
):
    user, kubeconfig = release
    with DatadogServer() as datadog:
        # Without --controllers, it must tell that the CRDs are ours although it may not read them.
        process = operator_process(kubeconfig=kubeconfig, env=datadog.environment)
        apply(EXAMPLES / "collaset/web.yaml")
        apply(EXAMPLES / "datadogslo/metric.yaml")
        eventually(lambda: kubectl("get", "collaset/web", "-ojsonpath={.status.availableReplicas}") == "3")
        eventually(lambda: datadog.slos() and "The ndb controller begins" in process.log())
        kubectl("delete", "collasets,datadogslos", "--all", "--timeout=120s")
        assert process.terminate() == 0
    refused = [
        request for request in audit.requests(sandbox.control_plane.audit_log, user) if request.code == 403
    ]
    # This process is outside a pod, so it asks once whether it may see other operators' leases.
    assert [request.verb for request in refused if request.resource == "leases"] == ["list"]
    assert {request.resource for request in refused} == {"customresourcedefinitions", "leases"}


def test_a_releases_rights_let_a_cluster_delete_its_volumes_and_secrets(
    release, operator_process, sandbox, client, namespace
):
    user, kubeconfig = release
    operator_process("--controllers=ndb", kubeconfig=kubeconfig)
    cluster = Running(sandbox, namespace).create(dataNode={"nodeCount": 2, "pvcSpec": VOLUME})

    def stored():
        secrets = client.list(SECRETS, namespace, {CLUSTER_LABEL: cluster.name})
        return [*client.list(PERSISTENT_VOLUME_CLAIMS, namespace), *secrets]

    eventually(lambda: client.list(PERSISTENT_VOLUME_CLAIMS, namespace), WAIT_TIMEOUT)
    assert not any(obj.owners for obj in stored())
    cluster.patch(volumeRetention="Delete")
    eventually(lambda: cluster.get()["metadata"].get("finalizers"))
    cluster.settle()
    client.delete(NDB_CLUSTERS, namespace, cluster.name)
    eventually(lambda: not stored(), WAIT_TIMEOUT)
    dry_runs = [
        request
        for request in audit.requests(sandbox.control_plane.audit_log, user)
        if request.resource == "pods" and request.verb == "create"
    ]
    assert {request.code for request in dry_runs} == {201}
