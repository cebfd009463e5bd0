"""The OperationJob's controller and CRD. The job only labels pods; their sets do the work, within their limits."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from controller.collaset.actions.pod_writes import patch_pod
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.api.settings import MIN_INTERVAL
from controller.collaset.api.spec import checked_or_none, deleting_fields
from controller.collaset.batches import Writes, first_few
from controller.collaset.operation_jobs import targets
from controller.collaset.operation_jobs.spec import REPLACE, Detail, Job, JobSpec, JobStatus, Stored
from controller.collaset.state.id_pool import Pool
from controller.kube.jsondiff import round_trip
from controller.kube.resources import PODS
from controller.kube.times import epoch_seconds, timestamp
from controller.runtime import (
    AGE,
    Column,
    Continue,
    Controller,
    Done,
    Listers,
    Outcome,
    Rule,
    StageResult,
    Step,
    Stop,
    SyncContext,
    Terminal,
    Watch,
    controller_key,
    custom_resource_definition,
    per_write,
)
from controller.runtime.conditions import stored_status
from informers import Object


class JobContext(SyncContext):
    @property
    def spec(self) -> JobSpec:
        return self.object.view(Job).spec

    @property
    def stored(self) -> JobStatus:
        return self.object.view(Stored).status

    @property
    def time(self) -> float:
        return self.now().timestamp()

    @per_write
    def pods(self) -> targets.Pods:
        members = (obj for obj in self.list(PODS) if _is_member(obj))
        return targets.Pods.of([(obj.controller.name, obj.derive(Pod)) for obj in members if obj.controller])


def _is_member(obj: Object | None) -> bool:
    return bool(obj and controller_key(obj, names.COLLA_SETS) and names.CONTROLLED.matches(obj.labels))


def _next_details(ctx: JobContext) -> list[Detail]:
    spec, now, created = ctx.spec, ctx.time, ctx.object.created
    details = targets.all_details(spec, ctx.stored.target_details)
    unseen_for = now - created.timestamp() if created and not ctx.stored.start_time else 0.0
    if error := targets.refusal(spec, unseen_for=unseen_for):
        return [detail if detail.ended else targets.failed(detail, error, now) for detail in details]
    # A pod that is younger than the cache gets its turn when its event arrives.
    due = {
        name
        for name in targets.due(spec, details)
        if name in ctx.pods.by_name or not _is_member(ctx.read(PODS, name))
    }
    details = [targets.started(detail, ctx.pods, now) if detail.name in due else detail for detail in details]
    return [
        _unless_scaled_in(ctx, targets.advanced(detail, spec, ctx.object.uid, ctx.pods, now))
        if detail.progress == "Processing"
        else detail
        for detail in details
    ]


def _unless_scaled_in(ctx: JobContext, detail: Detail) -> Detail:
    ids = targets.awaited_ids(detail, ctx.spec, ctx.pods)
    if not ids:
        return detail
    # The failure is final, and the cache may not have a young ID yet, so the server has the last word.
    for source in (ctx.list, ctx.read_all):
        if targets.is_any_kept(detail, ids, (obj.derive(Pool) for obj in source(names.RESOURCE_CONTEXTS))):
            return detail
    return targets.scaled_in(detail, ids, ctx.time)


def record_progress(ctx: JobContext) -> StageResult:
    """Stores each target's state before its pod is touched, so that no pod is acted on twice."""
    if ctx.stored.end_time:
        return Continue()
    before = {detail.name: detail for detail in ctx.stored.target_details}
    details = _next_details(ctx)
    ctx.status.update(
        progress=targets.overall(details),
        startTime=ctx.stored.start_time or timestamp(ctx.time),
        totalPodCount=len(details),
        succeededPodCount=sum(detail.progress == "Succeeded" for detail in details),
        failedPodCount=sum(detail.progress == "Failed" for detail in details),
        targetDetails=round_trip(details),
    )
    if all(detail.ended for detail in details):
        ctx.status["endTime"] = timestamp(ctx.time)
    ctx.save_status()
    for detail in details:
        if detail.ended and not before.get(detail.name, Detail("")).ended:
            _announce(ctx, detail)
    return Continue()


