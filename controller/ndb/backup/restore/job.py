"""The Job of one attempt at a restore."""

from controller.kube.jsondiff import round_trip
from controller.ndb.api.names import INPUTS, Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import PROBE_NODE_ID
from controller.ndb.backup.jobs import builder
from controller.ndb.backup.jobs.builder import Builder, Container, Mount
from controller.ndb.backup.restore import contract
from controller.ndb.backup.restore.decide import Source
from controller.ndb.manifests import config_map, pod_template, scripts
from controller.ndb.plan.stored import Plan, digest
from informers import Manifest

ROLE = "restore"

# Only a last resort, since a restore that is cut off begins again.
_DEADLINE_SECONDS = 7 * 86400
# More copies of ndb_restore at once would only overload the redo log.
_MOST_SLOTS = 4
_RESOURCES = {"requests": {"cpu": "100m", "memory": "512Mi"}}
_MEMORY = Mount(contract.MEMORY, {"emptyDir": {"medium": "Memory"}})


def name(names: Names, attempt: int) -> str:
    return builder.job_name(names.cluster, f"{ROLE}-{attempt}")


def inputs(plan: Plan) -> str:
    """A digest of the fields that an attempt begins again for. A new release of the operator is no reason."""
    spec = plan.spec
    backup = spec.backup
    place = (backup.storage, backup.service_account_name, backup.limits) if backup else None
    pods = spec.mysql_node.ndb_pod_spec
    placement = (pods.resources, pods.node_selector, pods.affinity, pods.tolerations)
    image = (spec.image, spec.image_pull_secret_name)
    return digest([spec.restore, place, builder.encryption_secret(spec), image, placement])


def build(
    names: Names, plan: Plan, settings: Settings, source: Source | None, *, uid: str, attempt: int
) -> Manifest:
    """Without a `source`, the Job only drops what an earlier attempt has left."""
    jobs = Builder(names, settings, plan.spec, source.service_account if source else "", plan=plan)
    init, main = [], [_script(jobs, plan, uid)]
    if source:
        keys = _key_mounts(names, source)
        fetch = jobs.helper("fetch", source.request, place=source.place, mounts=[*keys, _MEMORY])
        init.append(_limited(fetch, plan))
        if source.request.time:
            main.append(_limited(jobs.helper("replay", place=source.place, mounts=keys), plan))
    # An attempt that is stopped has nothing to save.
    pod = jobs.pod(ROLE, main, init=init, terminationGracePeriodSeconds=2)
    job = jobs.job(name(names, attempt), pod, seconds=_DEADLINE_SECONDS)
    return job | {"metadata": job["metadata"] | {"annotations": {INPUTS: inputs(plan)}}}


def _limited(helper: Container, plan: Plan) -> Container:
    """A quota may demand limits of every container, and a cluster that is restored need not have `spec.backup`."""
    limits = plan.spec.mysql_node.ndb_pod_spec.resources.limits
    resources = ({"limits": limits} if limits else {}) | helper.manifest["resources"]
    return Container(helper.manifest | {"resources": resources}, helper.mounts)


def _key_mounts(names: Names, source: Source) -> list[Mount]:
    namespace, _, cluster = source.place.cluster.partition("/")
    owner = Names(namespace, cluster) if namespace == names.namespace else names
    return builder.key_mounts(owner, source.key_secret)


def _script(jobs: Builder, plan: Plan, uid: str) -> Container:
    names, spec = jobs.names, plan.spec
    variables = {
        "NDB_CLUSTER_UID": uid,
        "NDB_FIRST_SERVER": names.pod(NodeType.SQL, 0),
        "NDB_MANAGEMENT_SERVERS": pod_template.connect_string(names, plan),
        "NDB_FREE_IDS": " ".join(map(str, _free_ids(plan))),
        "NDB_ROOT_HOST": (spec.mysql_node.root_host or "%").lower(),
        "NDB_DEFAULT_ENGINE": "" if config_map.names_default_engine(plan) else "ndbcluster",
    }
    env = [builder.literal(name, value) for name, value in variables.items()]
    env.append(builder.password_variable("MYSQL_ROOT_PASSWORD", pod_template.root_secret(names, plan)))
    mounts = [_MEMORY]
    if key := config_map.my_cnf_key(plan):
        files = {"name": names.config_map, "items": [{"key": key, "path": config_map.MY_CNF}]}
        mounts.append(Mount("NDB_BACKUP_OPTIONS", {"configMap": files}, read_only=True))
    tool = jobs.tool(ROLE, scripts.whole("restore.bash"), mounts=mounts, env=env)
    # It runs a SQL server, so it gets what those get.
    given = {
        name: value for name, value in round_trip(spec.mysql_node.ndb_pod_spec.resources).items() if value
    }
    return Container(tool.manifest | {"resources": given or _RESOURCES}, tool.mounts)


def _free_ids(plan: Plan) -> list[int]:
    """The probes name their slot but never take it, so there is one even without freeAPISlots."""
    first = plan.spec.node_id(NodeType.SQL, plan.sql_slots)
    return [PROBE_NODE_ID, *range(first, first + plan.spec.free_api_slots)][:_MOST_SLOTS]
