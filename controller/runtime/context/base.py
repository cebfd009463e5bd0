"""What all parts of the SyncContext share."""

from controller.runtime.effects.dependencies import SyncDependencies
from informers import Manifest, Resource


class ContextBase:
    def __init__(self, dependencies: SyncDependencies) -> None:
        self.object = dependencies.object  # updated when this sync writes to it
        self.settings = dependencies.settings
        self._dependencies = dependencies
        self._snapshot = dependencies.snapshot
        self._gateway = dependencies.gateway
        self._memory = dependencies.memory
        self._status: Manifest | None = None
        self._outdated_checks = 0
        self._results: dict[str, object] = {}

    @property
    def name(self) -> str:
        return self.object.name

    @property
    def namespace(self) -> str:
        return self.object.namespace

    def _namespace_of(self, resource: Resource) -> str:
        return self.namespace if resource.namespaced else ""

    def _namespace_for(self, resource: Resource, name: str, given: str) -> str:
        """The namespace in which to look for a name."""
        if resource.namespaced and not (given or self.namespace):
            raise ValueError(
                f"a {self.object.resource.kind} has no namespace, so give that of {resource.kind} {name}"
            )
        return (given or self.namespace) if resource.namespaced else ""