def _announce(ctx: JobContext, detail: Detail) -> None:
    if detail.error:
        ctx.event(detail.error.reason, f"pod {detail.name}: {detail.error.message}", warning=True)
    else:
        new = detail.extra_info[targets.NEW_POD]
        ctx.event(f"{ctx.spec.action}NewPod", f"pod {new} serves in place of pod {detail.name}")


def mark_pods(ctx: JobContext) -> StageResult:
    """Labels the pods of the targets under way. Those of ended targets, or of a deleted job, are released."""
    patches = [
        (obj, metadata)
        for detail in ctx.stored.target_details
        # Kuperator recorded no UID.
        if detail.start_time and (obj := ctx.get(PODS, detail.name))
        if obj.uid == detail.extra_info.get(targets.UID, obj.uid)
        and not _is_left_to_another(ctx, detail, obj)
        if (
            metadata := targets.metadata_patch(
                detail, obj.derive(Pod), ctx.spec, ctx.object.uid, withdrawn=ctx.object.deleting
            )
        )
    ]
    writes = Writes(ctx)
    for obj, metadata in writes.each(patches, lambda item: patch_pod(ctx, item[0], {"metadata": item[1]})):
        if any(metadata.get("labels", {}).values()):
            ctx.event(
                f"{ctx.spec.action}OriginPod", f"asked its set to {ctx.spec.action.lower()} pod {obj.name}"
            )
    return writes.result("UpdateObjectFailed")


def _is_left_to_another(ctx: JobContext, detail: Detail, pod: Object) -> bool:
    """Whether the target has ended and another job works on its pod. The two would fight over the finalizer."""
    if (
        not detail.ended
        or ctx.object.deleting
        or pod.deleting
        or pod.annotations.get(names.OPERATION_JOB) == ctx.object.uid
    ):
        return False
    others = (job for job in ctx.list(names.OPERATION_JOBS) if job.uid != ctx.object.uid)
    return any(pod.uid in job.derive(_pods_under_way) for job in others)


def _pods_under_way(job: Object) -> set[str | None]:
    details = job.view(Stored).status.target_details
    return {detail.extra_info.get(targets.UID) for detail in details if detail.progress == "Processing"}


def await_targets(ctx: JobContext) -> StageResult:
    details = ctx.stored.target_details
    if running := [detail for detail in details if detail.progress == "Processing"]:
        ctx.wake_after(min(targets.deadline(detail, ctx.spec) for detail in running) - ctx.time)
        return Stop("Processing", first_few([_wait(ctx, detail) for detail in running]))
    if not ctx.stored.end_time:
        left = sum(not detail.ended for detail in details)
        cause = "their pods to be seen" if targets.due(ctx.spec, details) else "spec.partition to be raised"
        return Stop("Pending", f"{left} of {len(details)} targets wait for {cause}")
    return Continue()


def _wait(ctx: JobContext, detail: Detail) -> str:
    owner = f"CollaSet {detail.extra_info.get(targets.SET)}"
    if targets.IS_NEW_HALF in detail.extra_info:
        return f"pod {detail.name} is itself a replacement, and waits until {owner} has finished that"
    successor = targets.successor_of(detail, ctx.spec, ctx.pods)
    if successor and not successor.available:
        return f"pod {successor.name}, which follows {detail.name}, does not serve yet: {successor.trouble}".rstrip(
            ": "
        )
    return f"pod {detail.name} waits for {owner} to {ctx.spec.action.lower()} it"


