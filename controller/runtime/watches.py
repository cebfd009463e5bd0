"""Watches: which objects a controller caches, and which keys a change to one of them enqueues."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from informers import Lister, MalformedObject, Object, Resource, Selector
from informers.objects import key_of
from informers.selectors import EVERYTHING, SelectorLike
from informers.store import Indexer

# The controller's caches that hold whole objects, its own resource among them.
Listers = Mapping[Resource, Lister]
Mapper = Callable[[Object, Listers], Iterable[str]]
Predicate = Callable[[Object, Object], bool]


@dataclass(frozen=True)
class Watch:
    """A kind that a controller caches, and which of its objects a change to one of that kind wakes."""

    resource: Resource
    selector: Selector = EVERYTHING
    # Maps an object to the keys (`namespace/name`) to sync. For an update, the old and new objects are both mapped.
    # The default is the key of the object's controlling owner, if that is of this controller's kind.
    to: Mapper | None = None
    # Given the old and the new state, whether an update matters. Adds and deletes always do.
    when: Predicate | None = None
    indexers: Mapping[str, Indexer] = field(default_factory=dict)
    # Set by `owns`. It gives the controller the rights to write this kind.
    owned: bool = False
    # Set by `references`.
    named_by: Callable[[Object], Iterable[str]] | None = None
    # For what no selector can tell apart. Of an object that fails this test, only the name, UID, version and owners
    # are cached. Watches share a cache only if they have the same function.
    keep: Callable[[Object], bool] | None = None
    # Keeps the objects compressed. They take far less memory, but each sync decodes anew those that it reads.
    # Watches share a cache only if they agree on this.
    compressed: bool = False
    # Given the old and the new state, for how many seconds an update's sync may wait, to be shared with later changes.
    delay: Callable[[Object, Object], float] | None = None

    @property
    def metadata_only(self) -> bool:
        return self.named_by is not None

    @property
    def index(self) -> str:
        """The name of the index from a referenced object to the controller's objects that refer to it."""
        return f"names {self.resource} by {id(self.named_by):x}"  # lambdas share a name


def owns(resource: Resource, selector: SelectorLike = None, *, when: Predicate | None = None) -> Watch:
    """Watches objects that the controller creates, and lets it create, patch and delete them.

    Without a selector, every object of the kind is cached.
    """
    return Watch(resource, Selector.of(selector), when=when, owned=True)


def references(resource: Resource, names: Callable[[Object], Iterable[str]]) -> Watch:
    """Watches users' objects, such as Secrets, that the controller's objects refer to.

    `names` lists an object's references: each a name in its own namespace, or `namespace/name`. Only their names,
    UIDs and versions are cached. Stages read them with `ctx.referenced` and `ctx.secret`.
    """
    return Watch(resource, named_by=names)


@functools.cache
def keys_named_by(names: Callable[[Object], Iterable[str]], resource: Resource) -> Indexer:
    def index(obj: Object) -> list[str]:
        try:
            namespace = obj.namespace if resource.namespaced else ""
            return [name if "/" in name else key_of(namespace, name) for name in names(obj) if name]
        except MalformedObject:
            return []  # the object's own sync reports the error

    return index


def controller_key(obj: Object, owner: Resource) -> list[str]:
    """The key of the object's controlling owner, if that is of the kind `owner`. Use it in a watch's `to`."""
    reference = obj.controller
    if reference is None or reference.kind != owner.kind:
        return []
    if reference.api_version.rpartition("/")[0] != owner.group:
        return []
    return [key_of(obj.namespace if owner.namespaced else "", reference.name)]


def changed_beyond_status(old: Object, new: Object) -> bool:
    """Whether more than the status changed. A sync writes status, so it must not wake itself with it."""
    if _intent(old) != _intent(new):
        return True
    return not new.generation and _without_status(old) != _without_status(new)


def _intent(obj: Object) -> tuple[object, ...]:
    return obj.generation, obj.labels, obj.annotations, obj.finalizers, obj.owners, obj.deleting


def _without_status(obj: Object) -> dict[str, msgspec.Raw]:
    fields = obj.decode(dict[str, msgspec.Raw])
    fields.pop("status", None)
    return fields
