"""What the cluster's ConfigMap holds: the plan, and the files that pods mount.

A mounted key changes under a running pod, and a kubelet's copy can be stale. So each version of a file has a
key of its own: a container that restarts finds the file that its pod was made for, and a new pod cannot start
before its file has arrived.
"""

from collections.abc import Collection, Mapping

from controller.ndb.api.names import Names, NodeType
from controller.ndb.config import optionfile
from controller.ndb.manifests import config_ini, scripts
from controller.ndb.plan.stored import PLAN_KEY, Plan, digest
from informers import Object, View

CONFIG_INI = "config.ini"
MY_CNF = "my.cnf"
GENERATION = "ndb.generation"

# Scripts are refreshed under running pods. One that needs a different pod needs a new prefix.
_SCRIPT_PREFIX = "v1."
_DEFAULT_ENGINE = "default-storage-engine"


class _ConfigMap(View, frozen=True):
    data: dict[str, str] | None = None
    binary_data: dict[str, str] | None = None


def data_of(config_map: Object | None) -> dict[str, str]:
    return (config_map.decode(_ConfigMap).data or {}) if config_map else {}


def keys_of(config_map: Object) -> list[str]:
    return sorted({*data_of(config_map), *(config_map.decode(_ConfigMap).binary_data or ())})


def config_key(plan: Plan) -> str:
    return f"{CONFIG_INI}.{plan.config_version}"


def my_cnf_key(plan: Plan) -> str:
    """The ConfigMap key of this version of my.cnf, or empty if there is no myCnf."""
    text = _my_cnf(plan)
    return f"{MY_CNF}.{digest(text)}" if text else ""


def names_default_engine(plan: Plan) -> bool:
    text = plan.spec.mysql_node.my_cnf
    try:
        return any(setting.name == _DEFAULT_ENGINE for setting in optionfile.parse(text).settings)
    except optionfile.OptionFileError:
        return _DEFAULT_ENGINE in text.replace("_", "-")  # Only the Go operator can have applied this.


def script_keys(node_type: NodeType) -> dict[str, str]:
    """The ConfigMap keys of a node type's scripts, by file name."""
    return {name: _SCRIPT_PREFIX + name for name in scripts.load() if name.startswith(f"{node_type}-")}


def changes(
    names: Names, plan: Plan, data: Mapping[str, str], mounted: Collection[str]
) -> dict[str, str | None]:
    """The merge patch for `data`. `mounted` are the keys that any pod or pod template mounts."""
    wanted = _contents(names, plan)
    # Only the Go operator's pods mount these two keys, which must not change under them.
    frozen = {key for key in (CONFIG_INI, MY_CNF) if key in mounted and key in data}
    patch: dict[str, str | None] = {
        key: text for key, text in wanted.items() if data.get(key) != text and key not in frozen
    }
    if plan.complete:
        ours = (key for key in data if key.startswith((f"{CONFIG_INI}.", MY_CNF, _SCRIPT_PREFIX)))
        patch |= {key: None for key in ours if key not in wanted and key not in mounted}
    return patch


def _contents(names: Names, plan: Plan) -> dict[str, str]:
    spec = plan.spec
    config = config_ini.render(names, plan)
    contents = {
        PLAN_KEY: plan.encode(),
        CONFIG_INI: config,
        config_key(plan): config,
        **{_SCRIPT_PREFIX + name: text for name, text in scripts.load().items()},
        # The keys that the Go operator wrote, kept for tools that read them and for switching back to it.
        GENERATION: str(plan.generation),
        "numOfMySQLServers": str(spec.count(NodeType.SQL)),
        "mysqlRootHost": spec.mysql_node.root_host,
        "tdePasswordSecretName": spec.tde_secret_name,
        "managementLoadBalancer": str(spec.management_node.enable_load_balancer).lower(),
        "mysqlLoadBalancer": str(spec.mysql_node.enable_load_balancer).lower(),
        "dataNodeInitialRestart": "false",
    }
    if text := _my_cnf(plan):
        contents[my_cnf_key(plan)] = text
        contents[MY_CNF] = f"# Written by kubestage from the NdbCluster.\n# ConfigVersion=1\n\n{text}"
    return contents


def _my_cnf(plan: Plan) -> str:
    text = plan.spec.mysql_node.my_cnf
    try:
        parsed = optionfile.parse(text)
    except optionfile.OptionFileError:
        return text  # Only the Go operator can have applied this.
    return parsed.text if parsed.normalized else ""
