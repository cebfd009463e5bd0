"""The Jobs of an NdbBackup."""

from datetime import UTC, datetime
from pathlib import PurePosixPath

from controller.ndb.api.backup_spec import SCHEDULE_LABEL, Deadlines, Source
from controller.ndb.api.names import DATA_DIRECTORY, NodeType
from controller.ndb.backup import lineage
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.jobs.builder import (
    Builder,
    Container,
    Mount,
    job_name,
    kept_keys_secret,
    literal,
    password_variable,
    secret_mount,
)
from controller.ndb.backup.jobs.contract import Place
from controller.ndb.backup.jobs.taking_contract import (
    ADDRESSES,
    DATA,
    LINK_SECRET,
    READERS,
    Native,
    NodeRequest,
    TakeRequest,
)
from controller.ndb.backup.stored.manifest import Layout
from controller.ndb.backup.taking.context import BACKUP_NAME, BackupContext, Cluster
from controller.ndb.config.parameters import Values
from controller.ndb.manifests import scripts
from informers import Manifest, Object

#: On the pod of `take`, which waits for it.
READERS_ANNOTATION = "kubestage.io/readers"

_ROLE = "ndb-backup"
# Definitions hold the hashes of passwords, and an encrypted cluster's must reach no disk in plain text.
_IN_MEMORY = Mount(contract.SCRATCH, {"emptyDir": {"medium": "Memory"}})
_ADDRESSES = {"path": ADDRESSES, "fieldRef": {"fieldPath": f"metadata.annotations['{READERS_ANNOTATION}']"}}
# NDB's ids must fit into 31 bits, which seconds since this day do until 2088.
_FIRST_NATIVE_ID = datetime(2020, 1, 1, tzinfo=UTC)
# A node's checkpoints grow with its data. This much and a quarter of its DataMemory stay free for them.
_LEAST_RESERVE = 128 << 20
# These pods bypass the scheduler, so they must fit on a host that is nearly full.
_BESIDE_NODE = {"requests": {"cpu": "10m", "memory": "64Mi"}}


def name_of(ctx: BackupContext, command: str, source: Source | None = None) -> str:
    return job_name(ctx.name, f"{command}-{source.node_id}" if source else command)


def running_seconds(deadlines: Deadlines) -> int:
    return deadlines.starting_seconds + deadlines.snapshot_seconds + deadlines.upload_seconds


def take(ctx: BackupContext, cluster: Cluster, key: str) -> Manifest:
    names, plan = ctx.names, cluster.plan
    builder = Builder(names, ctx.settings, plan.spec, ctx.state.service_account_name, plan=plan)
    count = plan.spec.count(NodeType.SQL)
    up = {pod.ordinal: pod.address.ip for pod in cluster.observed[NodeType.SQL].ready if pod.ordinal < count}
    definitions = builder.tool(
        "definitions",
        scripts.whole("backup-definitions.bash"),
        mounts=[_IN_MEMORY],
        env=[
            literal("NDB_BACKUP_SERVERS", " ".join(f"{ordinal}={ip}" for ordinal, ip in up.items())),
            password_variable("MYSQL_PWD", names.operator_secret),
        ],
    )
    mounts = [_IN_MEMORY, Mount(READERS, {"downwardAPI": {"items": [_ADDRESSES]}}, read_only=True)]
    helper = builder.helper(
        "take",
        _take_request(ctx, cluster, key, tuple(ordinal for ordinal in range(count) if ordinal not in up)),
        place=_place(ctx),
        mounts=[*mounts, secret_mount(contract.KEPT_KEYS, kept_keys_secret(names))] if key else mounts,
        env=[password_variable(LINK_SECRET, names.operator_secret)],
    )
    pod = builder.pod(_ROLE, [helper], init=[definitions])
    return _job(ctx, builder, name_of(ctx, "take"), pod, running_seconds(ctx.spec.deadlines))


def _take_request(ctx: BackupContext, cluster: Cluster, key: str, down: tuple[int, ...]) -> TakeRequest:
    spec, state = cluster.plan.spec, ctx.state
    servers = spec.count(NodeType.SQL)
    node_ids = tuple(source.node_id for source in state.sources)
    return TakeRequest(
        id=state.id,
        native=_native(ctx, cluster),
        cluster=_place(ctx).cluster,
        incarnation=lineage.incarnation(cluster.object, cluster.plan),
        restored_from=lineage.restored_from(cluster.object, cluster.plan),
        name=ctx.name,
        schedule=ctx.object.labels.get(SCHEDULE_LABEL, ""),
        image=spec.image,
        start_time=_start_time(ctx),
        layout=Layout(spec.redundancy_level, spec.count(NodeType.DATA), servers, node_ids),
        servers=tuple(ctx.names.pod(NodeType.SQL, ordinal) for ordinal in range(servers)),
        servers_down=down,
        key=key,
        deadlines=ctx.spec.deadlines,
    )


