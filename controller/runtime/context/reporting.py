"""The SyncContext's status, events and metrics."""

from collections.abc import Callable, Iterable

from controller.kube.jsondiff import merge_patch, round_trip
from controller.runtime.conditions import drop_condition, find_condition, put_condition, stored_status
from controller.runtime.context.remembering import Remembering
from controller.runtime.context.writing import Writing
from controller.runtime.effects.environment import PendingEvent
from controller.runtime.logs import running_stage
from controller.runtime.monitoring import Sample
from informers import Manifest, Object

_PRUNED_STATUS = "kubestage/pruned status"


class Reporting(Writing, Remembering):
    @property
    def status(self) -> Manifest:
        """A draft of the status, to edit in place. The runtime stores it after the sync, if it changed."""
        if self._status is None:
            self._status = self._unpruned_status()
        return self._status

    def condition(self, type: str) -> Manifest | None:
        return find_condition(self.status, type)

    def set_condition(
        self, type: str, status: bool, reason: str, message: str = "", *, renew: bool = False
    ) -> None:
        """Sets a condition in the status draft. `lastTransitionTime` changes with `status`, or with `renew`."""
        condition: Manifest = {"type": type, "status": str(status), "reason": reason, "message": message}
        if self.object.generation:
            condition["observedGeneration"] = self.object.generation
        put_condition(self.status, condition, self.now(), renew=renew)

    def remove_condition(self, type: str) -> None:
        drop_condition(self.status, type)

    def save_status(self) -> None:
        """Stores the status draft now, to record intent before acting. Raises `Conflict` if the object changed."""
        if self._status is None:
            return
        draft = round_trip(self._status)
        if not merge_patch(self._unpruned_status(), draft):
            return
        if patch := merge_patch(stored_status(self.object), draft):
            self.patch(self.object, {"status": patch}, subresource="status")
        # Another operator's CRD prunes the fields that it lacks. Remember them, or every sync would resend them.
        kept = stored_status(self.object)
        self.remember(_PRUNED_STATUS, {"sent": draft, "kept": kept} if merge_patch(kept, draft) else None)

    def event(
        self,
        reason: str,
        message: str,
        *,
        action: str = "",
        warning: bool = False,
        about: Object | None = None,
        once: bool = False,
    ) -> None:
        """Records a Kubernetes event in the background. Delivery is best effort.

        With `once`, a message that later syncs repeat is not recorded again. It counts as new once the stage
        has run without it, or a sync has converged without it.
        """
        if once and not self._memory.is_new_event(running_stage.get(), message):
            return
        event = PendingEvent(
            self._dependencies.event_source, about or self.object, reason, message, action or reason, warning
        )
        self._dependencies.output.events.append(event)
        self._dependencies.environment.record_event(event)

    def export(self, samples: Callable[[], Iterable[Sample]]) -> None:
        """Puts series for this object on `/metrics`, until a later sync exports others or the object is gone.

        Use it for values that are not stored in the object. Each scrape calls `samples`, so it must not use `ctx`.
        """
        self._dependencies.output.samples = samples

    def _unpruned_status(self) -> Manifest:
        stored = stored_status(self.object)
        pruned = self.recall(_PRUNED_STATUS, dict[str, Manifest])
        return pruned["sent"] if pruned and pruned["kept"] == stored else stored
