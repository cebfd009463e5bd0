"""A pod's life on a simulated node, on a clock that the test moves."""

import base64
import copy

import pytest

from controller.sandbox.files import Volume
from controller.sandbox.node import images
from controller.sandbox.node.containers import Timing
from controller.sandbox.node.inputs import expand
from controller.sandbox.node.pods import PodEnvironment, RunningPod
from controller.sandbox.node.status import already_reported, pod_status

PROBE = {"readinessProbe": {"exec": {"command": ["true"]}}}


class Recorder:
    """A workload that only records the kubelet's calls."""

    def __init__(self):
        self.started, self.calls = [], []

    def claims(self, pod):
        return True

    def start(self, container):
        self.started.append(container)

    def stop(self, container):
        self.calls.append(("stop", container.name))

    def kill(self, container):
        self.calls.append(("kill", container.name))


class Node:
    """Plays the kubelet and the API server for one pod, and keeps each status that was reported."""

    def __init__(self, main=None, *, workload=None, uid="u1", claims=None, **spec):
        self.now, self.objects, self.history, self.claims = 0.0, {}, [], claims or {}
        metadata = {"namespace": "shop", "name": "app", "uid": uid, "generation": 1}
        containers = [{"name": "main", "image": "shop:v1", **(main or {})}]
        self.pod = {"metadata": metadata, "spec": {"containers": containers, **spec}, "status": {}}
        workloads = [workload] if workload else []
        node = PodEnvironment(
            "127.100.1.1", "127.100.0.1", self, lambda _: None, self._poke, workloads, Timing()
        )
        self.running = RunningPod(copy.deepcopy(self.pod), node, self.now)

    def find(self, kind, namespace, name):
        return self.objects.get((kind, name))

    def claimed_volume(self, namespace, claim):
        return self.claims.get(claim)

    def _poke(self):
        self.poked = True

    def run(self, seconds=1.0):
        """Advance the clock. The pod is stepped only when it asks, so a missing wake-up fails the test."""
        until, first = self.now + seconds, len(self.history)
        while True:
            self.poked = False
            self.running.pod = copy.deepcopy(self.pod)
            wake = self.running.advance(self.now)
            status = pod_status(self.running, self.now)
            if not already_reported(self.pod, status):
                self.pod["status"] = status
                self.history.append(status)
            if not self.poked:
                if wake is None or wake > until:
                    self.now = until
                    return self.history[first:]
                self.now = max(self.now, wake)

    def set_image(self, image):
        self.pod["spec"]["containers"][0]["image"] = image
        self.pod["metadata"]["generation"] += 1

    def delete(self, grace=30):
        self.pod["metadata"] |= {
            "deletionTimestamp": "1970-01-01T00:00:00Z",
            "deletionGracePeriodSeconds": grace,
        }

    @property
    def main(self):
        return self.pod["status"]["containerStatuses"][0]


def condition(status, kind):
    return next(entry for entry in status["conditions"] if entry["type"] == kind)


def row(status):
    main = status["containerStatuses"][0]
    ((state, details),) = main["state"].items()
    ready = condition(status, "Ready")["status"] == "True"
    return status["observedGeneration"], main["restartCount"], details.get("reason", state), ready


def test_a_new_pod_reports_each_state_on_its_way_to_ready():
    history = Node(PROBE).run()
    assert list(map(row, history)) == [
        (1, 0, "ContainerCreating", False),
        (1, 0, "running", False),
        (1, 0, "running", True),
    ]
    assert [(status["phase"], "podIP" in status) for status in history[:2]] == [
        ("Pending", False),
        ("Running", True),
    ]


def test_an_update_in_place_is_observed_and_stays_ready_before_the_container_restarts():
    node = Node(PROBE)
    node.run()
    before = node.main
    node.set_image("shop:v2")
    history = node.run()
    assert list(map(row, history)) == [
        (2, 0, "running", True),
        (2, 1, "running", False),
        (2, 1, "running", True),
    ]
    assert history[0]["containerStatuses"] == [before]
    restarted = history[1]["containerStatuses"][0]
    assert all(restarted[field] != before[field] for field in ("image", "imageID", "containerID"))
    assert restarted["lastState"]["terminated"]["containerID"] == before["containerID"]


