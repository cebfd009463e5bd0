"""Creates the claims and the pod of an ID: once only, and only as the set needs them."""

from collections.abc import Mapping

from controller.collaset.actions.pod_manifests import pod_manifest
from controller.collaset.admitted import metadata_fault, patch_metadata, write_intact
from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.context import SetContext, owners_without
from controller.collaset.decide import scaling, template_checks
from controller.collaset.decide.claims import naming
from controller.collaset.state.claims import Claim, claim_manifest
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates.revisions import ClaimTemplate
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from informers import AlreadyExists, Conflict, Invalid, Manifest, Object

_POD_LABELS = (names.CONTROL, names.INSTANCE_ID, names.REVISION, *names.REMOVAL_LABELS, names.ORPHANED)
_CLAIM_LABELS = (names.CONTROL, names.INSTANCE_ID, names.CLAIM_TEMPLATE, names.CLAIM_HASH)


class PodMaker:
    """Creates the claims and the pod of one ID. Several threads call it, each for another ID."""

    def __init__(self, ctx: SetContext, state: SetState, version: Version) -> None:
        self._ctx, self._state, self._version = ctx, state, version
        self._claim_owners = ctx.claim_owners()
        self._stamp = ops.stamp(state.now)
        #: The names of the pods that it created, by ID. An ID whose pod turned out to exist has none.
        self.made: dict[int, str] = {}

    def __call__(self, instance: Instance) -> None:
        ctx, state = self._ctx, self._state
        strict = template_checks.is_strict(state, instance)
        if strict and (refusal := template_checks.unknown_field(state, self._version)):
            raise Invalid(refusal)
        wanted = scaling.claims_for(state, instance, self._version)
        if not all(claim for _, claim in wanted):
            # Create no claims for a pod whose name is taken: they would displace the claims of the pod that has it.
            name = pod_manifest(state, self._version, instance.id, {})["metadata"].get("name")
            if name and ctx.get(PODS, name):
                raise AlreadyExists(f"pod {name} already exists and does not belong to this set")
        claims = {
            template.name: claim or self._new_claim(instance, template, strict) for template, claim in wanted
        }
        origin = None if instance.origin_id is None else state.instances[instance.origin_id].pod
        mounts = {volume: claim.name for volume, claim in claims.items()}
        manifest = self._manifest(instance, mounts, origin)
        first = claims[min(claims)] if claims else None
        if first is not None:
            manifest["metadata"]["annotations"][names.LAST_POD] = first.last_pod
        if first is not None and not state.spec.sequential:
            pod = self._create_on(first, manifest, mounts, strict)
        else:
            pod = self._create_pod(manifest, mounts, strict)
        if pod is not None:
            self.made[instance.id] = pod.name
            if origin is not None:
                message = f"created pod {pod.name} to replace {origin.name}"
                ctx.event("ReplacePod", message, about=ctx.object_of(origin))

    def _new_claim(self, instance: Instance, template: ClaimTemplate, strict: bool) -> Claim:
        """Creates the claim, or finds the one that an earlier try or another operator created."""
        ctx, state = self._ctx, self._state
        manifest = claim_manifest(template, state.name, instance.id, state.checked.selected_labels)
        metadata = manifest["metadata"]
        metadata["ownerReferences"] = self._claim_owners
        free = naming.claim_names(state, ctx.object.uid, instance.id, template)
        while True:
            metadata["name"] = next(free)
            obj = ctx.get(PERSISTENT_VOLUME_CLAIMS, metadata["name"]) or self._create_claim(manifest, strict)
            if self._is_for(instance, obj):
                return self._restored(obj, metadata).derive(Claim)

    def _create_claim(self, manifest: Manifest, strict: bool) -> Object:
        try:
            return self._ctx.create(PERSISTENT_VOLUME_CLAIMS, manifest, strict=strict)
        except AlreadyExists:
            name = manifest["metadata"]["name"]
            if found := self._ctx.read(PERSISTENT_VOLUME_CLAIMS, name):
                return found
            raise Conflict(f"claim {name} came and went") from None

    def _is_for(self, instance: Instance, obj: Object) -> bool:
        """Whether the claim that holds a wanted name is the one for the ID's next pod."""
        claim, ours = obj.derive(Claim), self._ctx.controls(obj)
        if claim.terminating or (obj.controller and not ours):
            return False
        unseen = ours and claim.id == instance.id and claim.name not in self._state.claims_by_name
        return unseen or not (naming.has_served_before(claim) or claim.name in self._state.mounted_names)

    def _restored(self, obj: Object, sent: Json) -> Object:
        """Puts back what admission changed. The claim is not deleted for it, since it may have a volume already."""
        wanted = {
            "labels": {key: sent["labels"][key] for key in _CLAIM_LABELS},
            "ownerReferences": [
                *self._claim_owners,
                *owners_without(obj, names.COLLA_SETS, names.RESOURCE_CONTEXTS),
            ],
        }
        if fault := metadata_fault(wanted, obj):
            obj = patch_metadata(self._ctx, obj, wanted)
            message = f"admission changed the new claim {obj.name}, which was corrected: {fault}"
            self._ctx.event("MetadataRestored", message, warning=True)
        return obj

    def _manifest(self, instance: Instance, mounts: Mapping[str, str], origin: Pod | None) -> Manifest:
        manifest = pod_manifest(self._state, self._version, instance.id, mounts)
        labels = manifest["metadata"]["labels"]
        labels[names.CREATING if instance.entry.fresh else names.COMPLETING] = self._stamp
        if origin is not None:
            labels[names.PAIR_ORIGIN_NAME] = origin.name
        return manifest

    def _create_on(
        self, claim: Claim, manifest: Manifest, mounts: Mapping[str, str], strict: bool
    ) -> Object | None:
        """Creates the pod under a name that its claim decides, so that two never share it. None if it exists."""
        # The cache of claims may be ahead of that of pods.
        if claim.last_pod and self._mounts(claim.last_pod, claim):
            return None
        free = naming.pod_names(self._state, claim)
        while True:
            name = next(free)
            try:
                named = {**manifest, "metadata": {**manifest["metadata"], "name": name}}
                return self._create_pod(named, mounts, strict)
            except AlreadyExists:
                if self._mounts(name, claim):
                    return None

    def _mounts(self, name: str, claim: Claim) -> bool:
        """Asks the API server whether the set has a pod of this name on the claim. Raises if it is another's."""
        obj = self._ctx.read(PODS, name)
        if obj is None or obj.derive(Pod).finished or claim.name not in obj.derive(Pod).claims.values():
            return False
        if not self._ctx.controls(obj):
            raise AlreadyExists(f"pod {name}, which is not the set's, mounts claim {claim.name}")
        return True

    def _create_pod(self, manifest: Manifest, mounts: Mapping[str, str], strict: bool) -> Object:
        ctx, metadata = self._ctx, manifest["metadata"]
        if metadata.get("name") in self._state.spec.scale_strategy.pod_to_delete:
            metadata["annotations"][names.SUCCESSOR] = "true"
        return write_intact(
            ctx,
            f"each new pod of revision {self._version.revision}",
            write=lambda: ctx.create(PODS, manifest, strict=strict),
            dry_run=lambda: ctx.check(PODS, manifest, strict=strict),
            fault_of=lambda obj: self._fault(metadata, mounts, obj),
            undo=ctx.delete,
        )

    def _fault(self, sent: Json, mounts: Mapping[str, str], obj: Object) -> str:
        """What keeps an admitted pod from being the set's pod for its ID, or ""."""
        keys = (*scaling.unselected_labels(self._state, obj.labels), *_POD_LABELS)
        notes = [names.DECORATION_REVISIONS] if self._version.decorations else []
        wanted = {
            "labels": {key: sent["labels"].get(key) for key in keys},
            "annotations": {key: sent["annotations"][key] for key in notes},
            "ownerReferences": [self._ctx.owner_reference],
        }
        lost = (
            f"its volume {volume} does not mount the ID's claim"
            for volume, claim in mounts.items()
            if obj.derive(Pod).claims.get(volume) != claim
        )
        return metadata_fault(wanted, obj) or next(lost, "")
