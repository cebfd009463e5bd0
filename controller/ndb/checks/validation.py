"""Checks of a spec in any state. They repeat our CRD's rules, since the Go operator's CRD may be installed."""

import dataclasses
import re
from collections.abc import Hashable, Iterable, Iterator

import msgspec

from controller.kube.quantity import QuantityError, format_quantity, parse_quantity
from controller.ndb.api import init_scripts
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import HIGHEST_DATA_NODE_ID, HIGHEST_NODE_ID, PROBE_NODE_ID, Spec
from controller.ndb.checks import option_rules, parameter_rules, tls_rules
from controller.ndb.config import optionfile, parameters
from controller.ndb.config.optionfile import MAX_MY_CNF_BYTES
from controller.ndb.config.parameters import Config, Problem, Section
from controller.ndb.plan.stored import Plan
from controller.ndb.sizing import memory
from controller.runtime import Sensitive

# A pod's revision label, which holds 63 characters, is the name, "-ndbmtd", a dash and a hash of ten.
NAME_PATTERN = "^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$"
NAME_RULE = "the name must start with a letter and have at most 45 lower-case letters, digits and dashes"

# The plan holds the spec, and its copy must fit in the 256 KiB that an object has for annotations.
MAX_SPEC_BYTES = 200 * 1024
# The rest of the 256 KiB is for the progress that the plan records during a rollout, and for other annotations.
MAX_PLAN_BYTES = 224 * 1024

_OBJECT_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_MAX_HOST_LENGTH = 255
# The most that MySQL's default authentication takes.
_MAX_PASSWORD_BYTES = 256
_NEEDS = {
    NodeType.MANAGEMENT: "a management node's pod needs",
    NodeType.DATA: "a data node needs with this config",
    NodeType.SQL: "a SQL server needs with this myCnf",
}


@dataclasses.dataclass(frozen=True)
class _Finding:
    """A problem in a spec. Two are equal if the same value has the same fault, however the value is spelt."""

    text: str = dataclasses.field(compare=False)
    cause: Hashable


def problems(
    name: str, spec: Spec, unchecked: tuple[str, ...] = (), running: Plan | None = None
) -> list[str]:
    """What is wrong with a spec. Faults that the `running` plan already has are let through."""
    proven = set(_findings(name, running.spec, ())) if running else set()
    found = [finding.text for finding in _findings(name, spec, unchecked) if finding not in proven]
    found += [problem for node_type in NodeType for problem in _memory(spec, node_type, running)]
    return list(dict.fromkeys(found))


def _findings(name: str, spec: Spec, unchecked: tuple[str, ...]) -> list[_Finding]:
    if len(msgspec.json.encode(spec)) > MAX_SPEC_BYTES:
        return [_Finding(f"spec: is longer than {MAX_SPEC_BYTES} bytes", MAX_SPEC_BYTES)]
    texts = [
        *([] if re.fullmatch(NAME_PATTERN, name) else [f"metadata.name: {NAME_RULE}"]),
        *_counts(spec),
        *_root_host(spec),
        *_references(spec),
        *tls_rules.malformed(spec),
        *(problem for node_type in NodeType for problem in _resources(spec, node_type)),
        *(problem for node_type in NodeType for problem in _claim(spec, node_type)),
    ]
    return [*(_Finding(text, text) for text in texts), *_parameters(spec, unchecked), *_my_cnf(spec)]


def size_problems(plan: Plan) -> list[str]:
    """Refuses a plan that is too large to store. The spec has its own limit, so the cause is the scripts' names."""
    size = len(plan.encode().encode())
    if size <= MAX_PLAN_BYTES:
        return []
    count = sum(map(len, plan.init_scripts.values()))
    return [
        f"spec.mysqlNode.initScripts: with the names of its {count} scripts the spec takes {size} bytes to store, "
        f"and the limit is {MAX_PLAN_BYTES}; join the scripts into fewer keys"
    ]


def root_password_problem(password: Sensitive) -> str:
    """What is wrong with a root password, if anything. The text follows the words "the password"."""
    text = password.reveal()
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        return "is not UTF-8 text"
    if "\0" in text:
        return "holds a NUL byte, which no client can send"
    if text.endswith(("\n", "\r")):
        return "ends in a line break, which nobody would type; write it with `printf %s`, not `echo`"
    return f"is longer than {_MAX_PASSWORD_BYTES} bytes" if size > _MAX_PASSWORD_BYTES else ""


def is_object_name(name: str) -> bool:
    return _OBJECT_NAME.fullmatch(name) is not None


def _counts(spec: Spec) -> Iterator[str]:
    nodes, servers = spec.count(NodeType.DATA), spec.count(NodeType.SQL)
    if nodes % spec.redundancy_level:
        yield f"spec.dataNode.nodeCount: {nodes} is not a multiple of redundancyLevel {spec.redundancy_level}"
    if (highest := spec.node_id(NodeType.DATA, nodes - 1)) > HIGHEST_DATA_NODE_ID:
        yield f"spec.dataNode.nodeCount: needs node id {highest}, and data nodes end at {HIGHEST_DATA_NODE_ID}"
    slots = spec.mysql_node.max_node_count or servers
    if slots < servers:
        yield f"spec.mysqlNode.nodeCount: {servers} exceeds maxNodeCount {slots}; raise or remove maxNodeCount"
    pool = spec.mysql_node.connection_pool_size
    if (highest := PROBE_NODE_ID + slots * pool + spec.free_api_slots) > HIGHEST_NODE_ID:
        yield (
            f"spec.mysqlNode: {slots} servers with {pool} connections each and {spec.free_api_slots} "
            f"freeAPISlots need node id {highest}, and ids end at {HIGHEST_NODE_ID}"
        )


