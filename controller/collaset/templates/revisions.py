"""ControllerRevisions: finding the one for a template, naming a new one, and choosing those to delete."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.spec import checked
from controller.collaset.templates import hashing
from controller.kube.jsondiff import includes
from informers import Manifest, Object, View

_MAX_NAME = 63  # a revision's name is a label's value

# Kuperator's types are those of Kubernetes 1.22, so its revisions lack what came later.
_NEWER_FIELDS = frozenset(
    {
        *("os", "hostUsers", "schedulingGates", "resourceClaims", "hostnameOverride", "resizePolicy"),
        *("restartPolicyRules", "claims", "grpc", "sleep", "stopSignal", "appArmorProfile", "fileKeyRef"),
        *("supplementalGroupsPolicy", "seLinuxChangePolicy", "recursiveReadOnly", "minDomains"),
        *("nodeAffinityPolicy", "nodeTaintsPolicy", "matchLabelKeys", "mismatchLabelKeys"),
        *("clusterTrustBundle", "podCertificate", "volumeAttributesClassName"),
    }
)
_NEWER_FIELDS_OF = {
    "containers": "restartPolicy",
    "initContainers": "restartPolicy",
    "volumes": "image",
    "template.spec": "resources",
}


@dataclass(frozen=True)
class Content:
    """The data of a revision. Two are equal if they differ only in spelling."""

    data: Json = field(compare=False, repr=False)
    digest: str
    #: In a replay, values are pseudonyms under the same `digest`. This keeps their cached pods apart.
    local_digest: str = field(repr=False)

    @classmethod
    def of(cls, data: Json) -> "Content":
        return cls(data, hashing.digest(data), hashing.local_digest(data))

    @property
    def spec(self) -> Json:
        spec: Json = self.data.get("spec") or {}
        return spec

    @property
    def templates(self) -> tuple[Json, list[Json]]:
        """A set's pod template and claim templates, as they go into its spec."""
        template = {key: value for key, value in (self.spec.get("template") or {}).items() if key != "$patch"}
        return template, self.spec.get("volumeClaimTemplates") or []

    @cached_property
    def labels(self) -> Mapping[str, str]:
        """The labels of a set's pod template; empty if it cannot be read."""
        try:
            return dict(self.spec["template"]["metadata"]["labels"])
        except (LookupError, TypeError, ValueError):
            return {}

    @cached_property
    def lasting_volumes(self) -> frozenset[str]:
        """The names of the volumes in a set's pod template whose content outlasts a pod."""
        try:
            return frozenset(
                volume["name"]
                for volume in self.spec["template"]["spec"]["volumes"]
                if any(
                    source for key, source in volume.items() if key not in ("name", "emptyDir", "ephemeral")
                )
            )
        except (LookupError, TypeError, AttributeError):
            return frozenset()

    @cached_property
    def claim_templates(self) -> dict[str, "ClaimTemplate"]:
        templates = map(ClaimTemplate.of, self.spec.get("volumeClaimTemplates") or ())
        return {template.name: template for template in templates}


@dataclass(frozen=True)
class ClaimTemplate:
    name: str
    manifest: Json = field(compare=False, repr=False)
    hash: str = field(compare=False)
    normalized: Json = field(repr=False)

    @classmethod
    def of(cls, manifest: Json) -> "ClaimTemplate":
        normalized = hashing.normalized({key: manifest[key] for key in ("metadata", "spec")})
        return cls(manifest["metadata"]["name"], manifest, hashing.claim_hash(manifest), normalized)

    @property
    def kind_of_volume(self) -> Json:
        """The part of the spec that an existing claim cannot change."""
        mutable = ("resources", "volumeAttributesClassName")
        return {key: value for key, value in self.normalized["spec"].items() if key not in mutable}

    @cached_property
    def kind_digest(self) -> str:
        return hashing.digest(self.kind_of_volume)


@dataclass(frozen=True)
class Revision:
    name: str
    content: Content
    number: int = field(default=0, compare=False)
    stands_for: str = field(default="", compare=False)
    strict: bool = field(default=True, compare=False)


