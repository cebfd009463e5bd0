"""Finds clashes: decorations that would replace the app's containers, volumes or mounts, or each other's."""

import posixpath
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from controller.collaset.api.decoration_spec import DecorationTemplate, PrimaryContainerPatch
from controller.collaset.api.fields import Json
from controller.collaset.templates import hashing
from controller.collaset.templates.decorating import (
    Applied,
    bare_pod,
    by_weight,
    decorate,
    targets,
    weight_of,
)
from controller.collaset.templates.decoration_revisions import template_in
from controller.collaset.templates.revisions import Revision

# The kubelet fills these and the app cannot write to them, so a mount inside one hides no data.
_READ_ONLY_SOURCES = frozenset({"configMap", "secret", "downwardAPI", "projected"})


class Clash(NamedTuple):
    decoration: str
    #: The message, which names the field.
    problem: str
    #: The decoration that it clashes with; empty if that is the set's own template.
    other: str = ""

    def as_refusal_of(self, name: str) -> "Clash":
        """The same clash, worded as a refusal of `name`, which is either of the two decorations."""
        if name == self.decoration:
            return self
        return Clash(
            name, f"it clashes with PodDecoration {self.decoration}, in its {self.problem}", self.decoration
        )

    def __str__(self) -> str:
        return f"PodDecoration {self.decoration} is refused: {self.problem}"


class _Origin(NamedTuple):
    """The decoration that added a part of the pod. An empty name means the set's template."""

    decoration: str = ""
    weight: int = 0

    def __str__(self) -> str:
        return f"PodDecoration {self.decoration}" if self.decoration else "the set's template"


#: Each message, with the origin of the part that is in the way.
_Problems = Iterator[tuple[str, _Origin]]


@lru_cache(512)
def clashes(revision: Revision, decorations: Applied) -> tuple[Clash, ...]:
    if not decorations:
        return ()
    try:
        draft = _Draft(revision)
        return tuple(
            clash
            for name, decoration in by_weight(decorations)
            for clash in draft.add(_Origin(name, weight_of(decoration)), template_in(decoration.content))
        )
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError):
        return ()  # a revision that cannot be read is reported when a pod is built from it


