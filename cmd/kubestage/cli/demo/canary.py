"""A release passes its probes but fails requests. Its SLO burns at the first step, and it is taken back."""

from controller.collaset.api.names import COLLA_SETS
from controller.runtime.conditions import STALLED, holds, stored_status
from controller.sandbox.datadog.server import DatadogServer
from controller.slo.api.spec import DATADOG_SLOS
from informers import Object
from kubestage.cli.demo.scene import NAMESPACE, Scene

_REPLICAS = 4
_GOOD, _BAD = "checkout:1.0", "checkout:1.1"
#: Of every hundred requests to a pod.
_SUCCESSES = {_GOOD: 100, _BAD: 90}


def play(scene: Scene, datadog: DatadogServer) -> None:
    narrator = scene.narrator
    narrator.heading("5. Together: a bad release burns its SLO, and is taken back")
    slo = scene.create(DATADOG_SLOS, "slo.yaml")
    slo_id = scene.converge(slo, lambda status: status.get("id"))["id"]
    app = scene.create(COLLA_SETS, "canary.yaml")
    scene.converge(
        app, lambda status: status.get("availableReplicas") == _REPLICAS and "neverServed" not in status
    )
    before = scene.pods(f"{app.name}-")

    narrator.say(f"\nIn the simulated traffic, {_BAD} passes its probes but fails one request in ten.")
    app = scene.patch(app, {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": _BAD}]}}}})

    def serve_until_taken_back() -> bool:
        serving = [_image(pod) for pod in scene.pods(f"{app.name}-") if holds(pod, "Ready")]
        with datadog.model() as model:
            model.count(slo_id, good=sum(_SUCCESSES[image] for image in serving), total=100 * len(serving))
        return serving == [_GOOD] * _REPLICAS and holds(_latest(scene, app), STALLED)

    scene.until(serve_until_taken_back, "the rollback")
    latest = _latest(scene, app)
    rollout = stored_status(latest)["rollout"]
    scene.require((rollout["reason"], rollout["step"]) == ("SLOBurning", 1), rollout["message"])
    scene.require(latest.generation == app.generation, "the spec was changed")
    untouched = {pod.resource_version for pod in before} & {
        pod.resource_version for pod in scene.pods(f"{app.name}-")
    }
    scene.require(len(untouched) == _REPLICAS - 1, f"only {len(untouched)} pods were left alone")
    narrator.stage(rollout["message"], failed=True)
    narrator.success(f"It was taken back, and all pods run {_GOOD} again")
    narrator.success(
        f"The other {len(untouched)} pods never stopped serving, and the spec is as it was applied"
    )

    narrator.say(
        "\nThe set stays Stalled until its template changes, so that a deploy tool reports the failure."
    )
    app = scene.patch(
        app, {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": _GOOD}]}}}}
    )
    scene.converge(app, lambda status: "rollout" not in status)
    narrator.success(f"{app.name} is in sync again")


def _latest(scene: Scene, app: Object) -> Object:
    return scene.client.get(COLLA_SETS, NAMESPACE, app.name) or app


def _image(pod: Object) -> str:
    return str(pod.to_dict()["spec"]["containers"][0]["image"])
