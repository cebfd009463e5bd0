"""The archiver's pod. It is no sidecar, so a fault of the store or of its Secret cannot touch a SQL server."""

from controller.kube.resources import PODS
from controller.ndb.api.backup_spec import BackupSpec
from controller.ndb.api.names import SQL_PORT, NodeType
from controller.ndb.backup import lineage
from controller.ndb.backup.jobs import builder
from controller.ndb.backup.jobs.builder import Builder
from controller.ndb.backup.jobs.contract import Place
from controller.ndb.backup.logs import contract
from controller.ndb.backup.logs.contract import Request, Server
from controller.ndb.context import NdbContext
from controller.ndb.manifests import binary_log
from controller.ndb.plan.stored import digest
from informers import Manifest, Object

_ROLE = "ndb-log-archiver"

_GRACE_SECONDS = 60


def existing(ctx: NdbContext) -> list[Object]:
    return [pod for pod in ctx.owned(PODS) if pod.name.startswith(f"{ctx.name}-archiver-")]


def build(ctx: NdbContext, backup: BackupSpec) -> Manifest:
    """Its name changes whenever the rest does."""
    names, plan = ctx.names, ctx.plan
    # A server that is being scaled away still takes statements that only it logs.
    count = max(plan.spec.count(NodeType.SQL), *(pod.ordinal + 1 for pod in ctx.nodes(NodeType.SQL).pods), 0)
    servers = tuple(
        Server(names.pod(NodeType.SQL, ordinal), names.host(NodeType.SQL, ordinal, ".svc"), SQL_PORT)
        for ordinal in range(count)
    )
    request = Request(lineage.incarnation(ctx.object, plan), servers, binary_log.is_ours(plan.spec))
    key = builder.encryption_secret(plan.spec)
    login = builder.secret_mount(contract.LOGIN, names.operator_secret)
    pods = Builder(names, ctx.settings, plan.spec, backup.service_account_name, plan=plan)
    container = pods.helper(
        "archive",
        request,
        place=Place(backup.storage, ctx.object.key),
        mounts=[login, *(builder.key_mounts(names, key) if key else ())],
    )
    pod = pods.pod(_ROLE, [container], restartPolicy="Always", terminationGracePeriodSeconds=_GRACE_SECONDS)
    pod["metadata"]["name"] = f"{names.cluster}-archiver-{digest(pod)[:6]}"
    return pod
