"""The set's SyncContext, which builds the SetState from the caches and stores edits of the ID pool."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

import msgspec

from controller.collaset.admitted import patch_metadata, write_intact
from controller.collaset.api import names
from controller.collaset.api.canary import Progress
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, Version
from controller.collaset.api.rule_spec import RuleSet, rule_set_of
from controller.collaset.api.spec import Checked, Spec, checked, checked_or_none, has_replicas, pool_name
from controller.collaset.decide.claims import claim_deletion, displacement
from controller.collaset.decide.pod.lifecycle import Handshake
from controller.collaset.decide.rollout import Rollout
from controller.collaset.state.adoption import Outside
from controller.collaset.state.claims import Claim
from controller.collaset.state.decoration_scope import Decoration, Decorator, RolloutSlot, decoration_of
from controller.collaset.state.id_pool import MAX_BYTES, Edits, Entry, Pool
from controller.collaset.state.set_state import History, SetState, labels_of_new_pod
from controller.collaset.state.working_set import BY_ID, LeftOut, Start, WorkingSet, index_value
from controller.collaset.templates import revisions
from controller.collaset.templates.revisions import Revision
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import SyncContext, per_sync, per_write
from informers import Forbidden, Object, Resource, View


class _Revisions(View, frozen=True):
    updated_revision: str = ""


class _SetStatus(View, frozen=True):
    status: _Revisions = _Revisions()


class PoolFull(Forbidden):
    """The ResourceContext would grow beyond what etcd stores."""


class LifecycleContext(SyncContext):
    """The base context of every controller that moves pods through their lifecycle."""

    @per_sync
    def rule_sets(self) -> list[RuleSet]:
        return [obj.derive(rule_set_of) for obj in self.list(names.POD_TRANSITION_RULES)]

    @per_sync
    def time(self) -> float:
        return self.now().timestamp()

    def handshake(self, pod: Pod) -> Handshake:
        return Handshake(pod, self.rule_sets, self.time)


class SetContext(LifecycleContext):
    #: The spec's revision. Set by the stage `record_revision`, before which `state` cannot be read.
    #: After a rollback, `steer` replaces it with the last good one.
    updated: Revision | None = None
    #: Pods with an instance ID that the caches do not show, since they lack the control label. Set by `sync_pods`.
    uncached_pods: Sequence[Object] = ()
    #: None while the sync walks the whole set. Otherwise `pods`, `state` and `rollout` hold only these IDs.
    working_set: WorkingSet | None = None
    #: The moment at which the sync began to read pods and claims. Set by `choose_working_set`.
    start: Start | None = None
    # What stages have learnt from the API server, through the methods below `steer`.
    _admission_effects: Mapping[tuple[Version, Version], str | None] = MappingProxyType({})
    _rejected_decorations: Mapping[str, str] = MappingProxyType({})
    _resize_obstacles: Mapping[str, str] = MappingProxyType({})
    _node_labels: Mapping[str, Mapping[str, str]] = MappingProxyType({})

    @per_sync
    def checked(self) -> Checked:
        """The validated spec, with the present count if `replicas` is left out. Raises InvalidSpec."""
        valid = self.object.derive_from_spec(checked)
        if has_replicas(self.object):
            return valid
        return replace(valid, spec=msgspec.structs.replace(valid.spec, replicas=self._present_count()))

    def _present_count(self) -> int:
        entries = self.pool.entries(self.name)
        count = sum(entry.is_replica(entries) for entry in entries.values())
        count += sum(pod.live and pod.id not in entries for pod in self.pods)
        # An autoscaler never scales up from 0, so a new set starts with one pod.
        return count if count or self.status.get("currentRevision") else 1

    @property
    def spec(self) -> Spec:
        return self.checked.spec

    def in_working_set(self, resource: Resource) -> Sequence[Object]:
        """The set's pods or claims that this sync looks at. Those without an ID are always among them."""
        if self.working_set is None:
            return self.owned(resource)
        ids = (None, *self.working_set.ids)
        return self.indexed(resource, BY_ID, (index_value(self.object.uid, each) for each in ids))

    def ownerless(self, resource: Resource) -> Sequence[Object]:
        """The namespace's pods or claims that have no controller."""
        return self.indexed(resource, BY_ID, [self.namespace])

    @property
    def left_out(self) -> LeftOut:
        return self.working_set.left_out if self.working_set else LeftOut()

    def walk_all(self) -> None:
        """Makes the rest of this sync look at every pod, claim and ID."""
        if self.working_set is not None:
            self.working_set = None
            del self.pods, self.state, self.rollout

    @per_write
    def pods(self) -> Sequence[Pod]:
        return [obj.derive(Pod) for obj in self.in_working_set(PODS)]

    @per_sync
    def decorations(self) -> list[Decoration]:
        return [obj.derive(decoration_of) for obj in self.list(names.POD_DECORATIONS)]

    @property
    def pool_object(self) -> Object | None:
        return self.get(names.RESOURCE_CONTEXTS, pool_name(self.object))

    @property
    def pool(self) -> Pool:
        obj = self.pool_object
        return obj.derive(Pool) if obj else Pool()

    @per_write
    def state(self) -> SetState:
        """The set's state, including this sync's writes so far."""
        pods, stored = self.pods, self.pool.entries(self.name)
        entries = stored
        if self.working_set is not None:
            entries = {key: stored[key] for key in sorted(self.working_set.ids) if key in stored}
        return SetState(
            name=self.name,
            checked=self.checked,
            now=self.time,
            history=self._history(pods, entries),
            pods=pods,
            claims=[obj.derive(Claim) for obj in self.in_working_set(PERSISTENT_VOLUME_CLAIMS)],
            entries=entries,
            foreign=self.pool.foreign(self.name),
            left_out=self.left_out,
            stored_ids=stored.keys(),
            decorator=Decorator(self.name, self.decorations, self.rollout_slots),
            rule_sets=self.rule_sets,
            outside=Outside(
                self.object,
                every=lambda kind: [*self.list(kind), *self._uncached(kind)],
                ownerless=lambda kind: [
                    *self.ownerless(kind),
                    *(obj for obj in self._uncached(kind) if obj.controller is None),
                ],
            ),
            admission_effects=self._admission_effects,
            rejected_decorations=self._rejected_decorations,
            resize_obstacles=self._resize_obstacles,
            node_labels=self._node_labels,
        )

    def _uncached(self, resource: Resource) -> Sequence[Object]:
        return self.uncached_pods if resource == PODS else ()

    @per_write
    def rollout(self) -> Rollout:
        return Rollout(self.state)

    @property
    def progress(self) -> Progress | None:
        return msgspec.convert(self.status.get("rollout"), Progress) if "rollout" in self.status else None

    def steer(self, spec: Spec, revision: Revision) -> None:
        """Makes the rest of this sync work towards another spec and revision than the stored spec's."""
        self.checked, self.updated = replace(self.checked, spec=spec), revision
        del self.state, self.rollout

    def learn_admission_effects(self, effects: Mapping[tuple[Version, Version], str | None]) -> None:
        self._admission_effects = effects
        del self.state, self.rollout

    def learn_resize_obstacles(self, obstacles: Mapping[str, str]) -> None:
        self._resize_obstacles = obstacles
        del self.state, self.rollout

    def learn_node_labels(self, labels: Mapping[str, Mapping[str, str]]) -> None:
        self._node_labels = labels
        del self.state, self.rollout

    def reject_decorations(self, answers: Mapping[str, str]) -> None:
        """Makes the rest of this sync avoid the decoration revisions that the API server rejected."""
        self._rejected_decorations = answers
        del self.state, self.rollout

    def object_of(self, item: Pod | Claim) -> Object:
        resource = PODS if isinstance(item, Pod) else PERSISTENT_VOLUME_CLAIMS
        obj = self.get(resource, item.name)
        # The cache view is fixed during a sync, so only the sync's own delete can remove an object.
        assert obj is not None, f"{item} was deleted by this sync"
        return obj

    def set_labels(self, item: Pod | Claim, labels: Mapping[str, str | None]) -> None:
        patch_metadata(self, self.object_of(item), {"labels": labels})

    def save_pool(self, edits: Edits) -> None:
        """Stores edits of the ID pool. The resourceVersion check protects other sets that share the pool."""
        if not edits:
            return
        pool, obj = self.pool, self.pool_object
        own, foreign = pool.entries(self.name), pool.foreign(self.name)
        edits = {key: entry for key, entry in edits.items() if entry != own.get(key) or key in foreign}
        if not edits:
            return
        if self.working_set is not None:  # a new ID joins it
            self.working_set = replace(self.working_set, ids=self.working_set.ids.union(edits))
        contexts = pool.edited(self.name, edits)
        grows = any(entry is not None and key not in own for key, entry in edits.items())
        if grows and len(msgspec.json.encode(contexts)) > MAX_BYTES:
            raise PoolFull(
                f"ResourceContext {pool_name(self.object)} cannot hold {len(contexts)} IDs: "
                "lower spec.replicas, or split the pods over sets with separate contexts"
            )
        if obj is None:
            self.create_pool(contexts)
        elif contexts or self.pool_is_needed(obj):
            self._patch_pool(obj, contexts)
        else:
            self.delete(obj, if_unchanged=True)

    def create_pool(self, contexts: list[Json]) -> Object:
        manifest = {"metadata": {"name": pool_name(self.object)}, "spec": {"contexts": contexts}}
        return write_intact(
            self,
            f"ResourceContext {pool_name(self.object)}",
            write=lambda: self.create(names.RESOURCE_CONTEXTS, manifest, owned=False),
            dry_run=lambda: self.check(names.RESOURCE_CONTEXTS, manifest),
            fault_of=partial(_pool_fault, contexts),
            undo=lambda stored: self.delete(stored, if_unchanged=True),
        )

    def _patch_pool(self, obj: Object, contexts: list[Json]) -> None:
        patch, before = {"spec": {"contexts": contexts}}, obj.derive(Pool)
        write_intact(
            self,
            f"ResourceContext {obj.name}",
            write=lambda: self.patch(obj, patch),
            dry_run=lambda: self.check_patch(obj, patch),
            fault_of=partial(_pool_fault, contexts),
            undo=lambda stored: self.patch(stored, {"spec": {"contexts": before.edited(self.name, {})}}),
        )

    def pool_is_needed(self, pool: Object) -> bool:
        claims = self.list(PERSISTENT_VOLUME_CLAIMS)
        return any(owner.uid == pool.uid for claim in claims for owner in claim.owners)

    def delete_unused_pool(self) -> None:
        pool = self.pool_object
        if pool is not None and self.pool.is_empty and not self.pool_is_needed(pool):
            self.delete(pool, if_unchanged=True)

    def claim_owners(self) -> list[Json]:
        """The owner references for a claim. One that must outlive the set has the pool as a second owner.

        Otherwise a foreground deletion of the set would remove the claim before any finalizer could object.
        """
        pool = self.pool_object
        if pool is None or not claim_deletion.outlive_set(self.object):
            return [self.owner_reference]
        return [self.owner_reference, reference_to(names.RESOURCE_CONTEXTS, pool.name, pool.uid)]

    def _history(self, pods: Sequence[Pod], entries: Mapping[int, Entry]) -> History:
        assert self.updated is not None, "the revision is recorded before anything is decided"
        known = {obj.name: obj.derive(revisions.revision_of) for obj in self.owned(CONTROLLER_REVISIONS)}
        known.setdefault(self.updated.name, self.updated)
        current = self.status.get("currentRevision")
        displaces = current in known and displacement.between(known[current].content, self.updated.content)
        # Scaling to 0 must not make a revision good that is being judged, or has failed.
        is_judged = "rollout" in self.status
        if not (pods or self.left_out.count or displaces or is_judged) and all(
            entry.fresh for entry in entries.values()
        ):
            current = self.updated.name  # nothing runs, so there is nothing to hold back
        elif current not in known:
            counts = Counter(pod.version.revision for pod in pods if pod.version.revision in known)
            current = max(counts, key=lambda name: counts[name], default=self.updated.name)
        rolls_back = self.spec.update_strategy.rollback_on_failure and is_judged
        rejected = self.status.get("failedRevisions", ()) if rolls_back else ()
        return History(known, str(current), self.updated.name, self.decoration_revision, rejected)

    def decoration_revision(self, name: str) -> Revision | None:
        obj = self.get(CONTROLLER_REVISIONS, name) if name else None
        return obj.derive(revisions.revision_of) if obj else None

    def rollout_slots(self) -> list[RolloutSlot]:
        pods = {
            (obj.controller.uid, found.id): found
            for obj in self.list(PODS)
            if obj.controller and (found := obj.derive(Pod)).live
        }
        rollout_slots = []
        for owner in self.list(names.COLLA_SETS):
            valid = checked_or_none(owner)
            pool = self.get(names.RESOURCE_CONTEXTS, pool_name(owner))
            if valid is None or pool is None:
                continue
            updated = owner.view(_SetStatus).status.updated_revision
            for entry in pool.derive(Pool).entries(owner.name).values():
                if not (entry.scaling_in or entry.surge or entry.discarded) and entry.origin is None:
                    pod = pods.get((owner.uid, entry.id))
                    labels = pod.labels if pod else labels_of_new_pod(valid, entry.id)
                    version = entry.version
                    rollout_slots.append(
                        RolloutSlot(
                            owner.name,
                            entry.id,
                            labels,
                            version.decorations,
                            pod,
                            version.revision == updated,
                        )
                    )
        return rollout_slots


def _pool_fault(contexts: list[Json], stored: Object) -> str:
    lacking = stored.derive(Pool).first_lacking(contexts)
    return "" if lacking is None else f"ID {lacking} in spec.contexts is not stored as it was sent"


def reference_to(resource: Resource, name: str, uid: str) -> Json:
    """An owner reference without the controller flag."""
    return {"apiVersion": resource.api_version, "kind": resource.kind, "name": name, "uid": uid}


def owners_without(obj: Object, *resources: Resource) -> list[Json]:
    kinds = {(resource.api_version, resource.kind) for resource in resources}
    return [
        msgspec.to_builtins(owner) for owner in obj.owners if (owner.api_version, owner.kind) not in kinds
    ]