class _Draft:
    """A pod's spec as decorations are added to it, and where each of its parts came from."""

    def __init__(self, revision: Revision) -> None:
        self._pod = bare_pod(revision)
        self._spec: Json = self._pod["spec"]
        self._own = [container["name"] for container in self._spec["containers"]]
        self._claims = revision.content.claim_templates.keys()
        self._containers: dict[str, _Origin] = {}
        self._volumes: dict[str, _Origin] = {}
        #: The origin of each mount, by container and volume name.
        self._mounts: dict[tuple[str, str], _Origin] = {}

    def add(self, origin: _Origin, template: DecorationTemplate) -> list[Clash]:
        problems = [*self._container_problems(origin, template), *self._volume_problems(origin, template)]
        for index, patch in enumerate(template.primary_containers):
            problems += self._patch_problems(origin, patch, f"primaryContainers[{index}]")
        self._note(origin, template)
        decorate(self._pod, template, self._own)
        return [
            Clash(origin.decoration, f"spec.template.{text}", other.decoration) for text, other in problems
        ]

    def _note(self, origin: _Origin, template: DecorationTemplate) -> None:
        for patch in template.primary_containers:
            for container in targets(self._spec["containers"], patch, self._own):
                new = (
                    mount for mount in patch.volume_mounts if mount not in container.get("volumeMounts", ())
                )
                self._mounts |= {(container["name"], mount["name"]): origin for mount in new}
        present = {container["name"] for container in self._spec.get("initContainers", ())}
        added = (container for container in template.init_containers if container["name"] not in present)
        self._containers |= {container["name"]: origin for container in (*template.containers, *added)}
        volumes = self._spec.get("volumes", ())
        self._volumes |= {volume["name"]: origin for volume in template.volumes if volume not in volumes}

    def _container_problems(self, origin: _Origin, template: DecorationTemplate) -> _Problems:
        regular = {container["name"]: container for container in self._spec["containers"]}
        initial = {container["name"] for container in self._spec.get("initContainers", ())}
        for index, sidecar in enumerate(template.containers):
            name = sidecar["name"]
            holder = self._containers.get(name, _Origin())
            if name in initial or (name in regular and not _may_replace(origin, holder)):
                remedy = _remedy(holder)
                yield f"containers[{index}].name: {holder} has a container {name!r}; {remedy}", holder
        for index, container in enumerate(template.init_containers):
            name = container["name"]
            if name in regular:
                holder = self._containers.get(name, _Origin())
                yield f"initContainers[{index}].name: {holder} has a container {name!r}; rename it", holder

    def _volume_problems(self, origin: _Origin, template: DecorationTemplate) -> _Problems:
        present = {volume["name"]: volume for volume in self._spec.get("volumes", ())}
        for index, volume in enumerate(template.volumes):
            name = volume["name"]
            holder = self._volumes.get(name, _Origin())
            if name in self._claims:
                yield f"volumes[{index}].name: the set has a claim template {name!r}; rename it", _Origin()
            elif present.get(name, volume) != volume and not _may_replace(origin, holder):
                yield f"volumes[{index}].name: {holder} has a volume {name!r}; {_remedy(holder)}", holder

    def _patch_problems(self, origin: _Origin, patch: PrimaryContainerPatch, path: str) -> _Problems:
        chosen = targets(self._spec["containers"], patch, self._own)
        if not chosen and patch.target_policy != "ByName":
            yield f"{path}.name: the pod has no container {patch.name!r}", _Origin()
        if patch.image and len(chosen) > 1:
            listed = ", ".join(repr(container["name"]) for container in chosen)
            sidecars = (self._containers.get(container["name"]) for container in chosen)
            problem = f"{path}.image: the containers {listed} would all run it; name one of them"
            yield problem, next(filter(None, sidecars), _Origin())
        for container in chosen:
            for index, mount in enumerate(patch.volume_mounts):
                for problem, holder in self._mount_problems(origin, container, mount):
                    yield f"{path}.volumeMounts[{index}].{problem}", holder

    def _mount_problems(self, origin: _Origin, container: Json, mount: Json) -> _Problems:
        """The clashes of one new mount. A mount above another is allowed: runtimes mount the outer one first."""
        present = container.get("volumeMounts", ())
        if hashing.normalized(mount) in map(hashing.normalized, present):
            return
        wanted = _cleaned(mount["mountPath"])
        for other in present:
            holder = self._mounts.get(
                (container["name"], other["name"]), self._containers.get(container["name"], _Origin())
            )
            taken = _cleaned(other["mountPath"])
            fact = f"{holder} mounts volume {other['name']!r} at {str(taken)!r} in container {container['name']!r}"
            if other["name"] == mount["name"]:
                if not _may_replace(origin, holder):
                    yield f"name: {fact}, and this mount would replace that one", holder
            elif wanted == taken or (taken in wanted.parents and self._may_hold_data(other["name"])):
                yield f"mountPath: {fact}, and a mount at {mount['mountPath']!r} would hide its files", holder

    def _may_hold_data(self, name: str) -> bool:
        volumes = (volume for volume in self._spec.get("volumes", ()) if volume["name"] == name)
        return name in self._claims or _READ_ONLY_SOURCES.isdisjoint(next(volumes, ()))


def _may_replace(origin: _Origin, holder: _Origin) -> bool:
    """Whether `origin` may replace what `holder` added: only a lighter decoration's part, never the app's."""
    return bool(holder.decoration) and origin.weight > holder.weight


def _remedy(holder: _Origin) -> str:
    return "rename it, or raise the weight of the one that should win" if holder.decoration else "rename it"


def _cleaned(path: str) -> PurePosixPath:
    """The mount path as the kubelet reads it: normalized and absolute."""
    return PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))
