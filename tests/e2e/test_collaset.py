"""CollaSet on a real kubelet, under a release with cluster-wide rights. The cases share one set, in order."""

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.history import PodHistory
from tests.e2e.images.build import WEB_V1, WEB_V2, WEB_V2_RETAGGED
from tests.e2e.node.components import PAUSE_IMAGE
from tests.e2e.releases import APPS_RELEASE

pytestmark = pytest.mark.usefixtures("operator_log")

REPLICAS = 3
CALL_FOR_EVER = (
    "trap 'exit 0' TERM; until wget -q -O - http://web; do sleep 1; done 2>/dev/null; "
    "while true; do wget -q -O - http://web 2>&1 || echo failed; sleep 0.1; done"
)


def template(image):
    probe = {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10}
    container = {"name": "web", "image": image, "imagePullPolicy": "Never", "readinessProbe": probe}
    return {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}


def settled_pods(namespace):
    def settled():
        resource = namespace.get("collasets", "web")
        status = resource.get("status", {})
        assert status.get("observedGeneration") == resource["metadata"]["generation"], status
        assert status.get("updatedAvailableReplicas") == status.get("replicas") == REPLICAS, status
        # A revision becomes the one to return to only when its last pod has served for minReadySeconds.
        assert "rollout" not in status, status
        return {pod["metadata"]["name"]: pod for pod in namespace.list("pods", "app=web")}

    return eventually(settled, "every pod is updated and available")


def update(namespace, image):
    """The pods before and after."""
    before = settled_pods(namespace)
    namespace.patch("collasets", "web", {"spec": {"template": template(image)}})
    return before, settled_pods(namespace)


def identities(pods):
    return {name: (pod["metadata"]["uid"], pod["status"]["podIP"]) for name, pod in pods.items()}


def containers(pods, field):
    return {name: pod["status"]["containerStatuses"][0][field] for name, pod in pods.items()}


def restarts_between(before, after):
    earlier = containers(before, "restartCount")
    return [count - earlier[name] for name, count in containers(after, "restartCount").items()]


def images(namespace):
    return [pod["spec"]["containers"][0]["image"] for pod in namespace.list("pods", "app=web")]


def answers(namespace):
    # The last line may be incomplete.
    return namespace.log("client").split("\n")[:-1]


def later_answers(namespace):
    calls = len(answers(namespace))
    eventually(lambda: len(answers(namespace)) > calls + 10, "the client has called again")
    return answers(namespace)


@pytest.fixture(scope="module")
def operator_log(cluster):
    APPS_RELEASE.ready_pods(cluster)
    return lambda: APPS_RELEASE.log(cluster)


@pytest.fixture(scope="module")
def namespace(cluster):
    with cluster.own_namespace("apps-") as namespace:
        spec = {
            "replicas": REPLICAS,
            "selector": {"matchLabels": {"app": "web"}},
            "template": template(WEB_V1),
        }
        kind = {"apiVersion": "apps.kusionstack.io/v1alpha1", "kind": "CollaSet"}
        namespace.create("collasets", {**kind, "metadata": {"name": "web"}, "spec": spec})
        service = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
        namespace.create("services", {"metadata": {"name": "web"}, "spec": service})
        # It calls the Service through all cases, and never retries.
        client = {"name": "client", "image": WEB_V1, "command": ["sh", "-c", CALL_FOR_EVER]}
        namespace.create("pods", {"metadata": {"name": "client"}, "spec": {"containers": [client]}})
        eventually(lambda: answers(namespace), "the client has an answer")
        yield namespace


def test_an_update_in_place_keeps_the_pods_uids_and_addresses(namespace):
    before, after = update(namespace, WEB_V2)

    assert identities(after) == identities(before)
    assert restarts_between(before, after) == [1] * REPLICAS
    for name in after:
        assert (
            namespace.kubectl("exec", name, "--", "wget", "-q", "-O", "-", "http://127.0.0.1:8080") == "v2\n"
        )


def test_a_retag_of_the_same_digest_finishes(namespace):
    update(namespace, WEB_V2)
    before, after = update(namespace, WEB_V2_RETAGGED)

    assert [pod["spec"]["containers"][0]["image"] for pod in after.values()] == [WEB_V2_RETAGGED] * REPLICAS
    assert containers(after, "imageID") == containers(before, "imageID")
    assert restarts_between(before, after) == [1] * REPLICAS
    assert identities(after) == identities(before)


def test_a_client_sees_no_failed_request_through_plain_updates_and_a_good_canary(namespace):
    def paused():
        rollout = namespace.get("collasets", "web")["status"].get("rollout", {})
        return rollout.get("phase") == "Paused" and rollout["revision"]

    _, pods = update(namespace, WEB_V2_RETAGGED)
    first = len(answers(namespace))
    strategy = {"canary": {"steps": [{"replicas": 1, "pause": "manual"}]}, "rollbackOnFailure": True}
    with PodHistory(namespace, "app=web") as history:
        mark = history.mark()
        namespace.patch(
            "collasets", "web", {"spec": {"template": template(WEB_V1), "updateStrategy": strategy}}
        )
        revision = eventually(paused, "the canary serves")
        assert sorted(images(namespace)) == sorted([WEB_V1, WEB_V2_RETAGGED, WEB_V2_RETAGGED])
        namespace.kubectl("annotate", "collaset/web", f"kubestage.io/promote={revision}/1")
        settled_pods(namespace)
        history.mark()
        assert len(history.most_down_since(mark, pods)) == 1

    seen = later_answers(namespace)
    assert set(seen) == {"v1", "v2"}
    assert (seen[first], seen[-1]) == ("v2", "v1")


