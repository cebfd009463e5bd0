"""A provisioner for every storage class. The real controller-manager does the binding."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from controller.kube.client import Client
from controller.kube.quantity import parse_quantity
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES
from controller.sandbox.files import Volume
from controller.sandbox.node.workers import Workers
from controller.sandbox.workload import Manifest
from informers import AlreadyExists, InformerFactory, NotFound, Resource, Scope
from informers.objects import split_key

STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "storageclasses", "StorageClass", namespaced=False)

_PROVISIONER = "kubestage.io/sandbox"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    """Creates, expands and deletes volumes. A queue key with a namespace is a claim; one without is a volume."""

    def __init__(self, client: Client, informers: InformerFactory) -> None:
        self.workers = Workers("provisioner", self._sync, count=2)
        self._client = client
        self._contents: dict[str, Volume] = {}
        self._classes = informers.informer(Scope(STORAGE_CLASSES)).lister
        claims = informers.informer(Scope(PERSISTENT_VOLUME_CLAIMS))
        volumes = informers.informer(Scope(PERSISTENT_VOLUMES))
        self._claims, self._volumes = claims.lister, volumes.lister
        for informer in (claims, volumes):
            informer.add_handler(lambda event: self.workers.queue.add(event.object.key))

    def start(self) -> None:
        self._create_class("standard", {"storageclass.kubernetes.io/is-default-class": "true"})
        self.workers.start()

    def claimed_volume(self, namespace: str, claim: str) -> Volume | None:
        found = self._claims.get(namespace, claim)
        name = found and found.to_dict()["spec"].get("volumeName")
        return self._contents.setdefault(name, Volume(f"persistent/{name}")) if name else None

    def _sync(self, key: str) -> None:
        namespace, name = split_key(key)
        if not namespace:
            self._reclaim(name)
        elif (found := self._claims.get(namespace, name)) and not found.deleting:
            claim = found.to_dict()
            if claim.get("status", {}).get("phase") == "Bound":
                self._expand(claim)
            elif not claim["spec"].get("volumeName"):
                self._provision(claim)

    def _provision(self, claim: Manifest) -> None:
        class_name = claim["spec"].get("storageClassName", "")
        if "unavailable" in class_name:
            return
        known = self._classes.get("", class_name)
        if class_name and known is None:
            # The API server lets a claim grow only if its class exists and allows it.
            self._create_class(class_name, {})
            known = self._client.get(STORAGE_CLASSES, "", class_name)
        storage_class = known.to_dict() if known else {}
        placed = "volume.kubernetes.io/selected-node" in claim["metadata"].get("annotations", {})
        if placed or storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
            with suppress(AlreadyExists):
                self._client.create(PERSISTENT_VOLUMES, _volume_for(claim, storage_class))

    def _expand(self, claim: Manifest) -> None:
        metadata, wanted = claim["metadata"], claim["spec"]["resources"]["requests"]["storage"]
        if parse_quantity(wanted) <= parse_quantity(claim["status"].get("capacity", {}).get("storage", 0)):
            return
        size = {"capacity": {"storage": wanted}}
        self._client.patch(PERSISTENT_VOLUMES, "", claim["spec"]["volumeName"], {"spec": size})
        grown = {"metadata": {"uid": metadata["uid"]}, "status": size}
        self._client.patch(
            PERSISTENT_VOLUME_CLAIMS, metadata["namespace"], metadata["name"], grown, subresource="status"
        )

    def _reclaim(self, name: str) -> None:
        found = self._volumes.get("", name)
        if found is None:
            self._contents.pop(name, None)
        elif found.annotations.get(_PROVISIONED_BY) == _PROVISIONER and not found.deleting:
            volume = found.to_dict()
            released = volume.get("status", {}).get("phase") == "Released"
            if released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
                with suppress(NotFound):
                    self._client.delete(PERSISTENT_VOLUMES, "", name, uid=found.uid)

    def _create_class(self, name: str, annotations: dict[str, str]) -> None:
        metadata = {"name": name, "annotations": annotations}
        with suppress(AlreadyExists):
            self._client.create(
                STORAGE_CLASSES,
                {"metadata": metadata, "provisioner": _PROVISIONER, "allowVolumeExpansion": True},
            )


def _volume_for(claim: Manifest, storage_class: Manifest) -> dict[str, Any]:
    metadata, spec = claim["metadata"], claim["spec"]
    name = f"pvc-{metadata['uid']}"
    return {
        "metadata": {"name": name, "annotations": {_PROVISIONED_BY: _PROVISIONER}},
        "spec": {
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "volumeMode": spec.get("volumeMode", "Filesystem"),
            "storageClassName": spec.get("storageClassName", ""),
            "persistentVolumeReclaimPolicy": storage_class.get("reclaimPolicy", "Delete"),
            "claimRef": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                **{key: metadata[key] for key in ("namespace", "name", "uid")},
            },
            # A volume must name some storage. Nothing ever opens this path.
            "hostPath": {"path": f"/nonexistent/{name}"},
        },
    }
