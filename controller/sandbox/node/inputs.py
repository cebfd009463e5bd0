"""Builds a container's environment, arguments and volumes from its pod and the objects it refers to."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from controller.kube.quantity import parse_quantity
from controller.sandbox.files import Files, Mount, Volume
from controller.sandbox.workload import Manifest


class Missing(Exception):
    """An object or a key that the pod needs is missing. The message is worded like a real kubelet's."""


class Sources(Protocol):
    def find(self, kind: str, namespace: str, name: str) -> Manifest | None:
        """Look up a ConfigMap or a Secret."""

    def claimed_volume(self, namespace: str, claim: str) -> Volume | None:
        """The storage behind a claim, once it is bound."""


def environment(pod: Manifest, container: Manifest, sources: Sources) -> dict[str, str]:
    env = {"HOSTNAME": pod["spec"].get("hostname") or pod["metadata"]["name"]}
    for entry in container.get("envFrom", ()):
        kind, ref = (
            ("Secret", entry["secretRef"]) if "secretRef" in entry else ("ConfigMap", entry["configMapRef"])
        )
        for key, value in _data(pod, kind, ref, sources).items():
            env[entry.get("prefix", "") + key] = _text(value)
    for entry in container.get("env", ()):
        if "valueFrom" not in entry:
            env[entry["name"]] = expand(entry.get("value", ""), env)
        elif (text := _value_from(pod, container, entry["valueFrom"], sources)) is not None:
            env[entry["name"]] = text
    return env


def expand(text: str, env: Mapping[str, str]) -> str:
    """Replace `$(NAME)` with the variable's value if it is defined, and `$$` with `$`."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda ref: "$" if ref[1] is None else env.get(ref[1], ref[0]), text)


def pod_volume(current_pod: Callable[[], Manifest], spec: Manifest, sources: Sources) -> Volume:
    """The volume for one entry of the pod's `volumes`."""
    metadata = current_pod()["metadata"]
    if "persistentVolumeClaim" in spec or "ephemeral" in spec:
        claim = spec.get("persistentVolumeClaim", {}).get("claimName") or f"{metadata['name']}-{spec['name']}"
        if (claimed := sources.claimed_volume(metadata["namespace"], claim)) is None:
            raise Missing(f'persistentvolumeclaim "{claim}" is not bound')
        return claimed
    volume = Volume(f"pod/{metadata['uid']}/{spec['name']}")
    parts = spec["projected"].get("sources") or [] if "projected" in spec else [spec]
    if any(key in part for part in parts for key in ("configMap", "secret", "downwardAPI")):
        volume.project = _Projection(current_pod, parts, sources)
    return volume


def file_system(
    container: Manifest, volumes: Mapping[str, Volume], env: Mapping[str, str], root: Volume
) -> Files:
    mounts = []
    for entry in container.get("volumeMounts", ()):
        volume = volumes[entry["name"]]
        sub_path = entry.get("subPath") or expand(entry.get("subPathExpr", ""), env)
        read_only = entry.get("readOnly", False) or volume.project is not None
        if sub_path and volume.project is not None:
            # As under a real kubelet, a subPath mount gets no updates.
            volume = Volume(volume.id, dict(volume.contents()))
        mounts.append(Mount(entry["mountPath"], volume, sub_path, read_only))
    return Files(root, mounts)


class _Projection:
    """The current files of a projected volume. It keeps the last contents if a source is deleted."""

    def __init__(self, pod: Callable[[], Manifest], parts: list[Manifest], sources: Sources) -> None:
        self._pod, self._parts, self._sources = pod, parts, sources
        self._contents = self._read()

    def __call__(self) -> Mapping[str, bytes]:
        with suppress(Missing):
            self._contents = self._read()
        return self._contents

    def _read(self) -> dict[str, bytes]:
        pod, files = self._pod(), dict[str, bytes]()
        for part in self._parts:
            for kind, key in (("ConfigMap", "configMap"), ("Secret", "secret")):
                if key in part:
                    files |= _items(kind, part[key], _data(pod, kind, part[key], self._sources))
            for item in part.get("downwardAPI", {}).get("items", ()):
                if "fieldRef" in item:
                    files[item["path"]] = _field(pod, item["fieldRef"]["fieldPath"]).encode()
        return files


def _items(kind: str, ref: Manifest, data: Mapping[str, bytes]) -> Mapping[str, bytes]:
    if not ref.get("items"):
        return data
    for item in ref["items"]:
        if item["key"] not in data and not ref.get("optional"):
            noun = "config" if kind == "ConfigMap" else "secret"
            raise Missing(f"{kind.lower()} references non-existent {noun} key: {item['key']}")
    return {item["path"]: data[item["key"]] for item in ref["items"] if item["key"] in data}


def _data(pod: Manifest, kind: str, ref: Manifest, sources: Sources) -> dict[str, bytes]:
    name = ref.get("name") or ref.get("secretName", "")
    found = sources.find(kind, pod["metadata"]["namespace"], name)
    if found is None:
        if ref.get("optional"):
            return {}
        raise Missing(f'{kind.lower()} "{name}" not found')
    plain, encoded = (
        (None, found.get("data")) if kind == "Secret" else (found.get("data"), found.get("binaryData"))
    )
    return {key: value.encode() for key, value in (plain or {}).items()} | {
        key: base64.b64decode(value) for key, value in (encoded or {}).items()
    }


def _value_from(pod: Manifest, container: Manifest, source: Manifest, sources: Sources) -> str | None:
    if "fieldRef" in source:
        return _field(pod, source["fieldRef"]["fieldPath"])
    if ref := source.get("resourceFieldRef"):
        section, _, resource = ref["resource"].partition(".")
        amount = container.get("resources", {}).get(section, {}).get(resource, "0")
        return str(math.ceil(parse_quantity(amount) / (parse_quantity(ref.get("divisor", "1")) or 1)))
    for kind, key in (("ConfigMap", "configMapKeyRef"), ("Secret", "secretKeyRef")):
        if ref := source.get(key):
            value = _data(pod, kind, ref, sources).get(ref["key"])
            if value is None and not ref.get("optional"):
                raise Missing(
                    f"couldn't find key {ref['key']} in {kind} {pod['metadata']['namespace']}/{ref['name']}"
                )
            return None if value is None else _text(value)
    return None


def _field(pod: Manifest, path: str) -> str:
    if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return str(pod["metadata"].get(keyed[1], {}).get(keyed[2], ""))
    section, _, name = path.partition(".")
    value = pod.get(section, {}).get(name, "")
    if isinstance(value, list):
        return ",".join(entry["ip"] for entry in value)
    if isinstance(value, dict):
        return "\n".join(f'{key}="{text}"' for key, text in sorted(value.items()))
    return str(value)


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")
