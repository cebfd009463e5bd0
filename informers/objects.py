"""Immutable API objects: typed metadata, and the rest as JSON bytes that are decoded on demand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from types import MappingProxyType
from typing import Any, TypeVar, cast

import msgspec

from informers.nesting import MAX_DEPTH, at_any_depth, cut_below, deepest_path, is_too_deep
from informers.sharing import SEPARATOR, Pieces, SharedParts

T = TypeVar("T")

# An object as plain JSON values.
Manifest = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object, and where the API server keeps it."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool = True

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


class View(msgspec.Struct, frozen=True, rename="camel"):
    """Base of the typed views that `Object.view` decodes. Every sync shares them, so prefer tuples to lists."""


class OwnerReference(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class Metadata(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """An object's metadata. It omits `managedFields`, which is a third of a pod and which no controller reads."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class MalformedObject(ValueError):
    """An object does not fit the view that was asked of it."""

    def __init__(self, subject: str, problem: str) -> None:
        super().__init__(f"{subject}: {problem}")
        self.problem = problem


# The top-level fields of one object, each still a slice of the buffer that it arrived in.
Fields = dict[str, msgspec.Raw]

# In an object's memo, the key of a second memo, which successive versions with the same spec share.
_OF_SPEC = object()
_NOTHING: Mapping[str, str] = MappingProxyType({})
_decode_fields = msgspec.json.Decoder(Fields).decode
_decode_metadata = msgspec.json.Decoder(Metadata).decode
_encode = msgspec.json.Encoder().encode


@cache
def parts_of(resource: Resource) -> SharedParts:
    """The table through which all caches of one resource share their objects' parts."""
    return SharedParts()


def key_of(namespace: str, name: str) -> str:
    """The key of an object: `namespace/name`, or the bare name without a namespace."""
    return f"{namespace}/{name}" if namespace else name


def split_key(key: str) -> tuple[str, str]:
    namespace, _, name = key.rpartition("/")
    return namespace, name


