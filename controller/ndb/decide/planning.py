"""How a spec becomes the next plan."""

from collections.abc import Collection
from dataclasses import dataclass, field

from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import Requests, Spec
from controller.ndb.config import parameters
from controller.ndb.config.parameters import RestartKind
from controller.ndb.passwords import key_number
from controller.ndb.plan import inputs
from controller.ndb.plan.stored import Files, Plan, Tls, digest


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What the NdbCluster asks for, with its references to Secrets and ConfigMaps resolved."""

    generation: int
    spec: Spec
    requests: Requests
    host_suffix: str
    key: str = ""
    init_scripts: dict[str, tuple[str, ...]]
    sized: tuple[NodeType, ...] = ()
    #: The next round, which need not be the last.
    tls: Tls = field(default_factory=Tls)


def first_plan(wanted: Wanted) -> Plan:
    plan = Plan(
        generation=wanted.generation,
        spec=wanted.spec,
        restarts=wanted.requests.restarts,
        init_scripts=wanted.init_scripts,
        host_suffix=wanted.host_suffix,
        sql_slots=wanted.spec.sql_slots(kept=0),
        files=Files(layout_of(wanted.spec), wanted.key),
        last_key=key_number(wanted.key),
        sized=wanted.sized,
        consent_spent=False,
        tls=wanted.tls,
    )
    return with_inputs(plan)


def is_planned(plan: Plan, wanted: Wanted) -> bool:
    return (
        plan.generation == wanted.generation
        and plan.spec == wanted.spec
        and plan.sized == wanted.sized
        and plan.tls == wanted.tls
        and plan.files.key == wanted.key
        and plan.init_scripts == wanted.init_scripts
        and plan.restarts == _restarts(plan, wanted.requests)
        and (plan.started or plan.host_suffix == wanted.host_suffix)
    )


def next_plan(plan: Plan, wanted: Wanted, *, data_pods: int, volumes: Collection[int] = ()) -> Plan:
    """The plan that follows `plan`. If `plan` is not complete, its progress is carried over.

    `volumes` are the ordinals of the data nodes that have one.
    """
    files = _files(plan, wanted)
    successor = plan.but(
        generation=wanted.generation,
        spec=wanted.spec,
        complete=False,
        restarts=_restarts(plan, wanted.requests),
        init_scripts=wanted.init_scripts,
        host_suffix=plan.host_suffix if plan.started else wanted.host_suffix,
        sql_slots=wanted.spec.sql_slots(kept=plan.sql_slots),
        settled_sql_servers=plan.spec.count(NodeType.SQL) if plan.complete else plan.settled_sql_servers,
        settled_parameters=_settled_parameters(plan, wanted.spec),
        files=files,
        old_files=_old_files(plan, files, wanted.spec.count(NodeType.DATA), data_pods, volumes),
        last_key=max(plan.last_key, key_number(wanted.key)),
        sized=wanted.sized,
        moving=_moving(plan, wanted.spec),
    )
    return _following(plan, successor, wanted.tls)


def with_tls(plan: Plan, tls: Tls) -> Plan:
    return _following(plan, plan.but(complete=False), tls)


def _following(plan: Plan, successor: Plan, tls: Tls) -> Plan:
    earlier = dict.fromkeys((*plan.earlier_tls, plan.tls))
    successor = successor.but(tls=tls, earlier_tls=tuple(each for each in earlier if each != tls))
    if inputs.config_sources(successor) != inputs.config_sources(plan):
        successor = successor.but(config_version=plan.config_version + 1)
    return with_inputs(successor, previous=plan)


def with_inputs(plan: Plan, previous: Plan | None = None) -> Plan:
    plan = plan.but(inputs=inputs.inputs_after(previous, plan))
    from_config = {name: plan.inputs[NodeType.DATA].get(name) for name in inputs.config_sources(plan)}
    from_config["tdeSecretName"] = "on" if plan.files.key else None
    return plan.but(served={plan.config_version: digest(from_config)} | plan.served)


def completed(plan: Plan) -> Plan:
    return plan.but(
        complete=True,
        served={plan.config_version: plan.served[plan.config_version]},
        settled_pool_size=plan.spec.mysql_node.connection_pool_size,
        settled_sql_servers=0,
        settled_parameters={},
        moving=(),
        earlier_tls=(),
    )


def layout_of(spec: Spec) -> str:
    config = spec.data_node.config
    values = parameters.normalized("ndbd", config)
    shaping = [
        change.name
        for change in parameters.changes("ndbd", {}, config)
        if change.restart is RestartKind.INITIAL_NODE
    ]
    return digest({name: values[name] for name in shaping})


def _moving(plan: Plan, spec: Spec) -> tuple[NodeType, ...]:
    claimed = [node_type for node_type in NodeType if plan.started and spec.claim(node_type) is not None]
    return tuple(
        node_type for node_type in claimed if node_type in plan.moving or plan.spec.claim(node_type) is None
    )


def _files(plan: Plan, wanted: Wanted) -> Files:
    old, new = plan.spec.data_node.config, wanted.spec.data_node.config
    changes = parameters.changes("ndbd", old, new)
    reshaped = any(change.restart is RestartKind.INITIAL_NODE for change in changes)
    return Files(layout_of(wanted.spec) if reshaped else plan.files.layout, wanted.key)


def _old_files(plan: Plan, files: Files, count: int, pods: int, volumes: Collection[int]) -> dict[int, Files]:
    # A wipe needs a running partner to copy from, and in both of these cases there is none.
    if not plan.started or plan.spec.redundancy_level == 1:
        return {}
    nodes = min(max(plan.committed, pods), count)
    present = {ordinal: plan.old_files.get(ordinal, plan.files) for ordinal in range(nodes)}
    # A scale-up that was taken back leaves volumes with no data, but with files of an unknown layout.
    present |= {ordinal: Files("") for ordinal in range(nodes, count) if ordinal in volumes}
    return {ordinal: node_files for ordinal, node_files in present.items() if node_files != files}


def _settled_parameters(plan: Plan, spec: Spec) -> dict[str, str]:
    if not plan.started:
        return {}
    old = plan.spec.data_node.config
    values = parameters.normalized("ndbd", old)
    changes = parameters.changes("ndbd", old, spec.data_node.config)
    changed = {
        change.name: values.get(change.name, "") for change in changes if change.restart >= RestartKind.SYSTEM
    }
    return changed | plan.settled_parameters


def _restarts(plan: Plan, requests: Requests) -> dict[NodeType, tuple[str, str]]:
    """The restart requests to store. A removed annotation keeps its last value, so removing it restarts nothing."""
    result = {}
    for node_type, (everything, this_type) in requests.restarts.items():
        kept = plan.restarts.get(node_type, ("", ""))
        result[node_type] = (everything or kept[0], this_type or kept[1])
    return result
