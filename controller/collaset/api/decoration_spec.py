"""The PodDecoration's spec, and what makes one invalid."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Literal

import msgspec

from controller.collaset.api import names
from controller.collaset.api.fields import Count, Json, LabelSelector, about
from controller.collaset.api.spec import InvalidSpec
from controller.runtime.schema import INT32, NO_DEFAULT, cel
from informers import InvalidSelector, MalformedObject, Object, View
from informers.stored_json import decode_stored

#: The name goes into a label's key, after "pd-".
MAX_NAME = 60
INJECT_POLICIES = ("BeforePrimaryContainer", "AfterPrimaryContainer")


class MetadataPatch(View, frozen=True):
    """Labels and annotations to put on the pod."""

    patch_policy: Annotated[
        Literal["Retain", "Overwrite", "MergePatchJson"],
        about("Add missing keys only, set every key, or merge into an annotation's JSON value."),
    ] = "Retain"
    labels: Annotated[dict[str, str] | None, about("Not allowed with MergePatchJson.")] = None
    annotations: Annotated[dict[str, str] | None, about("Under MergePatchJson, each is a patch.")] = None


class PrimaryContainerPatch(View, frozen=True):
    """Changes to containers that the pod already has."""

    target_policy: Annotated[
        Literal["All", "First", "Last", "ByName"], about("Which of them, if there is no name.")
    ] = "All"
    name: Annotated[str, about("The only container to patch.")] = ""
    image: Annotated[str, about("Replaces the image of one container.")] = ""
    env: Annotated[tuple[Json, ...], about("Replaced by name, else appended.")] = ()
    volume_mounts: Annotated[tuple[Json, ...], about("Appended. None may hide a mount of the app.")] = ()


class AffinityPatch(View, frozen=True):
    """Changes to where the pod may run."""

    override_affinity: Annotated[dict[str, Json] | None, about("Replaces the pod's affinity.")] = None
    node_selector_terms: Annotated[tuple[Json, ...], about("A node must match one of these as well.")] = ()


class DecorationTemplate(View, frozen=True):
    """What is patched into each pod, in this order."""

    metadata: Annotated[
        tuple[
            Annotated[
                MetadataPatch,
                cel(
                    "!has(self.labels) || self.patchPolicy != 'MergePatchJson'",
                    "MergePatchJson applies to annotations only",
                ),
            ],
            ...,
        ],
        about("Labels and annotations."),
    ] = ()
    init_containers: Annotated[tuple[Json, ...], about("Appended unless the name exists.")] = ()
    primary_containers: Annotated[tuple[PrimaryContainerPatch, ...], about("Patches to containers.")] = ()
    containers: Annotated[
        tuple[Json, ...],
        about("Sidecars: first in the pod, or last with injectPolicy AfterPrimaryContainer."),
    ] = ()
    volumes: Annotated[tuple[Json, ...], about("Appended. None may replace a volume of the app.")] = ()
    affinity: AffinityPatch | None = None
    tolerations: Annotated[tuple[Json, ...], about("Replaced by key, else appended.")] = ()
    runtime_class_name: Annotated[str, about("Replaces the pod's runtime class.")] = ""


class DecorationRollout(View, frozen=True):
    """Which of the selected pods get the updated revision; all of them by default."""

    selector: LabelSelector | None = None
    partition: Annotated[
        Count, NO_DEFAULT, about("How many pods stay as they are. A selector outranks it.")
    ] = 0


class DecorationStrategy(View, frozen=True):
    """How a change reaches the pods."""

    rolling_update: DecorationRollout = DecorationRollout()


class DecorationSpec(View, frozen=True):
    """A patch for the pods of any CollaSet in the namespace."""

    selector: LabelSelector | None = None
    weight: Annotated[int, INT32, NO_DEFAULT, about("Heavier decorations are applied later, and so win.")] = 0
    history_limit: Annotated[Count, about("How many unused revisions to keep.")] = 20
    disable_pod_detail: Annotated[bool, about("Leave the list of pods out of the status.")] = False
    inject_strategy: Annotated[Json | None, about("From early releases; has no effect.")] = None
    update_strategy: DecorationStrategy = DecorationStrategy()
    template: DecorationTemplate = DecorationTemplate()


class _Body(View, frozen=True):
    spec: DecorationSpec = DecorationSpec()


def checked_decoration(obj: Object) -> DecorationSpec:
    """The decoration's validated spec. Raises InvalidSpec."""
    try:
        spec = obj.view(_Body).spec
        for selector in (spec.selector, spec.update_strategy.rolling_update.selector):
            if selector is not None:
                selector.compiled()
    except (MalformedObject, InvalidSelector) as error:
        raise InvalidSpec(str(error)) from None
    if spec.selector is None:
        raise InvalidSpec("spec.selector is missing; write {} to select every pod of the namespace's sets")
    if len(obj.name) > MAX_NAME:
        raise InvalidSpec(f"the name may have at most {MAX_NAME} characters, since it goes into a label")
    for problem in (
        *_metadata_problems(spec),
        *_container_problems(spec.template),
        *_term_problems(spec.template),
    ):
        raise InvalidSpec(f"spec.template.{problem}")
    return spec


