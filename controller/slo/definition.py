"""The DatadogSLO controller and its stages. It keeps one SLO for each resource, even when calls fail."""

from controller.runtime import Controller, independent
from controller.slo.api.settings import Settings
from controller.slo.api.spec import DATADOG_SLOS, DUPLICATE, FINALIZER, OWNED, RECORD_ANNOTATION
from controller.slo.context import SloContext
from controller.slo.decide.record import has_own_record
from controller.slo.explain.describe import describe
from controller.slo.explain.preview import plan
from controller.slo.stages.adopt import adopt
from controller.slo.stages.check import fetch, validate
from controller.slo.stages.create import create, recover
from controller.slo.stages.delete import await_create, delete, delete_duplicates
from controller.slo.stages.identify import confirm, identify
from controller.slo.stages.readiness import readiness
from controller.slo.stages.sli import read_sli
from controller.slo.stages.status import report
from controller.slo.stages.sweep import sweep
from controller.slo.stages.update import update
from informers import Object


def controllers(settings: Settings) -> list[Controller[SloContext]]:
    return [
        Controller(
            name="slo",
            resource=DATADOG_SLOS,
            when=_edited,
            context=SloContext,
            settings=settings,
            stages=[
                validate,
                identify,
                read_sli,
                fetch,
                adopt,
                confirm,
                recover,
                create,
                independent(update),
                sweep,
            ],
            finalizer=FINALIZER,
            cleanup=[identify, await_create, delete_duplicates, delete],
            report=report,
            trouble={DUPLICATE: True, OWNED: False},
            readiness=readiness,
            plan=plan,
            describe=describe,
            event_source="DatadogSLO",
        )
    ]


def _edited(old: Object, new: Object) -> bool:
    """Whether an update starts a sync. Our own writes do not, or a refused call would repeat at once."""
    lost_finalizer = FINALIZER in old.finalizers and FINALIZER not in new.finalizers
    lost_record = has_own_record(old) and not has_own_record(new)
    return _set_by_user(old) != _set_by_user(new) or lost_finalizer or lost_record


def _set_by_user(obj: Object) -> tuple[object, ...]:
    annotations = {name: value for name, value in obj.annotations.items() if name != RECORD_ANNOTATION}
    return obj.generation, obj.labels, annotations, obj.deleting