def test_without_a_readiness_probe_an_update_never_shows_as_unready():
    node = Node()
    node.run()
    node.set_image("shop:v2")
    assert list(map(row, node.run())) == [(2, 0, "running", True), (2, 1, "running", True)]


def test_a_second_tag_of_one_digest_changes_only_the_container_id_and_the_count():
    node = Node()
    node.run()
    before = node.main
    node.set_image("shop:v1-alias")
    node.run()
    assert (node.main["image"], node.main["imageID"]) == (before["image"], before["imageID"])
    assert node.main["containerID"] != before["containerID"]
    assert node.main["restartCount"] == 1


@pytest.mark.parametrize(
    ("policy", "reasons"),
    [("Always", ["ErrImagePull", "ImagePullBackOff"]), ("Never", ["ErrImageNeverPull", "CrashLoopBackOff"])],
)
def test_an_absent_image_still_kills_the_old_container(policy, reasons):
    node = Node({"imagePullPolicy": policy})
    node.run()
    before = node.main
    node.set_image("shop:unpullable")
    assert [row(status)[2] for status in node.run()] == ["running", *reasons]
    assert all(
        node.main[field] == before[field] for field in ("image", "imageID", "containerID", "restartCount")
    )
    node.set_image("shop:v2")
    assert row(node.run()[-1]) == (3, 1, "running", True)


def test_crashes_back_off_and_a_good_image_does_not_wait():
    node = Node({"image": "crashing"})
    node.run(60)
    assert 8 <= node.main["restartCount"] <= 13
    assert node.main["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert node.main["lastState"]["terminated"]["exitCode"] == 1
    node.set_image("shop:v1")
    assert row(node.run(0)[-1])[2:] == ("running", True)


def test_a_container_that_ignores_sigterm_stays_ready_until_it_is_killed():
    node = Node({"image": "stubborn"})
    node.run()
    node.delete(grace=10)
    assert node.run(9.9) == []
    (last,) = node.run(0.2)
    assert (last["phase"], node.main["state"]["terminated"]["exitCode"]) == ("Failed", 137)
    assert node.running.over


def test_a_shorter_grace_period_takes_effect_while_stopping():
    node = Node({"image": "stubborn"})
    node.run()
    node.delete(grace=300)
    node.run()
    node.delete(grace=1)
    node.run(1.1)
    assert node.running.over


def test_init_containers_run_one_by_one_and_a_failed_one_runs_again():
    workload = Recorder()
    node = Node(
        workload=workload, initContainers=[{"name": name, "image": "x"} for name in ("first", "second")]
    )
    for code in (0, 1, 0):
        node.run()
        assert condition(node.pod["status"], "Initialized")["status"] == "False"
        workload.started[-1].exit(code)
    node.run()
    assert [container.name for container in workload.started] == ["first", "second", "second", "main"]
    workload.started[-1].exit(1)
    node.run()
    assert [container.name for container in workload.started[4:]] == ["main"]


def test_a_sidecar_starts_first_and_is_stopped_last():
    workload = Recorder()
    node = Node(
        workload=workload, initContainers=[{"name": "proxy", "image": "x", "restartPolicy": "Always"}]
    )
    node.run()
    assert [container.name for container in workload.started] == ["proxy", "main"]
    node.delete()
    node.run()
    assert workload.calls == [("stop", "main")]
    workload.started[1].exit(0)
    node.run()
    assert workload.calls == [("stop", "main"), ("stop", "proxy")]


@pytest.mark.parametrize(("image", "phase"), [("job", "Succeeded"), ("crashing", "Failed")])
def test_a_pod_that_is_never_restarted_ends(image, phase):
    node = Node({"image": image}, restartPolicy="Never")
    assert node.run(30)[-1]["phase"] == phase
    assert node.main["restartCount"] == 0


def test_a_missing_key_holds_the_container_and_is_named():
    env = [
        {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "root", "key": "password"}}},
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "URL", "value": "$(PASSWORD)@$(IP)"},
    ]
    workload = Recorder()
    node = Node({"env": env, "command": ["serve"], "args": ["$(URL)"]}, workload=workload)
    node.run()
    assert node.main["state"]["waiting"] == {
        "reason": "CreateContainerConfigError",
        "message": 'secret "root" not found',
    }
    node.objects["Secret", "root"] = {}
    node.run()
    assert node.main["state"]["waiting"]["message"] == "couldn't find key password in Secret shop/root"
    node.objects["Secret", "root"] = {"data": {"password": base64.b64encode("pä$$".encode()).decode()}}
    node.run()
    assert workload.started[0].argv == ("serve", "pä$$@127.100.1.1")