def _metadata_problems(spec: DecorationSpec) -> Iterator[str]:
    requirements = spec.selector.compiled().requirements if spec.selector else ()
    for patch in spec.template.metadata:
        labels = patch.labels or {}
        if patch.patch_policy == "MergePatchJson":
            if labels:
                yield "metadata: MergePatchJson applies to annotations only"
            for key, value in (patch.annotations or {}).items():
                if decode_stored(value, object, msgspec.UNSET) is msgspec.UNSET:
                    yield f"metadata: the patch for annotation {key!r} is not JSON, or is nested too deeply"
        for key in labels.keys() & names.REMOVAL_LABELS:
            yield f"metadata: the label {key} would remove every decorated pod"
        for requirement in requirements:
            takes_effect = patch.patch_policy == "Overwrite" or requirement.matches({})
            if requirement.key in labels and takes_effect and not requirement.matches(labels):
                yield f"metadata: the label {requirement.key} would deselect every decorated pod"


def _container_problems(template: DecorationTemplate) -> Iterator[str]:
    named = {
        "initContainers": template.init_containers,
        "containers": template.containers,
        "volumes": template.volumes,
        "primaryContainers.env": [
            variable for patch in template.primary_containers for variable in patch.env
        ],
    }
    for path, items in named.items():
        if not all(isinstance(item.get("name"), str) and item["name"] for item in items):
            yield f"{path}: each needs a name"
    if any(
        (sidecar.get("injectPolicy") or INJECT_POLICIES[0]) not in INJECT_POLICIES
        for sidecar in template.containers
    ):
        yield f"containers: injectPolicy must be {' or '.join(INJECT_POLICIES)}"
    for patch in template.primary_containers:
        if patch.target_policy == "ByName" and not patch.name:
            yield "primaryContainers: ByName needs a name"
        for mount in patch.volume_mounts:
            if problem := _mount_problem(mount):
                yield f"primaryContainers.volumeMounts: {problem}"


def _term_problems(template: DecorationTemplate) -> Iterator[str]:
    for index, term in enumerate(template.affinity.node_selector_terms if template.affinity else ()):
        for field, requirements in term.items():
            if not isinstance(requirements, list | None):
                yield f"affinity.nodeSelectorTerms[{index}]: {field!r} must be a list"


def _mount_problem(mount: Json) -> str:
    if not all(isinstance(mount.get(field), str) and mount[field] for field in ("name", "mountPath")):
        return "each needs a name and a mountPath"
    if mount.get("subPath") and mount.get("subPathExpr"):
        return "subPath and subPathExpr exclude each other"
    path = PurePosixPath(str(mount.get("subPath") or mount.get("subPathExpr") or "."))
    return "a sub-path must be relative, with no '..'" if path.is_absolute() or ".." in path.parts else ""
