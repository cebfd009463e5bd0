"""What the DatadogSLO stages share during one sync."""

import msgspec
from msgspec.structs import replace

from controller.runtime import Retry, Rewritten, SyncContext, per_sync
from controller.runtime.results import CONFLICT
from controller.slo.api.settings import Settings
from controller.slo.api.spec import DATADOG_SLOS, DUPLICATE, RECORD_ANNOTATION, Status, WithSpec
from controller.slo.datadog.port import Datadog, Definition, Slo
from controller.slo.datadog.tags import MAX_TAGS, Marker
from controller.slo.decide import ownership
from controller.slo.decide.create_intent import CREATING, CreateIntent
from controller.slo.decide.desired import definition_of, digest
from controller.slo.decide.migration import record_of
from controller.slo.decide.record import OwnerState, Record, stored_record
from controller.slo.decide.schedule import until_force_sync
from informers import BadRequest, Forbidden, Invalid, MalformedObject, Object

START_OVER = Retry(CONFLICT, "the resource changed during the sync")

_CHECKED = "checked"
_REFUSED_RECORD = "refused record"


class SloContext(SyncContext):
    settings: Settings
    #: Whether this sync compares the resource with Datadog. Most make no call. Set by the stage `fetch`.
    checking = False
    #: Whether this sync has begun to create an SLO. Set by `create`.
    creating = False
    #: The resource's SLO, as last seen. Set by `fetch`, or by `await_create` in a cleanup. The later stages
    #: replace it when they adopt, find or edit an SLO, and `update` clears it if the SLO is gone.
    slo: Slo | None = None

    @property
    def datadog(self) -> Datadog:
        return self.port(Datadog)

    @per_sync
    def wanted(self) -> Definition:
        """The SLO that the spec asks for. The spec must have passed validation."""
        return definition_of(self.object.view(WithSpec).spec, self.object.uid)

    @per_sync
    def wanted_digest(self) -> str:
        return digest(self.wanted)

    @property
    def known(self) -> Status:
        """The status as this sync has edited it so far, typed and without its conditions."""
        return msgspec.convert({**self.status, "conditions": ()}, Status)

    @property
    def id_to_adopt(self) -> str:
        return ownership.adoption_request(self.object)

    @property
    def record(self) -> Record:
        return self.object.derive(record_of)

    def save_record(self, record: Record) -> None:
        """Stores the record at once if it differs. Raises `Conflict` if the resource has changed."""
        period = float(max(self.settings.force_sync_period, 0))
        if record.standing == OwnerState.UNCONFIRMED:
            period = max(period, record.check_period)  # the former owner may check less often than we do
        record = replace(record, check_period=period)
        if record != self.object.derive(stored_record):
            text = msgspec.json.encode(record).decode()
            try:
                self.patch(self.object, {"metadata": {"annotations": {RECORD_ANNOTATION: text}}}, verify=True)
            except (BadRequest, Forbidden, Invalid, Rewritten):
                self.remember(_REFUSED_RECORD, text)
                raise

    def retry_refused_record(self) -> None:
        """Dry-runs a record that admission did not let through, and raises if it still does not.

        Otherwise each retry would store in the status what precedes the record, and then take that back.
        """
        text = self.recall(_REFUSED_RECORD, str)
        if text is None or self.object.deleting:
            return
        admitted = self.check_patch(self.object, {"metadata": {"annotations": {RECORD_ANNOTATION: text}}})
        if (
            text
            != admitted.annotations.get(RECORD_ANNOTATION)
            == self.object.annotations.get(RECORD_ANNOTATION)
        ):
            raise Rewritten(DATADOG_SLOS.kind, self.name, f"metadata.annotations.{RECORD_ANNOTATION}")
        self.remember(_REFUSED_RECORD, None)

    @property
    def resources(self) -> list[Object]:
        return self.list(DATADOG_SLOS, all_namespaces=True)

    @property
    def intent(self) -> CreateIntent:
        return CreateIntent.from_condition(self.condition(CREATING))

    def set_intent(self, intent: CreateIntent) -> None:
        self.set_condition(CREATING, intent.open, intent.phase.value, intent.token, renew=intent.open)

    def intent_age(self) -> float:
        """Seconds since this process first saw the create intent. Clock skew plays no part."""
        return self.elapsed("claim", " ".join(self.intent))

    @property
    def force_sync_in(self) -> float:
        last, period = self.known.last_force_sync_time, self.settings.force_sync_period
        return until_force_sync(last, self.now(), self.object.uid, period)

    @property
    def checked(self) -> bool:
        """Whether the last check succeeded, with the same id, spec and adopt request. False after a restart."""
        return self.recall(_CHECKED, tuple[str, ...]) == self._subject_of_check()

    def set_checked(self, succeeded: bool) -> None:
        self.remember(_CHECKED, self._subject_of_check() if succeeded else None)

    def is_current(self) -> bool:
        """Rereads the resource from the API server, dropping unsaved status. False if this sync is stale."""
        before = self._basis()
        return self.refresh() and self._basis() == before

    def extra_ids(self) -> list[str]:
        """The ids of the SLOs that may have our owner marker, other than the one in the status."""
        being_deleted = {create.result for create in self.record.creates if create.result}
        return sorted({*self.listed_ids(), *being_deleted} - {self.known.id})

    def listed_ids(self, *, scan: bool = False) -> list[str]:
        """The ids of the SLOs that Datadog lists with our owner marker.

        Only a scan of every SLO finds a marker in a description. That is costly, so routine checks skip it.
        """
        scan = scan or any(create.needs_scan for create in self.record.creates)
        return [*self.datadog.find(self.object.uid, scan)]

    @property
    def may_have_no_tag_slot(self) -> bool:
        try:
            return len(self.object.view(WithSpec).spec.tags) >= MAX_TAGS - 1
        except MalformedObject:
            return True

    def confirmed(self, ids: list[str]) -> list[Slo]:
        """Fetches the listed SLOs, and keeps those that still exist with our marker, since the list lags."""
        found = (self.datadog.get(slo_id) for slo_id in ids)
        return [slo for slo in found if slo and self.object.uid in Marker.OWNER.on(slo)]

    def other_manager(self, slo: Slo) -> str:
        return ownership.other_manager(self.object, slo.id, Marker.OWNER.on(slo), self.resources)

    def _subject_of_check(self) -> tuple[str, ...]:
        subject = self.known.id, self.wanted_digest, self.id_to_adopt
        # If the status write that reports duplicates is lost, this differs, and the check is made again.
        duplicates = self.condition(DUPLICATE)
        return (*subject, duplicates["message"]) if duplicates else subject

    def _basis(self) -> tuple[object, ...]:
        obj = self.object
        return obj.generation, obj.deleting, obj.finalizers, dict(obj.annotations), self.known.id
