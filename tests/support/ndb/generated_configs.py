"""Seeded `config` maps near the edges of NDB's rules, for comparing verdicts on them."""

import random

from controller.ndb.api.names import Names
from controller.ndb.api.spec import DataNode, ManagementNode, Requests, Spec
from controller.ndb.checks import validation
from controller.ndb.config.parameters import PARAMETERS
from controller.ndb.decide import planning
from controller.ndb.manifests import config_ini
from controller.sandbox.ndb.model import config as server

# Why we refuse some values that a management server accepts, by words of the refusal.
OUR_REASONS = {
    "a data node would not start": (
        *("must differ between data nodes", "scheduling privilege", "that a new volume lacks"),
        *("has no ldm thread", "multiple of its ldm", "for each ldm thread", "is not a list such as name="),
    ),
    "it leaves the volume": ("is not on the pod's volume",),
    "it can lose rows or stop the cluster": (
        *("keeps nothing on disk", "half of the cluster", "arbitrator", "starting slowly"),
    ),
    "the operator relies on it": ("use spec.tls", "would depend on its host"),
    "it is internal to NDB": ("is internal to NDB",),
    "NDB would read it as another value": ("octal",),
}

COUNTS = [0, 32, 255, 256, 257, 4000, 4001, 4095, 4096, 4097, "8K", 8193, "32K", 32769, "64K", 0xFFFFFEFF]
RELATED = [
    ["MaxNoOfConcurrentOperations", "MaxNoOfConcurrentTransactions", "MaxDMLOperationsPerTransaction"],
    ["MaxNoOfOrderedIndexes", "MaxNoOfUniqueHashIndexes"],
    ["TransactionMemory", "MaxNoOfLocalOperations", "MaxNoOfLocalScans", "MaxNoOfFiredTriggers"],
    *(
        [parameter.name, parameter.name.replace("Reserved", "MaxNoOf")]
        for parameter in PARAMETERS["ndbd"].values()
        if parameter.name.startswith("Reserved") and "Buffer" not in parameter.name
    ),
]
DIRECTORIES = ["/tmp", "data", *(config_ini.DATA_DIRECTORY + end for end in ("", "/", "/a", "/a/b", "/../x"))]
TEXTS = {
    "HeartbeatThreadPriority": ["fifo", "rr,10", "FIFO", "high", "fifo,", "rr,1,2"],
    "LogDestination": ["CONSOLE", "FILE:filename=a.log,maxfiles=2", "CONSOLE;FILE:filename=/var/log/a"],
    "InitialLogfileGroup": ["name=g;undo_buffer_size=8M;u.log:16M;", "u.log", "/tmp/u.log:16M"],
    "InitialTablespace": ["extent_size=1M;a.dat:16M;b.dat:1G", "../a.dat:16M"],
    "InitFragmentLogFiles": ["sparse", "full"],
    "SpinMethod": ["CostBasedSpinning"],
    "ThreadConfig": ["ldm=4", "ldm,", "ldm={count=2", "ldm={count=}", "ldm={count=2,}", "ldm;tc", "ldm={}"],
}
KINDS = [
    "main",
    "rep",
    "ldm",
    "ldm",
    "LDM",
    "query",
    "recover",
    "tc",
    "recv",
    "send",
    "io",
    "watchdog",
    "idxbld",
]
CPUS = ["0", "1", "1,2", "0-3", "2-5", "4, 6", "5-3", "0-11", "8-40"]


def specs(seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        data, management = {}, {}
        for _ in range(chance.choice([1, 1, 2])):
            data |= chance.choice([_any_parameter, _any_parameter, _related, _threads, _threads, _odd])(
                chance
            )
        if chance.random() < 0.15:
            management = _any_parameter(chance, "ndb_mgmd")
        yield spec_with(data, management)


def spec_with(data, management=None):
    nodes = DataNode(node_count=2, config=data)
    return Spec(data_node=nodes, management_node=ManagementNode(config=management or {}))


def config_text(spec):
    wanted = planning.Wanted(
        generation=1, spec=spec, requests=Requests(), host_suffix=".svc", init_scripts={}
    )
    return config_ini.render(Names("shop", "db"), planning.first_plan(wanted))


def is_accepted_by_simulator(spec):
    try:
        server.parse(config_text(spec))
    except server.ConfigError:
        return False
    return True


def compare(spec, is_accepted):
    """Checks our verdict against a management server's. Returns the outcome, or our reason for being stricter."""
    problems = validation.problems("db", spec)
    configs = spec.data_node.config, spec.management_node.config
    if not is_accepted:
        assert problems, f"we accept what the server rejects: {configs}"
        return "both refuse"
    reasons = [
        next((reason for reason, words in OUR_REASONS.items() if any(map(problem.count, words))), None)
        for problem in problems
    ]
    assert None not in reasons, f"we refuse {configs} for no reason of ours: {problems}"
    return reasons[0] if reasons else "both accept"


def _any_parameter(chance, section="ndbd"):
    parameter = chance.choice(list(PARAMETERS[section].values()))
    domain = parameter.domain
    if domain.bounds:
        low, high = domain.bounds
        values = [low, low, high, high, chance.randint(low, high), low - 1, high + 1, f"0{low}", f"{low}m"]
    elif domain.name == "text":
        values = TEXTS.get(parameter.name, DIRECTORIES)
    else:
        known = {"bool": [True, False, "Y", 0], "cpus": CPUS}
        values = [*known.get(domain.name, domain.name.split("|")), "on"]
    return {chance.choice([parameter.name, parameter.name.lower()]): chance.choice(values)}


def _related(chance):
    names = chance.choice(RELATED)
    return {name: chance.choice(COUNTS) for name in chance.sample(names, chance.randint(1, 2))}


def _odd(chance):
    choices = [
        {"NoOfFragmentLogParts": chance.randint(3, 33)},
        {"MaxStartFailRetries": chance.randint(2, 4), "StopOnError": chance.random() < 0.5},
        {"StartFailRetryDelay": chance.randint(0, 1)},
        {"MaxNoOfExecutionThreads": chance.randint(2, 40), "LockExecuteThreadToCPU": chance.choice(CPUS)},
        {"AutomaticThreadConfig": True, "NumCPUs": chance.choice([0, 4]), "ThreadConfig": "ldm=4"},
        {"ClassicFragmentation": False, "PartitionsPerNode": chance.randint(7, 10)},
        {"ThreadConfig": chance.choice(TEXTS["ThreadConfig"])},
    ]
    return chance.choice(choices)


def _threads(chance):
    config = {
        "ThreadConfig": chance.choice([",", " , "]).join(_thread(chance) for _ in range(chance.randint(1, 3)))
    }
    if chance.random() < 0.25:
        config["LockExecuteThreadToCPU"] = chance.choice(CPUS)
    return config


def _thread(chance):
    choices = [
        *(f"count={chance.choice([0, 1, 1, 1, 2, 4, 81, 333])}" for _ in range(4)),
        *(f"{binding}={chance.choice(CPUS)}" for binding in ("cpubind", "cpuset") * 2),
        f"{chance.choice(['cpubind', 'cpuset'])}_exclusive = {chance.choice(CPUS)}",
        f"{chance.choice(['realtime', 'nosend', 'spintime', 'cpus'])}={chance.randint(0, 1)}",
        f"thread_prio={chance.choice([0, 5, 6, 11])}",
    ]
    settings = chance.sample(choices, chance.choice([0, 1, 1, 1, 2]))
    return chance.choice(KINDS) + (f"={{{','.join(settings)}}}" if settings else "")
