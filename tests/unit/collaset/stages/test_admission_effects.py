"""What a real API server and its webhooks do to pods: defaults, fixed annotations and rewritten images."""

import pytest

from controller.kube.resources import PODS
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running

PROBE = {"httpGet": {"port": 80}}
PORT = {"containerPort": 80}
FIELD = {"fieldPath": "metadata.name"}


def plain(tag="v1"):
    env = [{"name": "POD", "valueFrom": {"fieldRef": FIELD}}]
    volumes = [{"name": "conf", "configMap": {"name": "conf"}}]
    container = m.image(tag, ports=[PORT], readinessProbe=PROBE, env=env)
    return m.merged(container, {"template": {"spec": {"volumes": volumes}}})


def defaulted(**changed):
    """A template with the defaults filled in, as Kuperator stored it before 0.6.0."""
    timing = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
    container = {
        "ports": [{**PORT, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"port": 80, "path": "/", "scheme": "HTTP"}, **timing},
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {**FIELD, "apiVersion": "v1"}}}],
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    spec = {
        "volumes": [{"name": "conf", "configMap": {"name": "conf", "defaultMode": 420}}],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
    }
    return m.merged(m.image("v1", **container | changed), {"template": {"spec": spec}})


@pytest.mark.parametrize(("tag", "restarts"), [("v1", 0), ("v2", 1)])
@pytest.mark.parametrize("swapped", [False, True], ids=["dropped", "added"])
def test_defaults_that_are_spelt_out_or_left_out_recreate_no_pod(tag, restarts, swapped):
    first, second = defaulted(), plain(tag)
    if swapped:
        first, second = plain(), defaulted(image=f"app:{tag}")
    cluster = running(m.colla_set(1, first))
    uids = cluster.uids()
    cluster.apply(m.colla_set(1, second))
    cluster.settle()
    assert (cluster.uids(), cluster.tags(), cluster.pod(0).restarts) == (uids, [tag], restarts)
    assert cluster.status()["updatedAvailableReplicas"] == 1


@pytest.mark.parametrize("changed", [{"imagePullPolicy": "Always"}, {"image": "app:latest"}])
def test_a_value_that_the_pod_does_not_have_by_default_is_a_change(changed):
    tag = changed.get("image", "app:v1").partition(":")[2]
    cluster = running(m.colla_set(1, plain(tag)))
    cluster.change(defaulted(**changed))
    assert cluster.created(PODS) == 1


def test_an_apparmor_annotation_is_never_patched_into_a_running_pod():
    cluster = running(m.colla_set(1))
    key = "container.apparmor.security.beta.kubernetes.io/app"
    cluster.change(m.template_metadata(annotations={key: "runtime/default"}))
    assert (cluster.created(PODS), cluster.pod(0).annotations[key]) == (1, "runtime/default")


def test_an_update_in_place_waits_for_the_restart_although_a_webhook_rewrites_the_image():
    def mirror(request, new):
        for container in new["spec"]["containers"] if request.resource == PODS else ():
            container["image"] = "mirror/" + container["image"].removeprefix("mirror/")

    cluster = CollaSetCluster(m.colla_set(1))
    cluster.api.admission.append(mirror)
    cluster.settle()
    cluster.edit(m.image("v2"))
    cluster.settle(until=lambda: cluster.pod(0).gate is False and not cluster.pod(0).ready)
    kubelet = cluster.actors.pop(0)
    cluster.settle()
    assert (cluster.tags(), cluster.pod(0).gate) == (["v2"], False)
    cluster.actors.append(kubelet)
    cluster.settle()
    cluster.assert_whole()