def beside_node(ctx: BackupContext, cluster: Cluster, command: str, source: Source, node: Object) -> Manifest:
    """A Job on the host of the data pod `node`. It mounts that pod's claim, and has its user."""
    names, plan, theirs = ctx.names, cluster.plan, node.to_dict()["spec"]
    values = Values("ndbd", plan.spec.data_node.config)
    folder = PurePosixPath(DATA_DIRECTORY, values.text("BackupDataDir") or values.text("FileSystemPath"))
    request = NodeRequest(
        _native(ctx, cluster),
        source.node_id,
        str(folder.relative_to(DATA_DIRECTORY)),
        _LEAST_RESERVE + values.number("DataMemory") // 4,
    )
    claim = names.claim(NodeType.DATA, int(source.pod.rpartition("-")[2]))
    builder = Builder(names, ctx.settings, plan.spec, names.service_account, plan=plan)
    helper = builder.helper(
        command,
        request,
        mounts=[_IN_MEMORY, Mount(DATA, {"persistentVolumeClaim": {"claimName": claim}})],
        env=[password_variable(LINK_SECRET, names.operator_secret)],
    )
    identity, own = _identity_of(theirs)
    manifest = helper.manifest | {"resources": helper.manifest["resources"] | _BESIDE_NODE}
    manifest["securityContext"] = manifest["securityContext"] | own
    pod = builder.pod(
        _ROLE,
        [Container(manifest, helper.mounts)],
        securityContext=identity,
        nodeName=theirs["nodeName"],
        tolerations=theirs.get("tolerations"),
        nodeSelector=None,
        affinity=None,
    )
    deadlines = ctx.spec.deadlines
    seconds = running_seconds(deadlines) if command == "serve" else deadlines.clean_up_seconds
    return _job(ctx, builder, name_of(ctx, command, source), pod, seconds)


def _identity_of(pod_spec: Manifest) -> tuple[Manifest, Manifest]:
    """The security contexts, of a pod and its container, that may read and remove this data pod's files."""
    node = next(each for each in pod_spec["containers"] if each["name"] == f"{NodeType.DATA}-container")
    shared = ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions")
    own = {name: value for name, value in node.get("securityContext", {}).items() if name in shared}
    # Otherwise the kubelet would change the owner and mode of every file under the running node.
    identity = pod_spec.get("securityContext", {}) | own | {"fsGroupChangePolicy": "OnRootMismatch"}
    identity.pop("sysctls", None)
    if identity.get("runAsUser") or identity.get("runAsNonRoot"):
        return identity, {}
    # The node runs as its image's user, which is root in Oracle's image and unknown in another.
    return identity | {"runAsUser": 0}, {"capabilities": {"drop": ["ALL"], "add": ["DAC_OVERRIDE"]}}


def on_store(ctx: BackupContext, command: str) -> Manifest:
    """A Job whose request is the backup's id. It needs no cluster."""
    spec = ctx.cluster.plan.spec if ctx.cluster else None
    builder = Builder(ctx.names, ctx.settings, spec, ctx.state.service_account_name)
    pod = builder.pod(_ROLE, [builder.helper(command, ctx.state.id, place=_place(ctx))])
    return _job(ctx, builder, name_of(ctx, command), pod, ctx.spec.deadlines.clean_up_seconds)


def _job(ctx: BackupContext, builder: Builder, name: str, pod: Manifest, seconds: int) -> Manifest:
    pod["metadata"]["annotations"] = {BACKUP_NAME: ctx.name}
    return builder.job(name, pod, seconds=seconds)


def _place(ctx: BackupContext) -> Place:
    if (storage := ctx.state.storage) is None:
        raise LookupError("a backup gets its storage before any Job")
    return Place(storage, f"{ctx.namespace}/{ctx.names.cluster}")


def _start_time(ctx: BackupContext) -> datetime:
    return datetime.fromisoformat(ctx.state.start_time or "")


def _native(ctx: BackupContext, cluster: Cluster) -> Native:
    servers = tuple(pod.address.ip for pod in cluster.observed[NodeType.MANAGEMENT].ready)
    return Native(int((_start_time(ctx) - _FIRST_NATIVE_ID).total_seconds()), servers)
