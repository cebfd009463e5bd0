"""What an informer needs of an API server. Every failure is an `ApiError`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from informers.objects import Object, Resource
from informers.selectors import EVERYTHING, Selector


@dataclass(frozen=True, slots=True)
class Scope:
    """The objects that one informer follows."""

    resource: Resource
    namespace: str = ""  # empty for all
    selector: Selector = EVERYTHING
    metadata_only: bool = False  # keep only name, namespace, UID and version
    # Of the objects that fail this test, keep only those four and the owners.
    keep: Callable[[Object], bool] | None = None
    compressed: bool = False  # see `compression.py`
    # Namespaces that the server should leave out. A reflector sets it for a request.
    excluded: tuple[str, ...] = ()

    def covers(self, obj: Object) -> bool:
        return self.namespace in ("", obj.namespace) and self.selector.matches(obj.labels)

    def trimmed(self, obj: Object) -> Object:
        """As much of the object as the cache keeps."""
        if self.metadata_only:
            return obj.identity()
        if self.keep and not self.keep(obj):
            return obj.identity(with_owners=True)
        return obj if self.compressed else obj.compacted()

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        which = f" with {self.selector}" if self.selector.requirements else ""
        return f"{self.resource}{where}{which}"


class NamespaceFilter(Protocol):
    """The namespaces that informers keep. After adding one, call their `relist`; after removing one, `retain`."""

    def keeps(self, namespace: str) -> bool: ...

    def known_namespaces(self) -> list[str]:
        """Names to ask `keeps` about, for a request's filter. Objects of others are dropped on arrival."""


class WatchStream(Protocol):
    def __iter__(self) -> Iterator[bytes]:
        """Yields the body in arbitrary chunks. Ends on a normal close, and raises `Unreachable` on silence."""

    def close(self) -> None:
        """Ends the stream. Any thread may call it, more than once, and a blocked read returns."""


class ListWatch(Protocol):
    def list_page(self, scope: Scope, *, limit: int, token: str = "") -> bytes:
        """One page of the latest state (no resourceVersion is sent), continuing at `token`."""

    def watch(self, scope: Scope, *, resource_version: str, seconds: int, silence: float) -> WatchStream:
        """Watches from `resource_version`, with bookmarks, for `seconds`. Gives up after `silence` idle seconds.

        An HTTP status other than 200 is raised here, so that an error's body is never read as events.
        """