def is_earlier(version: str, other: str) -> bool:
    """Whether one resourceVersion comes before another. False unless both are numbers."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


class Object:
    """One version of one API object. Any thread may read it; nobody can change it."""

    __slots__ = ("_body", "_key", "_memo", "_meta", "_resource")

    def __init__(self, resource: Resource, metadata: Metadata, body: bytes | Pieces = b"{}") -> None:
        self._resource = resource
        self._meta = metadata
        self._body = body
        self._key = key_of(metadata.namespace, metadata.name)
        self._memo: dict[object, object] | None = None

    @classmethod
    def from_fields(cls, resource: Resource, fields: Fields) -> "Object":
        metadata = _decode_metadata(fields.pop("metadata", b"{}"))
        fields.pop("apiVersion", None)
        fields.pop("kind", None)
        # Copy the bytes: the encoder's buffer has spare room, and the raw fields would keep their whole page alive.
        return cls(resource, metadata, bytes(memoryview(_encode(fields))))

    @classmethod
    def from_json(cls, resource: Resource, document: bytes) -> "Object":
        return cls.from_fields(resource, at_any_depth(_decode_fields, document))

    @classmethod
    def from_dict(cls, resource: Resource, manifest: Mapping[str, Any]) -> "Object":
        return cls.from_json(resource, _encode(manifest))

    @classmethod
    def from_bytes(cls, resource: Resource, document: bytes) -> "Object":
        """The inverse of `to_bytes`."""
        metadata, _, body = document.partition(b"\n")
        return cls(resource, _decode_metadata(metadata), body)

    @property
    def resource(self) -> Resource:
        return self._resource

    @property
    def key(self) -> str:
        """`namespace/name`, or the bare name of a cluster-wide object."""
        return self._key

    @property
    def name(self) -> str:
        return self._meta.name

    @property
    def namespace(self) -> str:
        return self._meta.namespace

    @property
    def uid(self) -> str:
        return self._meta.uid

    @property
    def resource_version(self) -> str:
        return self._meta.resource_version

    @property
    def generation(self) -> int:
        return self._meta.generation

    @property
    def labels(self) -> Mapping[str, str]:
        labels = self._meta.labels
        return MappingProxyType(labels) if labels else _NOTHING

    @property
    def annotations(self) -> Mapping[str, str]:
        annotations = self._meta.annotations
        return MappingProxyType(annotations) if annotations else _NOTHING

    @property
    def finalizers(self) -> tuple[str, ...]:
        return self._meta.finalizers

    @property
    def owners(self) -> tuple[OwnerReference, ...]:
        return self._meta.owner_references

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self._meta.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def created(self) -> datetime | None:
        return self._meta.creation_timestamp

    @property
    def deletion_timestamp(self) -> datetime | None:
        return self._meta.deletion_timestamp

    @property
    def deleting(self) -> bool:
        return self._meta.deletion_timestamp is not None

    @property
    def body(self) -> bytes:
        """Everything but `apiVersion`, `kind` and `metadata`, as JSON."""
        body = self._body
        return body if isinstance(body, bytes) else SEPARATOR.join(body)

    def view(self, shape: type[T]) -> T:
        """The body decoded as `shape`, once for this version. Fields that `shape` lacks are skipped.

        Raises `MalformedObject` if the body does not fit, or if the view would be nested too deeply.
        """
        memo = self._memo
        if memo is not None and shape in memo:
            return cast(T, memo[shape])
        if is_too_deep(self.body):
            self._refuse_if_too_deep(shape)
        return self._keep(shape, self.decode(shape))

    def _refuse_if_too_deep(self, shape: type[T]) -> None:
        """Raises only if the deep part is in a field that `shape` has."""
        shallow = Object(self._resource, self._meta, cut_below(self.body, MAX_DEPTH + 1))
        if is_too_deep(kept := _encode(shallow.decode(shape))):
            problem = f"{deepest_path(msgspec.json.decode(kept))} is nested more than {MAX_DEPTH} levels deep"
            raise MalformedObject(f"{self._resource.kind} {self._key}", problem)

    def decode(self, shape: type[T]) -> T:
        """A private copy of the body as `shape`. Raises `MalformedObject` if it does not fit."""
        try:
            return at_any_depth(lambda body: msgspec.json.decode(body, type=shape), self.body)
        except msgspec.ValidationError as error:
            raise MalformedObject(f"{self._resource.kind} {self._key}", str(error)) from None

    def model(self, shape: type[T]) -> T:
        """The whole object as a type such as lightkube's `Pod`. Each call decodes it anew, since those are mutable.

        It lacks the fields that `shape` does not know, so never write it back.
        """
        try:
            return msgspec.convert(self.to_dict(), shape)
        except msgspec.ValidationError as error:
            raise MalformedObject(f"{self._resource.kind} {self._key}", str(error)) from None

    def derive(self, function: Callable[["Object"], T]) -> T:
        """`function(self)`, computed once for this version. Pass a module-level function: it is the memo's key."""
        memo = self._memo
        if memo is not None and function in memo:
            return cast(T, memo[function])
        return self._keep(function, function(self))

    def derive_from_spec(self, function: Callable[["Object"], T]) -> T:
        """Like `derive`, for a function that reads only the name and the spec. A status write keeps its result."""
        shared = self._spec_memo()
        if shared is None:
            shared = self._keep(_OF_SPEC, {})
        if function not in shared:
            shared[function] = function(self)
        return cast(T, shared[function])

    def inherit(self, earlier: "Object") -> None:
        """Takes over what was derived from the spec of an earlier version, if the spec is still the same."""
        # The generation cannot tell: new defaults in a CRD change the spec without it.
        if (shared := earlier._spec_memo()) and self._spec() == earlier._spec():
            self._keep(_OF_SPEC, shared)

    def _spec_memo(self) -> dict[object, object] | None:
        return cast("dict[object, object] | None", self._memo.get(_OF_SPEC)) if self._memo else None

    def _spec(self) -> msgspec.Raw | None:
        return self.decode(Fields).get("spec")

    def _keep(self, recipe: object, value: T) -> T:
        # No lock: two threads that race here compute the same value twice, and that is all.
        if self._memo is None:
            self._memo = {}
        self._memo[recipe] = value
        return value

    def to_dict(self) -> Manifest:
        """A private copy of the whole object, less its `managedFields`."""
        return {
            "apiVersion": self._resource.api_version,
            "kind": self._resource.kind,
            "metadata": msgspec.json.decode(_encode(self._meta)),
            **self.decode(Manifest),
        }

    def to_bytes(self) -> bytes:
        """The metadata as one line of JSON, and then the body."""
        return b"\n".join((_encode(self._meta), self.body))

    def is_same_as(self, other: "Object") -> bool:
        """Whether both have the same content. A restored etcd uses versions again, so these cannot tell."""
        return self._meta == other._meta and self.body == other.body

    def identity(self, *, with_owners: bool = False) -> "Object":
        """A copy with only name, namespace, UID and version. Even a Secret's annotations can hold its data."""
        meta, parts = self._meta, parts_of(self._resource)
        bare = Metadata(
            name=meta.name,
            namespace=parts.value(meta.namespace),
            uid=meta.uid,
            resource_version=meta.resource_version,
            owner_references=parts.value(meta.owner_references) if with_owners else (),
        )
        return Object(self._resource, bare)

    def compacted(self) -> "Object":
        """An equal object for a cache, which shares what it can with the others of its resource."""
        meta, parts = self._meta, parts_of(self._resource)
        shared = msgspec.structs.replace(
            meta,
            generate_name=parts.value(meta.generate_name),
            namespace=parts.value(meta.namespace),
            labels=parts.mapping(meta.labels),
            annotations=parts.mapping(meta.annotations),
            owner_references=parts.value(meta.owner_references),
            finalizers=parts.value(meta.finalizers),
        )
        return Object(self._resource, shared, parts.json(self.body))

    def __repr__(self) -> str:
        # Never the body, which may be a Secret's.
        return f"<{self._resource.kind} {self._key} at {self._meta.resource_version or 'no version'}>"
