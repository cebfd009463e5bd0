"""Volume claims: which one serves a template, and how it is made or grown."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from controller.collaset import hashing, names
from controller.collaset.fields import Json
from controller.collaset.pods import instance_id
from controller.collaset.render import first_difference
from controller.collaset.revisions import ClaimTemplate, Revision
from controller.kube.quantity import parse_quantity
from informers import Manifest, Object, View

_ATTRIBUTES = "volumeAttributesClassName"


class _Status(View, frozen=True):
    phase: str = ""


class _Body(View, frozen=True):
    spec: Json
    status: _Status = _Status()


class Claim:
    """What is known of one version of a PersistentVolumeClaim."""

    def __init__(self, obj: Object) -> None:
        body = obj.view(_Body)
        self.name = obj.name
        self.labels = obj.labels
        self.annotations = obj.annotations
        self.terminating = obj.deleting
        self.finalizers = obj.finalizers
        self.created = obj.created.timestamp() if obj.created else 0.0
        self.id = instance_id(obj.labels.get(names.INSTANCE_ID))
        self.hash = obj.labels.get(names.CLAIM_HASH, "")
        self.spec = body.spec
        self.bound = body.status.phase == "Bound"
        #: A memo, by template hash: every claim of a set that was taken over is asked about at each sync.
        self.misfits: dict[str, str] = {}

    def template(self, set_name: str) -> str:
        """Claims from early releases have their template's name only in their own."""
        labelled = self.labels.get(names.CLAIM_TEMPLATE)
        return labelled or self.name.removeprefix(f"{set_name}-").rpartition("-")[0]

    def __repr__(self) -> str:
        return f"<claim {self.name}>"


def misfit(claim: Claim, template: ClaimTemplate) -> str:
    """The field that keeps the claim from serving the template, or nothing.

    A hash that differs proves nothing, since it may be another program's; a mistake here costs the data.
    """
    if claim.hash == template.hash:
        return ""
    if template.hash not in claim.misfits:
        claim.misfits[template.hash] = _misfit(claim, template)
    return claim.misfits[template.hash]


def _misfit(claim: Claim, template: ClaimTemplate) -> str:
    size = claim.spec.get("resources", {}).get("requests", {}).get("storage", 0)
    if hashing.claim_hash(_resized(template.manifest, size)) == claim.hash:
        # It was made from this template but for the size, whatever admission changed in it.
        # One that was grown, or made after its template grew, stays through a rollback.
        shrinks = (
            _size(claim.spec) > _size(template.manifest["spec"]) and names.GROWN not in claim.annotations
        )
        return "spec.resources.requests.storage" if shrinks else ""
    present = hashing.meaning(claim.spec)
    for field, wanted in template.meaning["spec"].items():
        if field not in ("resources", _ATTRIBUTES) and not _includes(present.get(field), wanted):
            return first_difference(present.get(field), wanted, f"spec.{field}")
    return ""


def best_for(
    template: ClaimTemplate, candidates: Iterable[Claim], last_mounted: Iterable[str]
) -> Claim | None:
    """Among an ID's claims of this template's name, the one that its next pod should mount."""
    fitting = (claim for claim in candidates if not misfit(claim, template))
    return max(
        fitting,
        key=lambda claim: (
            claim.name in last_mounted,
            claim.hash == template.hash,
            claim.created,
            claim.name,
        ),
        default=None,
    )


def amendment(claim: Claim, template: ClaimTemplate) -> Json:
    """The merge patch that brings a fitting claim up to its template; empty if it needs none."""
    if claim.hash == template.hash or misfit(claim, template):
        return {}
    grows = _size(claim.spec) < _size(template.manifest["spec"])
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
        annotations[names.GROWN] = "true"
        size = template.manifest["spec"]["resources"]["requests"]["storage"]
        spec["resources"] = {"requests": {"storage": size}}
    return {**patch, "spec": spec} if spec else patch


def claim_manifest(
    template: ClaimTemplate, set_name: str, instance: int, selected: Mapping[str, str]
) -> Manifest:
    """`selected` are the labels that make the set's selector match."""
    given = template.manifest["metadata"]
    labels = {
        **(given.get("labels") or {}),
        **selected,
        names.CONTROL: "true",
        names.INSTANCE_ID: str(instance),
        names.CLAIM_TEMPLATE: template.name,
        names.CLAIM_HASH: template.hash,
    }
    metadata = {field: given[field] for field in ("annotations", "finalizers") if given.get(field)}
    return {
        "metadata": {**metadata, "generateName": f"{set_name}-{template.name}-", "labels": labels},
        "spec": template.manifest["spec"],
    }


def follows_growth(template: ClaimTemplate, history: Iterable[Revision]) -> bool:
    """Whether a rollback could ask for a smaller claim. One made now must outlast that, as a grown one does."""
    earlier = (revision.content.claim_templates.get(template.name) for revision in history)
    return any(each and _size(each.manifest["spec"]) < _size(template.manifest["spec"]) for each in earlier)


def _includes(present: object, wanted: object) -> bool:
    """The API server may have added defaults."""
    if isinstance(present, dict) and isinstance(wanted, dict):
        return all(_includes(present.get(key), value) for key, value in wanted.items())
    if isinstance(present, list) and isinstance(wanted, list):
        return len(present) == len(wanted) and all(item in present for item in wanted)
    return present == wanted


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