def expire(ctx: JobContext) -> StageResult:
    if (left := epoch_seconds(ctx.stored.end_time or "") + ctx.spec.ttl - ctx.time) <= 0:
        ctx.event("TTL", f"deleted, {ctx.spec.ttl} s after its end")
        ctx.delete(ctx.object)
    else:
        ctx.wake_after(left, routine=True)
    failures = [f"pod {each.name}: {each.error.message}" for each in ctx.stored.target_details if each.error]
    if ctx.stored.progress == "Failed":
        return Terminal("Failed", first_few(failures) or "a target has failed")
    return Done("Succeeded", "All targets have succeeded")


def report(ctx: JobContext, outcome: Outcome) -> None:
    ctx.status["observedGeneration"] = ctx.object.generation


def preview(ctx: JobContext) -> Sequence[Step]:
    steps: list[Step] = []
    ended = {detail.name for detail in ctx.stored.target_details if detail.ended}
    for detail in () if ctx.stored.end_time else _next_details(ctx):
        if detail.error and detail.name not in ended:
            steps.append(
                Step("refuse", "OperationJob", ctx.name, f"pod {detail.name}: {detail.error.message}")
            )
        elif detail.progress == "Processing" and (pod := ctx.pods.origin(detail)):
            steps += _steps(ctx, pod)
    return steps


def _steps(ctx: JobContext, pod: Pod) -> Iterator[Step]:
    replaces = ctx.spec.action == REPLACE
    owner = ctx.read(names.COLLA_SETS, ctx.pods.sets[pod.name])
    valid = checked_or_none(owner) if owner else None
    is_last = valid and not replaces and valid.spec.max_deleted >= valid.spec.replicas
    reason = f"OperationJob {ctx.name} names it"
    yield Step(
        "replace" if replaces else "recreate", "Pod", pod.name, reason, "availability" if is_last else None
    )
    if not (replaces and owner and valid):
        return
    templates = {template["metadata"]["name"] for template in valid.spec.volume_claim_templates}
    deletes = "whenScaled" in deleting_fields(owner)
    fate = "whenScaled is Delete" if deletes else "kept, but no longer mounted"
    for claim in (name for volume, name in pod.claims.items() if volume in templates):
        reason = f"{fate}: the pod's replacement starts on an empty claim"
        yield Step("delete" if deletes else "update", "PersistentVolumeClaim", claim, reason, "data")


def _jobs_of_pod(pod: Object, listers: Listers) -> Iterable[str]:
    jobs = listers[names.OPERATION_JOBS].list(pod.namespace)
    return [job.key for job in jobs if names.REPLACE_FINALIZER in pod.finalizers or job.derive(_is_under_way)]


def _jobs_of_pool(pool: Object, listers: Listers) -> Iterable[str]:
    return [
        job.key for job in listers[names.OPERATION_JOBS].list(pool.namespace) if job.derive(_is_under_way)
    ]


def _is_under_way(job: Object) -> bool:
    return "endTime" not in stored_status(job)


def job_controller() -> Controller[JobContext]:
    return Controller(
        name="operation-job",
        resource=names.OPERATION_JOBS,
        context=JobContext,
        stages=[record_progress, mark_pods, await_targets, expire],
        finalizer=names.OPERATION_JOB_FINALIZER,
        cleanup=[mark_pods],
        report=report,
        plan=preview,
        optional=True,
        min_interval=MIN_INTERVAL,
        watches=[
            Watch(PODS, names.CONTROLLED, to=_jobs_of_pod),
            Watch(names.RESOURCE_CONTEXTS, to=_jobs_of_pool),
        ],
        rules=[Rule(PODS, ("patch",)), Rule(names.OPERATION_JOBS, ("delete",))],
    )


def job_crd() -> dict[str, Any]:
    return custom_resource_definition(
        names.OPERATION_JOBS,
        description="Replaces or restarts named pods of CollaSets, and reports on each.",
        spec=JobSpec,
        status=JobStatus,
        short_names=["opj"],
        columns=[Column("PROGRESS", ".status.progress"), AGE],
    )