def test_a_client_sees_no_failed_request_through_a_canary_that_never_gets_ready(namespace):
    def rolled_back():
        status = namespace.get("collasets", "web")["status"]
        assert status.get("rollout", {}).get("phase") == "RolledBack", status
        return status["availableReplicas"] == REPLICAS and status

    before, first = settled_pods(namespace), len(answers(namespace))
    # The pause container runs, but serves nothing.
    bad = {"template": template(PAUSE_IMAGE), "updateStrategy": {"progressDeadlineSeconds": 10}}
    spec = namespace.patch("collasets", "web", {"spec": bad})["spec"]
    status = eventually(rolled_back, "the canary is taken back and serves again")

    after = {pod["metadata"]["name"]: pod for pod in namespace.list("pods", "app=web")}
    assert set(later_answers(namespace)[first:]) == {"v1"}
    assert (images(namespace), identities(after)) == ([WEB_V1] * REPLICAS, identities(before))
    assert sorted(restarts_between(before, after)) == [0, 0, 2]
    assert namespace.get("collasets", "web")["spec"] == spec
    stalled = next(condition for condition in status["conditions"] if condition["type"] == "Stalled")
    assert (stalled["status"], stalled["reason"]) == ("True", "ProgressDeadlineExceeded")

    good = {"template": template(WEB_V1), "updateStrategy": None}
    namespace.patch("collasets", "web", {"spec": good})
    assert restarts_between(after, settled_pods(namespace)) == [0] * REPLICAS


def test_a_resize_and_a_native_sidecars_image_change_in_the_running_pod(namespace):
    def spec(cpu, memory="32Mi", sidecar=WEB_V1):
        idle = {"command": ["sh", "-c", "trap 'exit 0' TERM; sleep 86400 & wait"], "imagePullPolicy": "Never"}
        app = {
            "name": "app",
            "image": WEB_V1,
            "resources": {"limits": {"cpu": cpu, "memory": memory}},
            "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
        }
        proxy = {"name": "proxy", "image": sidecar, "restartPolicy": "Always"}
        pod = {"containers": [app | idle], "initContainers": [proxy | idle]}
        return {"template": {"metadata": {"labels": {"app": "sized"}}, "spec": pod}}

    def reaches(kind, status, word=""):
        def check():
            resource = namespace.get("collasets", "sized")
            found = next(
                (each for each in resource["status"].get("conditions", ()) if each["type"] == kind), {}
            )
            assert (found.get("observedGeneration"), found.get("status")) == (
                resource["metadata"]["generation"],
                status,
            ), found
            return word in found["message"]

        eventually(check, f"{kind} is {status}")
        (pod,) = namespace.list("pods", "app=sized")
        return pod

    def change(*arguments, **options):
        """The restarts of the app and the sidecar so far, and whether this change drained the pod."""
        before = namespace.list("pods", "app=sized")[0]
        namespace.patch("collasets", "sized", {"spec": spec(*arguments, **options)})
        pod = reaches("Synced", "True")
        assert pod["metadata"]["uid"] == first["metadata"]["uid"]
        counts = [
            pod["status"][group][0]["restartCount"]
            for group in ("containerStatuses", "initContainerStatuses")
        ]
        return *counts, ready_since(pod) != ready_since(before)

    def ready_since(pod):
        return next(
            each["lastTransitionTime"] for each in pod["status"]["conditions"] if each["type"] == "Ready"
        )

    def read(container, *paths):
        script = 'for path; do if [ -f "$path" ]; then read first rest < "$path"; echo "$first"; fi; done'
        return namespace.kubectl(
            "exec", first["metadata"]["name"], "-c", container, "--", "sh", "-c", script, "sh", *paths
        ).strip()

    strategy = {"podUpgradePolicy": "InPlaceOnly", "operationDelaySeconds": 0, "minReadySeconds": 0}
    body = {"selector": {"matchLabels": {"app": "sized"}}, "updateStrategy": strategy, **spec("200m")}
    kind = {"apiVersion": "apps.kusionstack.io/v1alpha1", "kind": "CollaSet"}
    namespace.create("collasets", {**kind, "metadata": {"name": "sized"}, "spec": body})
    first = reaches("Synced", "True")

    namespace.patch("collasets", "sized", {"spec": spec("900")})
    reaches("Update", "False", "Infeasible")
    assert change("300m") == (0, 0, False)
    assert read("app", "/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us") == "30000"

    assert change("300m", "48Mi") == (1, 0, True)
    assert read("app", "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes") == str(
        48 * 2**20
    )

    assert change("300m", "48Mi", sidecar=WEB_V2) == (1, 1, True)
    assert (read("app", "/www/index.html"), read("proxy", "/www/index.html")) == ("v1", "v2")


def test_the_charts_rights_were_enough(node, cluster, namespace):
    settled_pods(namespace)
    pods = APPS_RELEASE.ready_pods(cluster)
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0, 0]
    APPS_RELEASE.assert_never_refused(node, cluster)
