"""A DatadogSLO makes exactly one SLO, although the reply to its creation is lost."""

from typing import Any

from controller.sandbox.datadog.api import Fault
from controller.sandbox.datadog.server import DatadogServer
from controller.slo.api.spec import DATADOG_SLOS
from kubestage.cli.demo.scene import NAMESPACE, Scene

_NEW_TARGET = "99.95"


def play(scene: Scene, datadog: DatadogServer) -> None:
    narrator = scene.narrator
    narrator.heading("4. DatadogSLO: one SLO, whatever fails")
    narrator.say(
        "The simulated Datadog will create the SLO and then drop its reply. A blind retry would make two."
    )
    datadog.stage(Fault("POST", lose_reply=True))
    slo = scene.create(DATADOG_SLOS, "slo.yaml")
    status = scene.converge(slo, _in_sync)
    ids = [stored["id"] for stored in datadog.slos()]
    scene.require(ids == [status["id"]], f"Datadog has the SLOs {ids}")
    narrator.success(
        f"Datadog has one SLO, {status['id']}, after {len(datadog.calls('POST'))} request to create it"
    )

    slo = scene.patch(slo, {"spec": {"targetThreshold": _NEW_TARGET}})
    scene.converge(slo, _in_sync)
    targets = [stored["thresholds"][0]["target"] for stored in datadog.slos()]
    scene.require(targets == [float(_NEW_TARGET)], f"Datadog has the targets {targets}")
    narrator.success(f"Its target in Datadog is {_NEW_TARGET}")

    narrator.action(f"kubectl delete datadogslo {slo.name}")
    scene.client.delete(DATADOG_SLOS, NAMESPACE, slo.name)
    scene.until(lambda: scene.client.get(DATADOG_SLOS, NAMESPACE, slo.name) is None, "the deletion")
    scene.require(not datadog.slos(), "the SLO outlived its resource")
    narrator.success("The SLO has gone from Datadog too")


def _in_sync(status: dict[str, Any]) -> bool:
    return bool(status.get("syncStatus") == "OK")
