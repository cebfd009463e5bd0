"""A snapshot of one set. Every decision in `decide/` is a function of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import msgspec

from controller.collaset.api import names
from controller.collaset.api.pods import Pod, Version
from controller.collaset.api.rule_spec import RuleSet
from controller.collaset.api.spec import Checked
from controller.collaset.state.adoption import Outside
from controller.collaset.state.claims import Claim
from controller.collaset.state.decoration_choice import Choice, Chooser, with_decoration
from controller.collaset.state.decoration_scope import Decorator
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.ordering import healthiest
from controller.collaset.state.working_set import LeftOut
from controller.collaset.templates.render import Recipe
from controller.collaset.templates.revisions import Content, Revision
from controller.kube.jsondiff import merge_patch, patched
from controller.runtime import per_sync


class Instance(msgspec.Struct, eq=False, gc=False):
    """An instance ID with its pool entry, pods and claims. Without a live pod it is a placeholder."""

    id: int
    entry: Entry
    pod: Pod | None = None
    #: Other pods with this ID: terminating, finished or duplicate.
    others: tuple[Pod, ...] = ()
    claims: Sequence[Claim] = ()
    #: The other half of a replace pair, set only if both entries name each other.
    replacement_id: int | None = None
    origin_id: int | None = None

    @property
    def version(self) -> Version:
        return self.entry.version if self.pod is None else self.pod.version

    @property
    def next_version(self) -> Version:
        """The version in the entry, unless that was stored ahead of an update which has yet to begin."""
        is_early = self.entry.ahead and self.pod is not None and not self.pod.undergoing
        return self.version if is_early else self.entry.version

    @property
    def may_go_back(self) -> bool:
        """Whether an ID whose pod was deleted for an update has no data that the new version may have written."""
        return self.entry.recreating and not (self.entry.ahead and self.claims)

    @property
    def removed(self) -> bool:
        """Whether the pod is gone for good, so that the ID only waits to be freed."""
        return self.pod is None and (self.entry.scaling_in or self.entry.discarded)

    def to_remember(self, mounts: Iterable[Claim | None]) -> tuple[str, ...]:
        """The value of `Entry.mounted` for these claims: empty unless the ID has other claims too."""
        chosen = tuple(sorted(claim.name for claim in mounts if claim))
        return chosen if len(self.claims) > len(chosen) else ()


@dataclass(frozen=True)
class History:
    #: The set's own revisions, by name.
    revisions: Mapping[str, Revision]
    current: str
    updated: str
    decoration_revision: Callable[[str], Revision | None]
    #: Revisions that have failed. Their pods go on returning to `current` while a later template is tried.
    rejected: Collection[str] = ()

    def kept(self, revision: str) -> str:
        """The revision for a pod that has this one, and is outside the update's scope."""
        return self.current if revision in self.rejected else revision


