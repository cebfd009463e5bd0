"""The stages that bring a backup from its creation to its success, or to the cause of its failure."""

import msgspec

from controller.kube.resources import JOBS, PODS, SECRETS
from controller.ndb.api.backup_spec import Cause, Phase, Storage
from controller.ndb.api.names import NDB_CLUSTERS, PASSWORD_KEY, NodeType
from controller.ndb.backup.jobs import progress
from controller.ndb.backup.jobs.builder import encryption_secret
from controller.ndb.backup.jobs.outcome import POD_FAILED, JobState
from controller.ndb.backup.jobs.taking_contract import Progress, Summary
from controller.ndb.backup.stored import manifest
from controller.ndb.backup.taking import ending, keys, manifests, readiness
from controller.ndb.backup.taking.context import BackupContext, Cluster, stamp
from controller.ndb.decide import backup_turn
from controller.ndb.decide.backup_turn import TURN
from controller.runtime import Continue, RequeueAfter, StageResult, Stop
from informers import ApiError, BadRequest, Invalid, Manifest

RUNNING = (Phase.STARTING, Phase.SNAPSHOTTING, Phase.UPLOADING)

_RECHECK_SECONDS = 10
# `take` keeps its own deadlines and names the phase. The operator's is for a pod that has fallen silent.
_GRACE_SECONDS = 60


def wait_for_turn(ctx: BackupContext) -> StageResult:
    """Starts the backup once the cluster is at rest. From then on rollouts and other backups wait for it."""
    if ctx.state.phase is not Phase.WAITING:
        return Continue()
    ctx.update()
    cluster = ctx.cluster
    if cluster and (refusal := _refusal(ctx, cluster)):
        return ending.fail(ctx, refusal)
    if delay := _delay(ctx, cluster):
        ending.give_up_turn(ctx)
        allowed = ctx.spec.deadlines.waiting_seconds
        if ctx.seconds_left(allowed, ctx.object.created) <= 0:
            return ending.fail(
                ctx, Cause("DeadlineExceeded", f"after waiting for {allowed} s, {delay.message}")
            )
        return RequeueAfter(_RECHECK_SECONDS, delay.reason, delay.message)
    assert cluster is not None
    ending.set_finalizer(ctx, present=True)
    if cluster.config_map.annotations.get(TURN) != (mark := backup_turn.mark_of(ctx.object)):
        ctx.patch(cluster.config_map, {"metadata": {"annotations": {TURN: mark}}}, verify=True)
    _begin(ctx, cluster)
    return Continue()


def _storage(ctx: BackupContext, cluster: Cluster) -> Storage | None:
    defaults = cluster.wanted.backup
    return ctx.spec.storage or (defaults.storage if defaults else None)


def _key_secret(cluster: Cluster) -> str:
    # The files stay encrypted until a spec without a key is rolled out.
    return encryption_secret(cluster.wanted) or cluster.plan.spec.tde_secret_name


def _refusal(ctx: BackupContext, cluster: Cluster) -> Cause | None:
    if (storage := _storage(ctx, cluster)) is None:
        return Cause("NoStorage", f"give spec.storage here, or spec.backup.storage in {ctx.names.cluster}")
    if storage.problem:
        return Cause("NoStorage", f"storage: {storage.problem}")
    return readiness.refusal(cluster) if cluster.plan.complete or readiness.is_held(cluster) else None


def _delay(ctx: BackupContext, cluster: Cluster | None) -> Cause | None:
    name = ctx.names.cluster
    if cluster is None or cluster.object.deleting:
        exists = ctx.get(NDB_CLUSTERS, name) is not None
        return Cause(
            "AwaitingCluster", f"{name} is not running" if exists else f"there is no NdbCluster {name}"
        )
    if delay := readiness.delay(ctx.names, cluster, ctx.now()):
        return delay
    if cluster.config_map.annotations.get(TURN) != backup_turn.mark_of(ctx.object):
        if other := backup_turn.running_backup(ctx, cluster.config_map):
            return Cause("AwaitingBackup", f"the backup {other} is running")
        if readiness.wants_its_turn(cluster):
            return Cause("AwaitingRollout", f"a change of {name} goes first")
    if (secret := _key_secret(cluster)) and not keys.password_in(ctx, secret):
        return Cause(
            "SecretMissing", f"there is no Secret {secret!r} with a value for the key {PASSWORD_KEY!r}"
        )
    bucket = (_storage(ctx, cluster) or Storage()).s3
    for secret in filter(None, (bucket.credentials_secret_name, bucket.ca_secret_name) if bucket else ()):
        if ctx.read(SECRETS, secret) is None:
            return Cause("SecretMissing", f"there is no Secret {secret!r}")
    return None


def _begin(ctx: BackupContext, cluster: Cluster) -> None:
    storage, defaults = _storage(ctx, cluster) or Storage(), cluster.wanted.backup
    id = manifest.new_id(ctx.now(), ctx.object.uid)
    ctx.enter(
        Phase.STARTING,
        id=id,
        location=f"{storage.url(cluster.object.key)}/{manifest.BACKUPS}/{id}",
        storage=storage,
        service_account_name=defaults.service_account_name if defaults else "",
        encryption_secret_name=_key_secret(cluster),
        start_time=stamp(ctx.now()),
        sources=readiness.sources(cluster),
    )
    ctx.save_status()
    ctx.event("BackupStarted", f"Backing up {ctx.names.cluster} to {ctx.state.location}", action="Backup")


