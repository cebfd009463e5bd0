"""The SyncContext's reads. Only `read`, `read_all` and what builds on them cost a request."""

from __future__ import annotations

import builtins
import json
from collections.abc import Iterable, Sequence
from functools import partial

from controller.kube.client import Request
from controller.kube.resources import SECRETS
from controller.runtime.context.base import ContextBase
from controller.runtime.ports import Sensitive
from controller.runtime.properties import forget_computed
from informers import Object, Resource, Selector, View
from informers.nesting import at_any_depth
from informers.selectors import SelectorLike
from informers.store import Changes, Mark

# Followed by a kind, it labels the answer of `changes` in a journal.
CHANGES_OF = "changes of "


class _SecretData(View, frozen=True):
    data: dict[str, bytes] | None = None


class Reading(ContextBase):
    def get(self, resource: Resource, name: str, *, namespace: str = "") -> Object | None:
        """An object from the cache of a watched kind, or None."""
        return self._snapshot.get(resource, self._namespace_for(resource, name, namespace), name)

    def list(
        self, resource: Resource, selector: SelectorLike = None, *, all_namespaces: bool = False
    ) -> builtins.list[Object]:
        """The cached objects that match the selector, sorted by name."""
        namespace = "" if all_namespaces else self._namespace_of(resource)
        return self._snapshot.select(resource, namespace, Selector.of(selector))

    def owned(self, resource: Resource) -> builtins.list[Object]:
        """The cached objects that this object controls, sorted by name. Owners are matched by UID."""
        return self._snapshot.controlled_by(resource, self.object.uid)

    def indexed(self, resource: Resource, index: str, values: Iterable[str]) -> builtins.list[Object]:
        """The cached objects that have one of the values in an index of the watch's `indexers`, sorted by name."""
        return self._snapshot.indexed(resource, index, frozenset(values))

    def marks(self, resource: Resource) -> tuple[Mark, ...]:
        """The present moment in a cache. Take it before reading, and `remember` it for a later sync's `changes`."""
        return self._snapshot.listers[resource].marks()

    def changes(self, resource: Resource, since: Sequence[Mark]) -> Changes | None:
        """The names of this object's children that are new or changed since the marks, and how many it has in all.

        The cost grows with the changes, and not with the children. None if the cache cannot tell, as after a relist.
        """
        look = partial(self._snapshot.listers[resource].changes, self.object.uid, since)
        return self._gateway.interceptor.observe(f"{CHANGES_OF}{resource.kind}", Changes | None, look)

    def controls(self, obj: Object) -> bool:
        return obj.controller is not None and obj.controller.uid == self.object.uid

    def read(self, resource: Resource, name: str, *, namespace: str = "") -> Object | None:
        """Reads an object from the API server, for decisions that must not rest on a cache."""
        return self._gateway.reader.get(resource, self._namespace_for(resource, name, namespace), name)

    def read_all(self, resource: Resource, selector: SelectorLike = None) -> builtins.list[Object]:
        return self._gateway.reader.list(resource, self._namespace_of(resource), selector)

    def refresh(self) -> bool:
        """Reads the object itself again, dropping unsaved edits of `status`. False if it is gone."""
        live = self.read(self.object.resource, self.name)
        if live is None or live.uid != self.object.uid:
            return False
        self.object, self._status = live, None
        forget_computed(self)
        return True

    def still_exists(self) -> bool:
        """Asks the API server whether this object still exists and is not being deleted.

        Call it before adopting: the garbage collector deletes whatever a deleted owner adopts.
        """
        live = self.read(self.object.resource, self.name)
        return live is not None and live.uid == self.object.uid and not live.deleting

    def is_outdated(self) -> bool:
        """Whether the cache has a newer spec of this object by now, or shows its deletion. It costs no request.

        Ask between the steps of long work, and leave the rest to the sync that this change has queued.
        """

        def look() -> bool:
            cached = self._snapshot.listers[self.object.resource].get(self.namespace, self.name)
            return (
                cached is None or cached.uid != self.object.uid or cached.generation > self.object.generation
            )

        self._outdated_checks += 1
        return self._gateway.interceptor.noticed(f"outdated at check {self._outdated_checks}", look)

    def was_applied(self, *path: str) -> bool:
        """Asks the API server whether a server-side apply set this field, in this version of the object."""

        def look() -> bool:
            # The caches drop `managedFields`, so only the answer goes into the journal.
            request = Request("get", self.object.resource, self.namespace, self.name)
            live = at_any_depth(json.loads, self._gateway.unrecorded_reader.api.send(request))["metadata"]
            sets = [
                entry["fieldsV1"] for entry in live.get("managedFields", ()) if entry["operation"] == "Apply"
            ]
            for step in path:
                sets = [fields[f"f:{step}"] for fields in sets if f"f:{step}" in fields]
            return bool(sets) and live["resourceVersion"] == self.object.resource_version

        return self._gateway.interceptor.observe(f"applied {'.'.join(path)}", bool, look)

    def referenced(self, resource: Resource, name: str, *, namespace: str = "") -> Object | None:
        """An object of a kind that is watched with `references`. It is fetched again only when it changes."""
        return self._dependencies.references.get(
            resource, self._namespace_for(resource, name, namespace), name
        )

    def secret(self, name: str, key: str, *, namespace: str = "") -> Sensitive | None:
        """One value of a Secret; None if the Secret or the key is missing."""
        secret = self.referenced(SECRETS, name, namespace=namespace)
        value = (secret.view(_SecretData).data or {}).get(key) if secret else None
        return None if value is None else Sensitive(value.decode(errors="surrogateescape"))
