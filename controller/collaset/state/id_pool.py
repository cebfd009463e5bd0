"""A ResourceContext: the pool of instance IDs, and what is stored with each."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from controller.collaset.api.fields import Json, about
from controller.collaset.api.pods import Version, format_decorations, parse_number, version_of
from controller.runtime.schema import INT32
from informers import Object, View

#: etcd takes 1.5 MiB; the rest is left for the object's metadata and for marks on existing entries.
MAX_BYTES = 1_500_000

_FLAGS = {
    "fresh": "PodJustCreate",
    "recreating": "PodRecreateUpdate",
    "scaling_in": "ScaleIn",
    "discarded": "kubestage.io/Discard",
    "surge": "kubestage.io/Surge",
    "ahead": "kubestage.io/Ahead",
}
_OWNER, _REVISION, _DECORATIONS = "Owner", "Revision", "PodDecorationRevisions"
_REPLACEMENT, _ORIGIN, _CLAIMS = "ReplaceNewPodID", "ReplaceOriginPodID", "kubestage.io/Claims"
_FORMER, _FAILURES = "kubestage.io/FormerClaims", "kubestage.io/Failures"
_KEYS = {
    *_FLAGS.values(),
    _OWNER,
    _REVISION,
    _DECORATIONS,
    _REPLACEMENT,
    _ORIGIN,
    _CLAIMS,
    _FORMER,
    _FAILURES,
}


class StoredEntry(View, frozen=True, omit_defaults=True):
    """One instance ID."""

    id: Annotated[int, INT32, about("The instance ID.")]
    data: Annotated[dict[str, str] | None, about("Its owner, its revision, and what is under way.")] = None


class PoolSpec(View, frozen=True):
    """Instance IDs that CollaSets hold."""

    contexts: Annotated[tuple[StoredEntry, ...], about("Sorted by ID.")] = ()


class _Body(View, frozen=True):
    spec: PoolSpec = PoolSpec()


class Entry(msgspec.Struct, frozen=True, gc=False):
    """What the pool stores for one instance ID."""

    id: int
    #: The version that the ID's next pod is built from.
    version: Version
    #: No pod has had this ID yet.
    fresh: bool = False
    #: The ID's pod is being deleted and recreated for an update. With `ahead`, that may be to come, or over.
    recreating: bool = False
    #: The ID is freed when its pod is gone. Its claims follow the retention policy.
    scaling_in: bool = False
    #: The half of a replace pair that goes. The ID is freed when its pod is gone; no other pod gets its claims.
    discarded: bool = False
    #: The ID belongs to a surge pod, and lasts only while an update runs.
    surge: bool = False
    #: `version` and `recreating` were stored for a window of pods, before this pod's update began.
    ahead: bool = False
    replacement: int | None = None
    origin: int | None = None
    #: The claims that the ID's pod mounts. Stored only while the ID has other claims too.
    mounted: tuple[str, ...] = ()
    #: Claims that this ID's replaced predecessors gave up, each as `<digest of their templates>/<name>`.
    former: tuple[str, ...] = ()
    #: How many of the ID's pods in a row had to be deleted before they had served.
    failures: int = 0

    def is_replica(self, entries: Mapping[int, "Entry"]) -> bool:
        """Whether the ID counts towards `replicas`. A replace pair counts once, as its origin."""
        if self.surge or self.scaling_in or self.origin in entries:
            return False
        return not self.discarded or self.replacement in entries


#: New states of entries by ID; None frees the ID.
Edits = dict[int, Entry | None]


class Pool:
    """A parsed ResourceContext. The pool is empty if the object does not exist."""

    def __init__(self, obj: Object | None = None) -> None:
        self._stored = {entry.id: entry.data or {} for entry in obj.view(_Body).spec.contexts} if obj else {}
        self._by_owner: dict[str, dict[int, Entry]] = {}
        self._foreign: dict[str, frozenset[int]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._stored

    def entries(self, owner: str) -> Mapping[int, Entry]:
        if owner not in self._by_owner:
            own = sorted(key for key, data in self._stored.items() if data.get(_OWNER) == owner and key >= 0)
            self._by_owner[owner] = {key: _entry(key, self._stored[key]) for key in own}
        return self._by_owner[owner]

    def foreign(self, owner: str) -> frozenset[int]:
        if owner not in self._foreign:
            self._foreign[owner] = frozenset(self._stored.keys() - self.entries(owner).keys())
        return self._foreign[owner]

    @property
    def owners(self) -> set[str]:
        return {data.get(_OWNER, "") for data in self._stored.values()}

    def owner_of(self, instance_id: int) -> str:
        return self._stored[instance_id].get(_OWNER, "")

    def first_lacking(self, contexts: list[Json]) -> int | None:
        """The first ID that is not stored as in `contexts`. Added keys that mean nothing to us do not count."""

        def is_stored(instance_id: int, data: Mapping[str, str]) -> bool:
            stored = self._stored.get(instance_id, {})
            return (
                stored == data
                or {key: value for key, value in stored.items() if key in data or key in _KEYS} == data
            )

        wanted = {entry["id"]: entry["data"] for entry in contexts}
        lacking = (key for key, data in wanted.items() if not is_stored(key, data))
        return min((*lacking, *(self._stored.keys() - wanted.keys())), default=None)

    def edited(self, owner: str, edits: Edits) -> list[Json]:
        """The new `spec.contexts`. Other entries, and keys that we do not know, stay as they are."""
        stored = dict(self._stored)
        for instance_id, entry in edits.items():
            if entry is None:
                stored.pop(instance_id, None)
            else:
                data = {**stored.get(instance_id, {}), **_data(owner, entry)}
                stored[instance_id] = {key: value for key, value in data.items() if value}
        return [{"id": instance_id, "data": stored[instance_id]} for instance_id in sorted(stored)]


def _entry(instance_id: int, data: Mapping[str, str]) -> Entry:
    version = version_of(data.get(_REVISION, ""), data.get(_DECORATIONS))
    if len(data) == 2 and _REVISION in data:
        return Entry(instance_id, version)
    return Entry(
        instance_id,
        version,
        replacement=parse_number(data.get(_REPLACEMENT)),
        origin=parse_number(data.get(_ORIGIN)),
        mounted=tuple(filter(None, data.get(_CLAIMS, "").split(","))),
        former=tuple(filter(None, data.get(_FORMER, "").split(","))),
        failures=parse_number(data.get(_FAILURES)) or 0,
        **{field: data.get(key) == "true" for field, key in _FLAGS.items()},
    )


def _data(owner: str, entry: Entry) -> dict[str, str]:
    decorations = entry.version.decorations
    return {
        _OWNER: owner,
        _REVISION: entry.version.revision,
        _DECORATIONS: format_decorations(decorations) if decorations else "",
        _REPLACEMENT: "" if entry.replacement is None else str(entry.replacement),
        _ORIGIN: "" if entry.origin is None else str(entry.origin),
        _CLAIMS: ",".join(entry.mounted),
        _FORMER: ",".join(entry.former),
        _FAILURES: str(entry.failures or ""),
        **{key: "true" if getattr(entry, field) else "" for field, key in _FLAGS.items()},
    }