def test_mounted_files_follow_their_sources_except_through_a_sub_path():
    note = {"path": "note", "fieldRef": {"fieldPath": "metadata.annotations['note']"}}
    volumes = [
        {"name": "config", "configMap": {"name": "config", "items": [{"key": "v1", "path": "app.ini"}]}},
        {"name": "pod", "downwardAPI": {"items": [note]}},
    ]
    mounts = [
        {"name": "config", "mountPath": "/live"},
        {"name": "config", "mountPath": "/etc/app.ini", "subPath": "app.ini"},
        {"name": "pod", "mountPath": "/pod"},
    ]
    workload = Recorder()
    node = Node({"volumeMounts": mounts}, workload=workload, volumes=volumes)
    node.objects["ConfigMap", "config"] = {"data": {"other": ""}}
    node.run()
    assert "non-existent config key: v1" in node.running.mount_failure
    node.objects["ConfigMap", "config"] = {"data": {"v1": "old"}}
    node.run()
    files = workload.started[0].files

    node.objects["ConfigMap", "config"] = {"data": {"v1": "new"}}
    node.pod["metadata"]["annotations"] = {"note": "go"}
    node.run()
    assert {path: files.read(path) for path in files.under("/")} == {
        "/etc/app.ini": b"old",
        "/live/app.ini": b"new",
        "/pod/note": b"go",
    }
    del node.objects["ConfigMap", "config"]
    assert files.read("/live/app.ini") == b"new"
    with pytest.raises(PermissionError):
        files.write("/etc/app.ini", b"")


def test_files_last_as_long_as_what_holds_them():
    volumes = [
        {"name": "scratch", "emptyDir": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
    ]
    main = {"volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("scratch", "data")]}
    workload, claims = Recorder(), {"data": Volume("pv")}
    node = Node(main, workload=workload, volumes=volumes, claims=claims)
    node.run()
    for path in ("/tmp/a", "/scratch/a", "/data/a", "/database"):
        workload.started[0].files.write(path, b"")
    workload.started[0].exit(1)
    node.run()
    assert workload.started[1].files.under("/") == ["/data/a", "/scratch/a"]
    Node(main, workload=workload, uid="u2", volumes=volumes, claims=claims).run()
    assert workload.started[2].files.under("/") == ["/data/a"]


@pytest.mark.parametrize(
    ("image", "reported"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("team/shop:1", "docker.io/team/shop:1"),
        ("localhost/shop:1", "localhost/shop:1"),
        ("example.com:5000/shop", "example.com:5000/shop:latest"),
    ],
)
def test_image_names_come_back_in_full(image, reported):
    assert images.valid(image)
    assert images.reported_name(image) == reported


def test_a_malformed_image_name_is_reported_as_such():
    assert row(Node({"image": "Shop v1"}).run()[-1])[2] == "InvalidImageName"


def test_only_known_references_are_expanded():
    assert expand("$(A) $$(A) $(cat id) $A", {"A": "1"}) == "1 $(A) $(cat id) $A"