def start_jobs(ctx: BackupContext) -> StageResult:
    """Creates all Jobs at once. Nothing is written until `follow_jobs` has told `take` where the readers are."""
    state = ctx.state
    if state.phase is not Phase.STARTING or state.may_have_files:
        return Continue()
    if (cluster := ctx.cluster) is None:
        return ending.fail(ctx, Cause("ClusterGone", f"{ctx.names.cluster} has been deleted"))
    wanted = _missing_jobs(ctx, cluster)
    if isinstance(wanted, Cause):
        return ending.fail(ctx, wanted)
    try:
        for job in wanted:
            ctx.create(JOBS, job)
    except (BadRequest, Invalid) as error:
        return ending.fail(ctx, Cause("JobRejected", str(error)))
    except ApiError as error:
        if ctx.seconds_left(ctx.spec.deadlines.starting_seconds, state.start_time) > 0:
            raise
        return ending.fail(ctx, Cause("DeadlineExceeded", f"a Job could not be created: {error}"))
    return Continue()


def _missing_jobs(ctx: BackupContext, cluster: Cluster) -> list[Manifest] | Cause:
    jobs, ready = [], {pod.name for pod in cluster.observed[NodeType.DATA].ready}
    for source in ctx.state.sources:
        if source.pod not in ready or (pod := ctx.get(PODS, source.pod)) is None:
            return Cause("SnapshotFailed", f"{source.pod} has stopped")
        if manifests.name_of(ctx, "serve", source) not in ctx.jobs:
            jobs.append(manifests.beside_node(ctx, cluster, "serve", source, pod))
    if manifests.name_of(ctx, "take") in ctx.jobs:
        return jobs
    if not cluster.observed[NodeType.SQL].ready:
        return Cause("SnapshotFailed", "the SQL servers have stopped")
    key = ""
    if secret := ctx.state.encryption_secret_name:
        if (password := keys.password_in(ctx, secret)) is None:
            return Cause("SecretMissing", f"Secret {secret} has lost its key")
        key = keys.keep(ctx, password)
    return [manifests.take(ctx, cluster, key), *jobs]


def follow_jobs(ctx: BackupContext) -> StageResult:
    if ctx.state.phase not in RUNNING:
        return Continue()
    take = _state_of(ctx, manifests.name_of(ctx, "take"))
    if take.succeeded and take.result:
        return ending.complete(ctx, take.result)
    readers = {s.node_id: _state_of(ctx, manifests.name_of(ctx, "serve", s)) for s in ctx.state.sources}
    if cause := _failure(take, list(readers.values())) or _removed_source(ctx):
        return ending.fail(ctx, cause)
    if not take.waiting and not any(reader.waiting for reader in readers.values()):
        _introduce(ctx, take, readers)
        return _follow_progress(ctx, take)
    if take.has_volumes and all(reader.address for reader in readers.values()):
        _introduce(ctx, take, readers)
    waiting = next(each.waiting for each in (*readers.values(), take) if each.waiting)
    allowed = ctx.spec.deadlines.starting_seconds
    if ctx.seconds_left(allowed, ctx.state.start_time) <= 0:
        return ending.fail(ctx, Cause("DeadlineExceeded", f"after {allowed} s, {waiting}"))
    return Stop("Starting", waiting)


def _state_of(ctx: BackupContext, name: str) -> JobState[Summary]:
    job = ctx.jobs.get(name)
    return (
        ctx.state_of(job, Summary) if job else JobState(failure=Cause(POD_FAILED, f"Job {name} was deleted"))
    )


def _failure(take: JobState[Summary], readers: list[JobState[Summary]]) -> Cause | None:
    if take.succeeded:
        return Cause(POD_FAILED, "the pod was removed before its report was read")
    # A reader that gives up makes `take` fail too, and knows better why.
    return next((each.failure for each in (*readers, take) if each.failure), None)


def _removed_source(ctx: BackupContext) -> Cause | None:
    """A reader holds the data pod's claim on its host, and could keep that pod's successor from starting."""
    for source in ctx.state.sources:
        pod = ctx.get(PODS, source.pod)
        if pod is None or pod.deleting or pod.uid != source.pod_uid:
            return Cause("SnapshotFailed", f"{source.pod} has been deleted or evicted")
    return None


def _introduce(ctx: BackupContext, take: JobState[Summary], readers: dict[int, JobState[Summary]]) -> None:
    if take.pod is None or manifests.READERS_ANNOTATION in take.pod.annotations:
        return
    ctx.update(may_have_files=True)
    ctx.save_status()
    addresses = {node_id: reader.address.ip for node_id, reader in readers.items() if reader.address}
    annotations = {manifests.READERS_ANNOTATION: msgspec.json.encode(addresses).decode()}
    ctx.patch(take.pod, {"metadata": {"annotations": annotations}}, if_unchanged=False, verify=True)


def _follow_progress(ctx: BackupContext, take: JobState[Summary]) -> StageResult:
    allowed = manifests.running_seconds(ctx.spec.deadlines) + _GRACE_SECONDS
    left = ctx.seconds_left(allowed, ctx.state.start_time)
    if left <= 0:
        return ending.fail(ctx, Cause("DeadlineExceeded", f"its pod has not ended within {allowed} s"))
    if take.address and (told := progress.ask(ctx, take.address, Progress)) and told.phase in RUNNING:
        if told.phase is not ctx.state.phase:
            ctx.enter(told.phase)
        ctx.update(progress=told.percent)
    messages = {
        Phase.SNAPSHOTTING: "the data nodes are writing their files",
        Phase.UPLOADING: f"the files are being copied to {ctx.state.location}",
    }
    # A long backup is asked less often, since each new figure costs a write.
    seconds = min(max((allowed - left) / 20, 1), 30)
    return RequeueAfter(
        seconds, ctx.state.phase, messages.get(ctx.state.phase, "the backup's pods are running")
    )
