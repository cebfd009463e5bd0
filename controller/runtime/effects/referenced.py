"""Users' Secrets and ConfigMaps. Only their metadata is watched, and each version is fetched once."""

from controller.runtime.effects.gateway import EffectGateway
from controller.runtime.effects.snapshot import Snapshot
from controller.runtime.watches import Listers
from informers import Object, Resource
from informers.objects import key_of

# Each object that was read, with the cached version that it was read for.
Known = dict[tuple[Resource, str], tuple[str, Object]]


class References:
    """One sync's access to referenced objects. `known` outlives the sync."""

    def __init__(self, identities: Listers, known: Known, snapshot: Snapshot, gateway: EffectGateway) -> None:
        self._identities = identities
        self._known = known
        self._snapshot = snapshot
        self._gateway = gateway
        self._in_use: dict[tuple[Resource, str], Object | None] = {}

    def is_only_way_to(self, resource: Resource) -> bool:
        return resource in self._identities and not self._snapshot.has_cache(resource)

    def get(self, resource: Resource, namespace: str, name: str) -> Object | None:
        key = key_of(namespace, name)
        was_written, written = self._snapshot.written(resource, key)
        if was_written:
            return written
        if self._snapshot.has_cache(resource):
            cached = self._snapshot.get(resource, namespace, name)
            if cached or resource not in self._identities:
                return cached
        if (resource, key) not in self._in_use:
            self._in_use[resource, key] = self._gateway.interceptor.observe(
                f"{resource.kind} {name}", resource, lambda: self._read_if_changed(resource, namespace, name)
            )
        return self._in_use[resource, key]

    def wrote(self, obj: Object) -> None:
        """Keeps an object that this sync wrote, so that the next sync need not fetch it."""
        if self.is_only_way_to(obj.resource):
            self._known[obj.resource, obj.key] = (obj.resource_version, obj)
            self._in_use[obj.resource, obj.key] = obj

    def forget_unused(self) -> None:
        for unused in self._known.keys() - self._in_use.keys():
            del self._known[unused]

    def _read_if_changed(self, resource: Resource, namespace: str, name: str) -> Object | None:
        if resource not in self._identities:
            raise LookupError(f"this controller does not watch {resource}: add `references` to its `watches`")
        identity = self._identities[resource].get(namespace, name)
        if identity is None:
            return None
        if known := self._known.get((resource, identity.key)):
            read_for, obj = known
            if identity.resource_version in (read_for, obj.resource_version):
                return obj
        live = self._gateway.unrecorded_reader.get(resource, namespace, name)
        if live is not None:
            self._known[resource, identity.key] = (identity.resource_version, live)
        return live