class _Body(View, frozen=True):
    revision: int = 0
    data: Json | None = None


def revision_of(obj: Object) -> Revision:
    body = obj.view(_Body)
    stands_for = obj.annotations.get(names.STANDS_FOR, "")
    return Revision(
        obj.name, Content.of(body.data or {}), body.revision, stands_for, names.STRICT in obj.annotations
    )


def set_content(obj: Object) -> Content:
    """The content of the revision for a valid set's present templates."""
    spec = obj.derive_from_spec(checked).spec
    held: Json = {"template": {**hashing.go_template(spec.template), "$patch": "replace"}}
    if spec.volume_claim_templates:
        held["volumeClaimTemplates"] = [hashing.go_claim(claim) for claim in spec.volume_claim_templates]
    return Content.of({"spec": held})


def matching(
    history: Iterable[Revision], wanted: Content, last_updated: str, *, observed: bool
) -> Revision | None:
    """The revision that stands for `wanted`.

    `last_updated` is the status's updated revision. `observed` says that the status is for the present spec.
    """

    def stands_for_it(revision: Revision) -> bool:
        if wanted.digest in (revision.content.digest, revision.stands_for):
            return True
        # The looser matches below are only for a takeover. Later the revision has a digest, and any new field counts.
        if revision.name != last_updated or revision.stands_for:
            return False
        if observed and includes(hashing.normalized(wanted.data), hashing.normalized(revision.content.data)):
            return True  # Kuperator dropped them, be they new or misspelt
        return hashing.digest(_as_kuperator_sees(wanted.data)) == revision.content.digest

    found = filter(stands_for_it, history)
    return max(found, key=lambda revision: (revision.name == last_updated, revision.number), default=None)


def name_for(owner: str, content: Content, collisions: int) -> str:
    suffix = hashing.revision_hash(content.data, collisions)
    return f"{owner[: _MAX_NAME - len(suffix) - 1].rstrip('.')}-{suffix}"


def manifest(revision: Revision, labels: Mapping[str, str], collisions: int) -> Manifest:
    own_labels = {
        names.REVISION_HASH: revision.name.rpartition("-")[2],
        names.REVISION_COLLISION: str(collisions),
    }
    return {
        "metadata": {
            "name": revision.name,
            "labels": {**labels, **own_labels},
            "annotations": {names.STANDS_FOR: revision.content.digest, names.STRICT: "true"},
        },
        "revision": revision.number,
        # The API server keeps these bytes, and refuses later patches unless they are as Go would write them.
        "data": msgspec.Raw(hashing.go_json(revision.content.data)),
    }


def is_named_after(revision: str, owner: str) -> bool:
    prefix, _, suffix = revision.rpartition("-")
    fitted = owner[: _MAX_NAME - len(suffix) - 1]
    return prefix in (fitted, fitted.rstrip(".")) and re.fullmatch("[4-9bcdf]+", suffix) is not None


def expired(history: Collection[Revision], in_use: Collection[str], limit: int) -> list[Revision]:
    """The oldest unused revisions to delete, so that `limit` remain besides the current and the updated one."""
    unused = sorted(
        (revision for revision in history if revision.name not in in_use),
        key=lambda revision: revision.number,
    )
    return unused[: max(len(history) - limit - 2, 0)]


def _as_kuperator_sees(value: Any, parent: str = "", grandparent: str = "") -> Any:
    if isinstance(value, list):
        return [_as_kuperator_sees(item, parent, grandparent) for item in value]
    if not isinstance(value, dict) or parent in ("metadata", "nodeSelector", "matchLabels"):
        return value
    local = _NEWER_FIELDS_OF.get(parent) or _NEWER_FIELDS_OF.get(f"{grandparent}.{parent}")
    return {
        key: _as_kuperator_sees(item, key, parent)
        for key, item in value.items()
        if key not in _NEWER_FIELDS and key != local
    }
