"""Handles pods that Kuperator or kubestage 0.1.0 decorated differently than we would.

Those two ignore a patch's `name` unless its policy is ByName, count sidecars for First and Last, and add node
selector terms as alternatives. Such a pod is left running. But an update compares two versions as we build them,
so it cannot see what the pod got beyond that, and would leave it there for good. So the pod is made again when
the part of the decoration that was misread changes.
"""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from controller.collaset.api.decoration_spec import PrimaryContainerPatch
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod
from controller.collaset.templates import hashing
from controller.collaset.templates.decorating import (
    Applied,
    bare_pod,
    by_weight,
    decorate,
    required_terms,
    targets,
)
from controller.collaset.templates.decoration_revisions import template_in
from controller.collaset.templates.revisions import Revision

#: Marks a pod that we decorated, where Kuperator and 0.1.0 would have built a different one.
OWN_READING = "kubestage.io/decoration-corrected"


class Misreading(NamedTuple):
    decoration: str
    field: str
    #: A digest of the field's value.
    digest: str


@lru_cache(512)
def misreadings(revision: Revision, decorations: Applied) -> frozenset[Misreading]:
    if not decorations:
        return frozenset()
    pod, found = bare_pod(revision), set()
    spec = pod["spec"]
    own = [container["name"] for container in spec["containers"]]
    for name, decoration in by_weight(decorations):
        template = template_in(decoration.content)
        for patch in template.primary_containers:
            if targets(spec["containers"], patch, own) != _earlier_targets(spec["containers"], patch):
                found.add(Misreading(name, "primaryContainers", hashing.digest(msgspec.to_builtins(patch))))
        if (affinity := template.affinity) and affinity.node_selector_terms:
            override = affinity.override_affinity
            if required_terms(spec.get("affinity", {}) if override is None else override):
                found.add(Misreading(name, "affinity", hashing.digest(msgspec.to_builtins(affinity))))
        decorate(pod, template, own)
    return frozenset(found)


def may_be_misread(pod: Pod) -> bool:
    return OWN_READING not in pod.annotations


def stale_decoration(pod: Pod, old: tuple[Revision, Applied], new: tuple[Revision, Applied]) -> str:
    """The misread field that keeps the pod from going from `old` to `new` in place, or ""."""
    changed = misreadings(*old) - misreadings(*new) if may_be_misread(pod) else ()
    return next(
        (f"{misreading.field} of PodDecoration {misreading.decoration}" for misreading in sorted(changed)), ""
    )


def _earlier_targets(containers: list[Json], patch: PrimaryContainerPatch) -> list[Json]:
    named = [container for container in containers if container["name"] == patch.name]
    by_policy = {"All": containers, "First": containers[:1], "Last": containers[-1:], "ByName": named}
    return by_policy[patch.target_policy]
