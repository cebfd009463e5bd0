"""Summarizes a resource's state and its stages from the stored status."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, get_args

import msgspec
from msgspec.structs import replace

from controller.runtime import Controller, Table, independent
from controller.runtime.conditions import STALLED, SYNCED, find_condition, stored_status
from controller.runtime.loop.sync import REMOVE_FINALIZER, stages_for
from controller.runtime.stages import stage_name
from controller.runtime.stopped_stages import StoppedStage, stored_in
from informers import Object

# Most troubled first.
TroubledState = Literal["unhealthy", "degraded", "refused", "failed", "stalled"]
State = Literal[TroubledState, "unseen", "deleting", "waiting", "unverified", "in sync"]
Mark = Literal["passed", "finished", "waits", "failed", "refused", "not reached"]

_STATES: dict[str, State] = {"refused": "refused", "failed": "failed", "waits": "waiting"}


class StageItem(msgspec.Struct, frozen=True):
    stage: str
    mark: Mark
    reason: str = ""
    message: str = ""


class Trouble(msgspec.Struct, frozen=True):
    reason: str
    message: str


class ResourceSummary(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    namespace: str
    name: str
    state: State
    stage: str = ""
    reason: str = ""
    message: str = ""
    since: datetime | None = None
    #: The first of the controller's `trouble` conditions that holds.
    trouble: Trouble | None = None
    #: The pods that are missing or unready right now, whatever the last sync recorded.
    shortfall: str = ""
    #: A warning if no operator is running for the resource.
    operator: str = ""
    #: With shards: the replica that syncs it, and its shard unless its controller is unsharded.
    replica: str = ""
    shard: int | None = None
    stages: tuple[StageItem, ...] = ()
    tables: tuple[Table, ...] = ()

    @property
    def is_troubled(self) -> bool:
        return self.state in get_args(TroubledState)


def summarize(controller: Controller[Any], obj: Object) -> ResourceSummary:
    status = stored_status(obj)
    synced = find_condition(status, SYNCED)
    entries = stored_in(status)
    items = tuple(_checklist(controller, obj, entries)) if synced else ()
    condition = next(iter(controller.trouble_in(status)), {})
    trouble = Trouble(condition.get("reason", ""), condition.get("message", "")) if condition else None

    def with_state(state: State, stage: str, reason: str, message: str, since: Any) -> ResourceSummary:
        moment = datetime.fromisoformat(since) if isinstance(since, str) else since
        return ResourceSummary(
            kind=obj.resource.kind,
            namespace=obj.namespace,
            name=obj.name,
            state=state,
            stage=stage,
            reason=reason,
            message=message,
            since=moment,
            trouble=trouble,
            stages=items,
        )

    if obj.deleting and not stages_for(controller, obj):
        message = f"waits for the finalizers {', '.join(obj.finalizers)}"
        return with_state("deleting", "", "Finalizers", message, obj.deletion_timestamp)
    if trouble:
        since = condition.get("lastTransitionTime")
        return with_state("unhealthy", "", trouble.reason, trouble.message, since)
    if synced is None:
        return with_state(
            "unseen", "", "NotSynced", "no sync has been recorded: is kubestage running for it?", obj.created
        )
    # Upstream's CRD may prune the condition's observedGeneration; the status's own is used then.
    seen = synced.get("observedGeneration", status.get("observedGeneration", obj.generation))
    if seen != obj.generation:
        message = (
            f"generation {obj.generation} has had no sync; the stages shown are those of generation {seen}"
        )
        return with_state("unseen", "", "NotSynced", message, None)
    since = synced.get("lastTransitionTime")
    stop = next((entry for verb in _STATES for entry in entries if entry.verb == verb), None)
    stalled = find_condition(status, STALLED) or {}
    if stalled.get("status") == "True" and (stop is None or stop.verb == "waits"):
        reason, message = stalled.get("reason", ""), stalled.get("message", "")
        return with_state("stalled", "", reason, message, stalled.get("lastTransitionTime"))
    if stop:
        return with_state(_STATES[stop.verb], stop.stage, stop.reason, stop.message, since)
    last = entries[-1] if entries else StoppedStage("", "finished")
    return with_state("in sync", last.stage, last.reason, last.message, since)


def with_tables(summary: ResourceSummary, tables: Sequence[Table]) -> ResourceSummary:
    """Adds the tables, and marks the resource as degraded if they show pods missing since the last sync."""
    shortfall = "; ".join(table.shortfall for table in tables if table.shortfall)
    summary = replace(summary, tables=tuple(tables), shortfall=shortfall)
    return downgraded(summary, "degraded", "PodsNotReady", shortfall) if shortfall else summary


def downgraded(summary: ResourceSummary, state: State, reason: str, message: str) -> ResourceSummary:
    """Replaces "in sync" with this state. Any other state already reports a problem, and stays."""
    if summary.state != "in sync":
        return summary
    return replace(summary, state=state, stage="", reason=reason, message=message, since=None)


def _checklist(
    controller: Controller[Any], obj: Object, entries: Sequence[StoppedStage]
) -> Iterator[StageItem]:
    stops = {entry.stage: entry for entry in entries}
    stages = stages_for(controller, obj)
    names = {stage_name(stage) for stage in stages}
    # These are the runtime's own steps, or stages of another release. Their place in the list is unknown.
    unknown = [entry for entry in entries if entry.stage not in names]
    reached = not unknown or all(entry.stage in ("report", REMOVE_FINALIZER) for entry in unknown)
    for entry in unknown:
        yield StageItem(entry.stage, entry.verb, entry.reason, entry.message)
    for stage in stages:
        stop = stops.get(stage_name(stage))
        if stop is None:
            yield StageItem(stage_name(stage), "passed" if reached else "not reached")
            continue
        yield StageItem(stop.stage, stop.verb, stop.reason, stop.message)
        reached = isinstance(stage, independent) and stop.verb != "finished"
