"""Reads config.ini as a management server does, and refuses what it would refuse."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from controller.sandbox.ndb.model import config_rules
from controller.sandbox.ndb.model.parameters import Value, defaults, parameters

DATA, MANAGEMENT, API = "ndbd", "ndb_mgmd", "api"
NO_GROUP = 65536

_SECTIONS = {
    "ndbd": DATA,
    "db": DATA,
    "ndb_mgmd": MANAGEMENT,
    "mgm": MANAGEMENT,
    "api": API,
    "mysqld": API,
    "tcp": "tcp",
    "system": "system",
}
_EXCLUDED_BY_TRANSACTION_MEMORY = (
    "MaxNoOfFiredTriggers",
    "MaxNoOfConcurrentIndexOperations",
    "MaxNoOfLocalOperations",
    "MaxNoOfLocalScans",
)


class ConfigError(Exception):
    """An invalid config.ini. A real server would log the message and exit with status 1."""


@dataclass(frozen=True)
class NodeConfig:
    id: int
    type: str
    values: Mapping[str, Value]  # by the name in parameters.csv, with every default filled in

    @property
    def host(self) -> str:
        return str(self.values.get("HostName", ""))

    @property
    def group(self) -> int:
        return int(self.values["Nodegroup"])


@dataclass(frozen=True, eq=False)
class Config:
    system: Mapping[str, Value]
    tcp: Mapping[str, Value]
    nodes: Mapping[int, NodeConfig]  # in order of id

    @property
    def generation(self) -> int:
        return int(self.system["ConfigGenerationNumber"])

    @property
    def replicas(self) -> int:
        return int(self.of_type(DATA)[0].values["NoOfReplicas"])

    def of_type(self, node_type: str) -> list[NodeConfig]:
        return [node for node in self.nodes.values() if node.type == node_type]

    @property
    def requires_tls(self) -> bool:
        return any(node.values.get("RequireTls") for node in self.nodes.values())

    def has(self, node_id: int, node_type: str) -> bool:
        return node_id in self.nodes and self.nodes[node_id].type == node_type


@lru_cache(maxsize=64)
def parse(text: str) -> Config:
    shared: dict[str, dict[str, Value]] = {section: {} for section in _SECTIONS.values()}
    nodes: dict[int, tuple[str, dict[str, Value]]] = {}
    for section, is_default, values in _sections(text):
        if is_default or section == "system":
            if shared[section]:
                raise ConfigError(f"Duplicate default section for [{section}]")
            shared[section] = values
        elif section != "tcp":
            # A default section applies only to the nodes that come after it.
            values = shared[section] | values
            node_id = int(values.setdefault("NodeId", max(nodes, default=0) + 1))
            if node_id in nodes:
                raise ConfigError(f"Duplicate nodeid {node_id}")
            _check_exclusions(values)
            nodes[node_id] = section, defaults(section) | values
            _check_rules(*nodes[node_id])
    nodes = dict(sorted(nodes.items()))
    for needed in (DATA, MANAGEMENT, API):
        if not any(section == needed for section, _ in nodes.values()):
            raise ConfigError(f"At least one [{needed}] node must be defined")
    _assign_groups([values for section, values in nodes.values() if section == DATA])
    return Config(
        system=defaults("system") | shared["system"],
        tcp=defaults("tcp") | shared["tcp"],
        nodes={i: NodeConfig(i, section, values) for i, (section, values) in nodes.items()},
    )


def _sections(text: str) -> Iterator[tuple[str, bool, dict[str, Value]]]:
    current: tuple[str, bool, dict[str, Value]] | None = None
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.partition("#")[0].strip()
        if not line or line.startswith(";"):
            continue
        if line.startswith("["):
            if current:
                yield current
            name, _, rest = line.strip("[]").lower().partition(" ")
            if name not in _SECTIONS or rest.strip() not in ("", "default") or not line.endswith("]"):
                raise ConfigError(f"Error line {number}: Unknown section {line}")
            current = _SECTIONS[name], bool(rest), {}
        elif current is None:
            raise ConfigError(f"Error line {number}: Expected a section")
        else:
            _store(current[0], current[2], line, number)
    if current:
        yield current


def _store(section: str, values: dict[str, Value], line: str, number: int) -> None:
    name, separator, text = (part.strip() for part in line.partition("=" if "=" in line else ":"))
    if not separator or not text:
        raise ConfigError(f"Error line {number}: Parse error")
    parameter = parameters(section).get(name.lower())
    if parameter is None:
        raise ConfigError(f"Error line {number}: [{section}] Unknown parameter: {name}")
    if parameter.name in values:
        raise ConfigError(f"Error line {number}: [{section}] Parameter {name} specified twice")
    try:
        values[parameter.name] = parameter.read(text.strip('"'))
    except ValueError:
        raise ConfigError(f"Error line {number}: Illegal value {text} for parameter {name}") from None


def _check_exclusions(values: Mapping[str, Value]) -> None:
    for name in _EXCLUDED_BY_TRANSACTION_MEMORY:
        if name in values and "TransactionMemory" in values:
            raise ConfigError(f"{name} cannot be set together with TransactionMemory")


def _check_rules(section: str, values: Mapping[str, Value]) -> None:
    if section == API:
        return
    rules = config_rules.of_data_node if section == DATA else config_rules.of_management_node
    if broken := next(rules(values), None):
        raise ConfigError(broken)


def _assign_groups(data_nodes: list[dict[str, Value]]) -> None:
    replicas = int(data_nodes[0]["NoOfReplicas"])
    sizes = Counter(int(node["Nodegroup"]) for node in data_nodes if "Nodegroup" in node)
    group = 0
    for node in data_nodes:
        if "Nodegroup" not in node:
            while sizes[group] >= replicas:
                group += 1
            node["Nodegroup"] = group
            sizes[group] += 1
    for group, size in sizes.items():
        if group != NO_GROUP and size != replicas:
            raise ConfigError(f"Nodegroup {group} has {size} members, NoOfReplicas={replicas}")