def _parameters(spec: Spec, unchecked: tuple[str, ...]) -> Iterator[_Finding]:
    management, data = spec.management_node.config, spec.data_node.config
    yield from _section(
        "managementNode", "ndb_mgmd", management, unchecked, parameter_rules.management_nodes(spec)
    )
    yield from _section("dataNode", "ndbd", data, unchecked, parameter_rules.data_nodes(spec, unchecked))


def _section(
    path: str, section: Section, config: Config, unchecked: tuple[str, ...], broken_rules: Iterable[Problem]
) -> Iterator[_Finding]:
    faults = parameters.check(section, config, unchecked)
    faulty = {fault.name.lower() for fault in faults}
    values = {name.lower(): value for name, value in parameters.normalized(section, config).items()}
    for problem in faults + [problem for problem in broken_rules if problem.name.lower() not in faulty]:
        name = problem.name.lower()
        yield _Finding(f"spec.{path}.config: {problem}", (section, name, values.get(name), problem.message))


def _my_cnf(spec: Spec) -> Iterator[_Finding]:
    text, path = spec.mysql_node.my_cnf, "spec.mysqlNode.myCnf"
    if len(text.encode()) > MAX_MY_CNF_BYTES:
        yield _Finding(f"{path}: is longer than {MAX_MY_CNF_BYTES} bytes", (path, MAX_MY_CNF_BYTES))
        return
    try:
        settings = optionfile.parse(text).settings
    except optionfile.OptionFileError as error:
        yield _Finding(f"{path}: {error}", (path, str(error)))
        return
    for setting in settings:
        for_log = option_rules.archiving_problem(setting) if spec.archives_logs else ""
        if problem := option_rules.problem(setting) or for_log:
            yield _Finding(f"{path}: {setting.name} {problem}", setting)


def _root_host(spec: Spec) -> Iterator[str]:
    host = spec.mysql_node.root_host
    if len(host) > _MAX_HOST_LENGTH or not (host.isascii() and host.isprintable()):
        yield f"spec.mysqlNode.rootHost: must be at most {_MAX_HOST_LENGTH} printable ASCII characters"


def _references(spec: Spec) -> Iterator[str]:
    named = [
        ("imagePullSecretName", spec.image_pull_secret_name),
        ("tdeSecretName", spec.tde_secret_name),
        ("mysqlNode.rootPasswordSecretName", spec.mysql_node.root_password_secret_name),
    ]
    named = [reference for reference in named if reference[1]]
    named += [
        ("mysqlNode.initScripts", init_scripts.source(entry)[1]) for entry in spec.mysql_node.init_scripts
    ]
    for field, name in named:
        if not is_object_name(name):
            yield f"spec.{field}: {name[:80]!r} is not the name of an object"
    if spec.image != spec.image.strip() or not spec.image.isprintable():
        yield "spec.image: holds white space at an end, or a control character"


def _resources(spec: Spec, node_type: NodeType) -> Iterator[str]:
    field = f"spec.{node_type.field}.ndbPodSpec.resources"
    resources = spec.section(node_type).ndb_pod_spec.resources
    try:
        requests = {name: parse_quantity(value) for name, value in resources.requests.items()}
        limits = {name: parse_quantity(value) for name, value in resources.limits.items()}
    except QuantityError as error:
        yield f"{field}: {error}"
        return
    for name in sorted(requests.keys() & limits.keys()):
        if requests[name] > limits[name]:
            yield f"{field}: the request for {name} is above its limit"


def _memory(spec: Spec, node_type: NodeType, running: Plan | None) -> Iterator[str]:
    slots = running.sql_slots if running else 0
    limit, needed = memory.limit(spec, node_type), memory.least(spec, node_type, slots)
    if not limit or limit >= needed:
        return
    # Nodes that run below the estimate prove it too high, so allow the same shortfall again.
    if running and (proven_limit := memory.limit(running.spec, node_type)):
        proven_shortfall = memory.least(running.spec, node_type, slots) - proven_limit
        if needed - limit <= proven_shortfall:
            return
    given = spec.section(node_type).ndb_pod_spec.resources.limits["memory"]
    mebibytes = format_quantity(-(-needed // memory.MIB) * memory.MIB, binary=True)
    yield (
        f"spec.{node_type.field}.ndbPodSpec.resources: the memory limit {given} is below the {mebibytes} "
        f"that {_NEEDS[node_type]}"
    )


def _claim(spec: Spec, node_type: NodeType) -> Iterator[str]:
    claim = spec.claim(node_type)
    if claim is None:
        return
    field = f"spec.{node_type.field}.pvcSpec"
    if not claim.get("accessModes"):
        yield f"{field}.accessModes: is required"
    try:
        if parse_quantity(claim["resources"]["requests"]["storage"]) <= 0:
            yield f"{field}.resources.requests.storage: must be above zero"
        # Kubernetes ignores other names, so a misspelt size would pass for one that was left out.
        for name in sorted(claim["resources"]["requests"].keys() - {"storage"}):
            yield f"{field}.resources.requests: {name[:80]!r} is unknown; the size is called storage"
    except (KeyError, TypeError):
        yield f"{field}.resources.requests.storage: is required"
    except QuantityError as error:
        yield f"{field}.resources.requests.storage: {error}"
