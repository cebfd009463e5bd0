"""The DatadogSLO controller: one SLO for each resource, whatever fails."""

from controller.runtime import Controller, Rule, independent
from controller.slo.context import SloContext
from controller.slo.describe import describe
from controller.slo.duplicates import DUPLICATE
from controller.slo.preview import plan
from controller.slo.settings import Settings
from controller.slo.spec import DATADOG_SLOS, FINALIZER
from controller.slo.stages.adopt import adopt
from controller.slo.stages.check import fetch, validate
from controller.slo.stages.create import create, recover
from controller.slo.stages.delete import await_create, delete, delete_duplicates
from controller.slo.stages.sweep import sweep
from controller.slo.stages.update import update
from controller.slo.status import report
from informers import Object


def controllers(settings: Settings) -> list[Controller[SloContext]]:
    return [
        Controller(
            name="slo",
            resource=DATADOG_SLOS,
            when=_edited,
            context=SloContext,
            settings=settings,
            stages=[validate, fetch, adopt, recover, create, independent(update), sweep],
            finalizer=FINALIZER,
            cleanup=[await_create, delete_duplicates, delete],
            report=report,
            trouble={DUPLICATE: True},
            plan=plan,
            describe=describe,
            rules=[Rule(DATADOG_SLOS, ("get", "patch")), Rule(DATADOG_SLOS, ("patch",), "status")],
            event_source="DatadogSLO",
        )
    ]


def _edited(old: Object, new: Object) -> bool:
    """Neither our status nor our own finalizer starts a sync, which would repeat a refused call at once."""
    before, after = ((each.generation, each.labels, each.annotations, each.deleting) for each in (old, new))
    return before != after or (FINALIZER in old.finalizers and FINALIZER not in new.finalizers)
