"""The SyncContext of one pod's own key."""

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.context import LifecycleContext
from controller.runtime import controller_key
from informers import Object


class PodContext(LifecycleContext):
    @property
    def pod(self) -> Pod:
        return self.object.derive(Pod)

    @property
    def owner(self) -> Object | None:
        """The set that controls the pod."""
        reference = self.object.controller
        if reference is None or not controller_key(self.object, names.COLLA_SETS):
            return None
        return self.get(names.COLLA_SETS, reference.name)

    @property
    def set_is_ending(self) -> bool:
        """Whether the pod's set is being deleted, so that there is no service to keep the pod in."""
        return self.owner is not None and self.owner.deleting
