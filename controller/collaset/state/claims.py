"""Volume claims: which one serves a template, and how it is made or grown."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import parse_number
from controller.collaset.templates import hashing
from controller.collaset.templates.revisions import ClaimTemplate
from controller.kube.jsondiff import first_difference, includes
from controller.kube.quantity import parse_quantity
from informers import Manifest, Object, View

_ATTRIBUTES = "volumeAttributesClassName"
# A wrong value in one of these keeps a claim from ever getting a volume.
_SOURCES = ("storageClassName", "selector", "dataSource")


class _Status(View, frozen=True):
    phase: str = ""


class _Body(View, frozen=True):
    spec: Json
    status: _Status = _Status()


class Claim:
    """A parsed view of a PersistentVolumeClaim, computed once for each resourceVersion."""

    def __init__(self, obj: Object) -> None:
        body = obj.view(_Body)
        self.name = obj.name
        self.uid = obj.uid
        self.labels = obj.labels
        self.annotations = obj.annotations
        self.terminating = obj.deleting
        self.finalizers = obj.finalizers
        self.created = obj.created.timestamp() if obj.created else 0.0
        self.id = parse_number(obj.labels.get(names.INSTANCE_ID))
        self.hash = obj.labels.get(names.CLAIM_HASH, "")
        self.spec = body.spec
        self.bound = body.status.phase == "Bound"
        #: It has never had a volume, so it holds no data.
        self.blank = body.status.phase in ("", "Pending") and not body.spec.get("volumeName")
        self.last_pod = obj.annotations.get(names.LAST_POD, "")
        self.given_up_for = obj.annotations.get(names.GIVEN_UP_FOR, "")
        self.given_up_as = obj.annotations.get(names.GIVEN_UP_AS, "")
        self.times_taken_back = parse_number(obj.annotations.get(names.TAKEN_BACK)) or 0
        #: Caches `mismatched_field` by template hash. After a takeover, each sync asks it of every claim.
        self.mismatches: dict[str, str] = {}

    def template(self, set_name: str) -> str:
        """The name of the claim's template. Early releases recorded it only in the claim's name."""
        labelled = self.labels.get(names.CLAIM_TEMPLATE)
        return labelled or self.name.removeprefix(f"{set_name}-").rpartition("-")[0]

    def __repr__(self) -> str:
        return f"<claim {self.name}>"


def mismatched_field(claim: Claim, template: ClaimTemplate) -> str:
    """The field in which the claim does not fit the template, or "" if it fits.

    A different hash proves nothing, since another program may have computed it, and a mistake costs the data.
    The size of a claim with a volume never matters: a smaller one is grown, and a larger one is kept.
    """
    if claim.hash == template.hash:
        return ""
    if template.hash not in claim.mismatches:
        claim.mismatches[template.hash] = _mismatched_field(claim, template)
    return claim.mismatches[template.hash]


def _mismatched_field(claim: Claim, template: ClaimTemplate) -> str:
    # An unbound claim cannot be changed, and the value that the edit corrects may be what keeps it unbound.
    if claim.blank and _size(claim.spec) != _size(template.manifest["spec"]):
        return "spec.resources.requests.storage"
    size = claim.spec.get("resources", {}).get("requests", {}).get("storage", 0)
    if hashing.claim_hash(_resized(template.manifest, size)) == claim.hash:
        return ""  # it was made from this template but for the size, whatever admission changed in it
    present = hashing.normalized(claim.spec)
    for field, wanted in template.kind_of_volume.items():
        if not includes(present.get(field), wanted, any_order=True):
            return first_difference(present.get(field), wanted, f"spec.{field}")
    removed = (field for field in _SOURCES if field in present and field not in template.kind_of_volume)
    return next((f"spec.{field}" for field in removed), "") if claim.blank else ""


def best_for(
    template: ClaimTemplate, candidates: Iterable[Claim], last_mounted: Iterable[str]
) -> Claim | None:
    """Among an ID's claims of this template's name, the one that its next pod should mount."""
    fitting = (claim for claim in candidates if not mismatched_field(claim, template))
    return max(
        fitting,
        key=lambda claim: (
            claim.name in last_mounted,
            claim.hash == template.hash or was_given_up_as(claim, template),
            not claim.given_up_for,
            claim.times_taken_back,
            claim.created,
            claim.name,
        ),
        default=None,
    )


def was_given_up_as(claim: Claim, template: ClaimTemplate) -> bool:
    """Whether the claim was given up from a template with these immutable fields.

    The hash label cannot tell, because it is not updated by edits that leave the claim as it is.
    """
    return bool(claim.given_up_as) and claim.given_up_as == template.kind_digest


def is_large_enough(claim: Claim, template: ClaimTemplate) -> bool:
    return _size(claim.spec) >= _size(template.manifest["spec"])


def amendment(claim: Claim, template: ClaimTemplate) -> Json:
    """The merge patch that brings a fitting claim up to its template; empty if it needs none."""
    # The hash does not prove the size: admission may have taken the new size out of an earlier patch.
    grows = not is_large_enough(claim, template)
    if (claim.hash == template.hash and not grows) or mismatched_field(claim, template):
        return {}
    attributes = template.manifest["spec"].get(_ATTRIBUTES)
    spec: Json = {_ATTRIBUTES: attributes} if attributes and attributes != claim.spec.get(_ATTRIBUTES) else {}
    if (grows or spec) and not claim.bound:
        return {}  # the API server changes the spec only of bound claims
    given = template.manifest["metadata"]
    labels = _missing(claim.labels, given.get("labels"))
    annotations = _missing(claim.annotations, given.get("annotations"))
    if not (grows or spec or labels or annotations):
        return {}
    patch: Json = {
        "metadata": {"labels": {**labels, names.CLAIM_HASH: template.hash}, "annotations": annotations}
    }
    if grows:
        size = template.manifest["spec"]["resources"]["requests"]["storage"]
        spec["resources"] = {"requests": {"storage": size}}
    return {**patch, "spec": spec} if spec else patch


def claim_manifest(
    template: ClaimTemplate, set_name: str, instance_id: int, selected: Mapping[str, str]
) -> Manifest:
    """The manifest of a new claim. `selected` are the labels that the set's selector needs."""
    given = template.manifest["metadata"]
    labels = {
        **(given.get("labels") or {}),
        **selected,
        names.CONTROL: "true",
        names.INSTANCE_ID: str(instance_id),
        names.CLAIM_TEMPLATE: template.name,
        names.CLAIM_HASH: template.hash,
    }
    metadata = {"finalizers": given["finalizers"]} if given.get("finalizers") else {}
    metadata["annotations"] = {**(given.get("annotations") or {}), names.CLAIM_OF: set_name}
    return {
        "metadata": {**metadata, "generateName": f"{set_name}-{template.name}-", "labels": labels},
        "spec": template.manifest["spec"],
    }


def _missing(present: Mapping[str, str], wanted: Mapping[str, str] | None) -> dict[str, str]:
    return {
        key: value for key, value in (wanted or {}).items() if key not in present or present[key] != value
    }


def _size(spec: Json) -> Decimal:
    return parse_quantity(spec.get("resources", {}).get("requests", {}).get("storage", 0))


def _resized(manifest: Json, size: str) -> Json:
    resources = manifest["spec"]["resources"]
    requests = {**resources["requests"], "storage": size}
    return {**manifest, "spec": {**manifest["spec"], "resources": {**resources, "requests": requests}}}