@dataclass
class SetState:
    """A set's spec, revisions, pods, claims and IDs at one moment.

    It may hold only the sync's working set. So whatever counts pods must add those that are `left_out`.
    """

    name: str
    checked: Checked
    now: float
    history: History
    pods: Sequence[Pod]
    claims: Sequence[Claim]
    entries: Mapping[int, Entry]
    #: IDs that other sets hold in the same pool.
    foreign: frozenset[int]
    left_out: LeftOut
    #: All of the set's IDs in the pool, including those that are left out.
    stored_ids: Collection[int]
    decorator: Decorator
    rule_sets: Sequence[RuleSet]
    outside: Outside
    #: For a metadata change between two versions: the field for which admission makes a new pod necessary,
    #: or "". None if the API server refused the dry runs.
    admission_effects: Mapping[tuple[Version, Version], str | None]
    #: Only for `kubestage plan`: the claim names and pod UIDs that the proposed consent annotation covers.
    #: They do not record that consent yet.
    consented: frozenset[str] = frozenset()
    #: The API server's rejections, by the name of the decoration revision.
    rejected_decorations: Mapping[str, str] = field(default_factory=dict)
    #: By UID, why a pod cannot be resized, or "". A pod is missing until the API server has been asked.
    resize_obstacles: Mapping[str, str] = field(default_factory=dict)
    #: The labels of the pods' nodes, by name. They are read only to choose pods for a scale-in.
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    instances: dict[int, Instance] = field(init=False)
    #: The instances that count towards `replicas`. A replace pair counts once, as its origin.
    counted: list[Instance] = field(init=False)

    def __post_init__(self) -> None:
        self.spec = self.checked.spec
        self.claims_by_name = {claim.name: claim for claim in self.claims}
        self.claims_by_id: dict[int | None, list[Claim]] = defaultdict(list)
        for claim in self.claims:
            self.claims_by_id[claim.id].append(claim)
        self.instances = {
            instance_id: Instance(instance_id, entry, claims=self.claims_by_id.get(instance_id, ()))
            for instance_id, entry in self.entries.items()
        }
        #: Pods whose ID is missing, or is not one of the set's.
        self.unassigned_pods = [pod for pod in self.pods if not self._assign_to_instance(pod)]
        self.counted = [instance for instance in self.instances.values() if self._counts(instance)]
        self._to_delete = frozenset(self.spec.scale_strategy.pod_to_delete)
        self._to_exclude = frozenset(self.spec.scale_strategy.pod_to_exclude)
        self._recipes: dict[Version, Recipe | None] = {}
        self._choices: dict[tuple[Version, Version | None], Choice] = {}

    @property
    def size(self) -> int:
        """How many IDs count towards `replicas`."""
        return len(self.counted) + self.left_out.count

    def edited(self, edits: Edits) -> "SetState":
        """The state as it will be once the pool has these edits."""
        entries = {**self.entries, **edits}
        kept = {key: entry for key, entry in sorted(entries.items()) if entry}
        return replace(self, entries=kept, stored_ids={*self.stored_ids} - edits.keys())

    def replacement_of(self, instance: Instance) -> Instance | None:
        return None if instance.replacement_id is None else self.instances[instance.replacement_id]

    def named_for_deletion(self, pod: Pod | None) -> bool:
        return pod is not None and pod.name in self._to_delete and names.SUCCESSOR not in pod.annotations

    def asked_to_exclude(self, pod: Pod | None) -> bool:
        return pod is not None and (pod.name in self._to_exclude or names.TO_EXCLUDE in pod.labels)

    def mounted(self, pod: Pod) -> dict[str, Claim]:
        """The set's claims that a pod has from claim templates, by template name."""
        found = ((volume, self.claims_by_name.get(name)) for volume, name in pod.claims.items())
        return {volume: claim for volume, claim in found if claim and claim.template(self.name) == volume}

    @per_sync
    def mounted_names(self) -> set[str]:
        return {name for pod in self.pods for name in pod.claims.values()}

    @per_sync
    def referenced_claims(self) -> set[str]:
        """The names of replaced pods' claims that an ID may return to. No new claim may take one."""
        return {item.partition("/")[2] for entry in self.entries.values() for item in entry.former}

    def holders_of_claims(self) -> Iterator[Instance]:
        """The IDs that have claims, including idle ones whose claims were retained."""
        for instance_id, claims in self.claims_by_id.items():
            if instance_id is not None:
                idle = Entry(instance_id, Version(self.history.updated), fresh=True)
                yield self.instances.get(instance_id) or Instance(instance_id, idle, claims=claims)

    def time_until_stable(self, pod: Pod) -> float:
        """Seconds until the pod has served for `minReadySeconds`. A crashing pod is Ready for a moment too."""
        wait = self.spec.update_strategy.min_ready_seconds
        return pod.serving_since(self.now) + wait - self.now if wait else 0.0

    def time_until_next_stable(self) -> float:
        """Seconds until one more pod has served for `minReadySeconds`; 0 if none is on the way."""
        waits = (self.time_until_stable(pod) for pod in self.pods if pod.serving)
        return min((wait for wait in waits if wait > 0), default=0.0)

    def is_stable(self, pod: Pod) -> bool:
        return pod.serving and self.time_until_stable(pod) <= 0

    @property
    def ids_in_use(self) -> set[int | None]:
        return {*self.entries, *self.stored_ids, *self.foreign, *(pod.id for pod in self.unassigned_pods)}

    def unused_ids(self) -> Iterator[int]:
        """The IDs that are not in use and have no retained claim, lowest first."""
        taken = self.ids_in_use | self.claims_by_id.keys()
        return (instance_id for instance_id in count() if instance_id not in taken)

    def labels_on(self, revision: str, instance_id: int, pod: Pod | None = None) -> Mapping[str, str]:
        """The labels that the pod, or the ID's next pod, will have on that revision."""
        if pod is not None and pod.version.revision == revision:
            return pod.labels
        before = self._template_labels(pod.version.revision) if pod else {}
        labels = patched(pod.labels if pod else {}, merge_patch(before, self._template_labels(revision)))
        return {**labels, names.CONTROL: "true", names.INSTANCE_ID: str(instance_id)}

    def _template_labels(self, revision: str) -> Mapping[str, str]:
        return self.content(revision).labels or self.checked.template_labels

    def content(self, revision: str) -> Content:
        """What one of the set's revisions holds. It is empty if the revision is unknown."""
        known = self.history.revisions.get(revision)
        return known.content if known else Content({}, "", "")

    def recipe(self, version: Version) -> Recipe | None:
        """Looks up the version's revisions. None if any of them is gone."""
        if version not in self._recipes:
            revision = self.history.revisions.get(version.revision)
            found = [
                (name, self.history.decoration_revision(revision_name))
                for name, revision_name in version.decorations
            ]
            known = tuple((name, resolved) for name, resolved in found if resolved)
            self._recipes[version] = (
                Recipe(revision, known) if revision and len(known) == len(found) else None
            )
        return self._recipes[version]

    @per_sync
    def versions_in_use(self) -> Counter[Version]:
        """Counts the versions of live pods, and of IDs that have lost their pod and wait for the next."""
        return self.left_out.versions + Counter(
            instance.version
            for instance in self.instances.values()
            if instance.pod or not instance.entry.fresh
        )

    def buildable(self, version: Version) -> Version:
        """The version to build a new pod from: this one, or the nearest that exists and is not refused."""
        return self.choice(version, None).version

    def choice(self, wanted: Version, had: Version | None) -> Choice:
        """The version that a pod gets in place of `wanted`. `had` is its present one, or None for a new pod."""
        if (wanted, had) not in self._choices:
            self._choices[wanted, had] = self._choose(self._existing(wanted), had)
        return self._choices[wanted, had]

    def _choose(self, wanted: Version, had: Version | None) -> Choice:
        if had is None:
            wanted = self._with_invalid_decorations(wanted)
        if not wanted.decorations:
            return Choice(wanted)
        chooser = Chooser(self.recipe, self.rejected_decorations)
        if had is not None:
            return chooser.for_running_pod(wanted, had)
        counts = self.versions_in_use
        usual = max(counts, key=lambda version: (counts[version], version), default=None)
        has_run = any(version.revision == wanted.revision for version in counts)
        return chooser.for_new_pod(wanted, usual, revision_has_run=has_run)

    def _with_invalid_decorations(self, version: Version) -> Version:
        """Adds each invalid decoration that all pods have in one revision, since it selects no new pod itself."""
        for name, decoration in self.decorator.decorations.items():
            if decoration.valid:
                continue
            in_use = {dict(used.decorations).get(name, "") for used in self.versions_in_use}
            if len(in_use) == 1 and self.history.decoration_revision(revision := in_use.pop()):
                version = with_decoration(version, name, revision)
        return version

    def _existing(self, version: Version) -> Version:
        """The version itself, or the nearest one whose revisions all exist."""
        if self.recipe(version):
            return version
        history = self.history
        decorations = []
        for name, had in version.decorations:
            decoration = self.decorator.decorations.get(name)
            choices = (had, decoration.current, decoration.updated) if decoration else (had,)
            if existing := [candidate for candidate in choices if history.decoration_revision(candidate)]:
                decorations.append((name, existing[0]))
        revision = version.revision if version.revision in history.revisions else history.current
        return Version(revision, tuple(decorations))

    def _assign_to_instance(self, pod: Pod) -> bool:
        instance = None if pod.id is None else self.instances.get(pod.id)
        if instance is None:
            return False
        if not pod.live:
            instance.others += (pod,)
        elif instance.pod is None:
            instance.pod = pod
        else:
            loser, instance.pod = sorted((instance.pod, pod), key=healthiest)
            instance.others += (loser,)
        return True

    def _counts(self, instance: Instance) -> bool:
        entry = instance.entry
        if entry.replacement is not None:
            new = self.entries.get(entry.replacement)
            instance.replacement_id = new.id if new and new.origin == entry.id != new.id else None
        if entry.origin is not None:
            origin = self.entries.get(entry.origin)
            instance.origin_id = origin.id if origin and origin.replacement == entry.id != origin.id else None
        if instance.origin_id is not None or entry.surge:
            return False
        return instance.replacement_id is not None or not (entry.discarded or instance.removed)


def labels_of_new_pod(checked: Checked, instance_id: int) -> dict[str, str]:
    return {**checked.template_labels, names.CONTROL: "true", names.INSTANCE_ID: str(instance_id)}
