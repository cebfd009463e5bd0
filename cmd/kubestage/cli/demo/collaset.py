"""A CollaSet's pods get a new image, one at a time, and stay the same pods."""

from typing import Any

from controller.collaset.api.names import COLLA_SETS
from controller.runtime.conditions import stored_status
from kubestage.cli.demo.scene import Scene

_REPLICAS = 3
_NEW_IMAGE = "nginx:1.28"


def play(scene: Scene) -> None:
    scene.narrator.heading("3. CollaSet: pods drained, then updated in place")
    web = scene.create(COLLA_SETS, "collaset.yaml")
    scene.converge(web, _available)
    before = _identities(scene, web.name)
    scene.narrator.success(f"{web.name} has {len(before)} pods available")

    web = scene.patch(
        web, {"spec": {"template": {"spec": {"containers": [{"name": "web", "image": _NEW_IMAGE}]}}}}
    )
    scene.converge(web, _available)
    images = {stored_status(pod)["containerStatuses"][0]["image"] for pod in scene.pods(f"{web.name}-")}
    scene.require(all(image.endswith(_NEW_IMAGE) for image in images), f"the pods run {sorted(images)}")
    scene.require(_identities(scene, web.name) == before, "a pod was recreated")
    scene.narrator.success(f"All pods run {_NEW_IMAGE}, with the names, UIDs and addresses that they had")


def _available(status: dict[str, Any]) -> bool:
    return bool(status.get("replicas") == status.get("updatedAvailableReplicas") == _REPLICAS)


def _identities(scene: Scene, name: str) -> list[tuple[str, str]]:
    return [(pod.uid, stored_status(pod)["podIP"]) for pod in scene.pods(f"{name}-")]
