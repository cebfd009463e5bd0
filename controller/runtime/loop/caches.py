"""The informers of one controller, and the mapping from their events to keys."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from controller.runtime.definition import Controller
from controller.runtime.watches import Watch, controller_key, keys_named_by
from informers import Event, Informer, Lister, MalformedObject, Object, Resource, Scope
from informers.listers import label_indexers
from informers.objects import is_earlier

AnyInformer = TypeVar("AnyInformer", bound=Informer)


class Caches(Generic[AnyInformer]):
    """A controller's informers: one per watch, or one per watch and namespace so that a Role is enough."""

    def __init__(
        self,
        controller: Controller[Any],
        informer_for: Callable[[Scope], AnyInformer],
        namespaces: Sequence[str] = (),
    ) -> None:
        self._resource = controller.resource
        self._is_idle = controller.is_idle
        self.listers: dict[Resource, Lister] = {}
        self.identities: dict[Resource, Lister] = {}
        # Each informer, with the watch that it serves.
        self.feeds: list[tuple[AnyInformer, Watch]] = []

        by_name = {
            watch.index: keys_named_by(watch.named_by, watch.resource)
            for watch in controller.watches
            if watch.named_by
        }
        self._own = Watch(
            controller.resource,
            controller.selector,
            to=lambda obj, listers: [obj.key],
            when=controller.when,
            indexers={**controller.indexers, **by_name},
        )
        for watch in (self._own, *controller.watches):
            places = dict.fromkeys(namespaces) if namespaces and watch.resource.namespaced else [""]
            kept = watch.metadata_only, watch.keep, watch.compressed
            informers = [informer_for(Scope(watch.resource, at, watch.selector, *kept)) for at in places]
            # If a watch selects on a label's existence, stages will list by its value, so index that label.
            labels = [term.key for term in watch.selector.requirements if term.operator == "Exists"]
            for informer in informers:
                informer.add_indexers({**watch.indexers, **label_indexers(labels)})
                self.feeds.append((informer, watch))
            lister = Lister(watch.resource, [informer.store for informer in informers])
            (self.identities if watch.metadata_only else self.listers)[watch.resource] = lister

    @property
    def informers(self) -> list[AnyInformer]:
        return list(dict.fromkeys(informer for informer, _ in self.feeds))

    def keys_for(self, watch: Watch, event: Event) -> set[str]:
        """The keys to sync for an event of that watch."""
        if event.routine and event.old is not None and watch is not self._own:
            return set()  # the resync of the controller's own kind reaches every key, and only once
        if watch is self._own and self._is_idle and event.type != "deleted":
            with suppress(MalformedObject):  # its sync reports that
                if self._is_idle(event.object):
                    return set()
        if event.old is None or event.routine:
            return set(self._map(watch, event.object))
        ignored = watch.when and not watch.when(event.old, event.object)
        # A restore of etcd may undo only our own status write, which a filter would ignore.
        if ignored and not is_earlier(event.object.resource_version, event.old.resource_version):
            return set()
        return {*self._map(watch, event.old), *self._map(watch, event.object)}

    def _map(self, watch: Watch, obj: Object) -> Iterable[str]:
        if watch.named_by:
            return [namer.key for namer in self.listers[self._resource].by_index(watch.index, obj.key)]
        return watch.to(obj, self.listers) if watch.to else controller_key(obj, self._resource)
