"""Rules for `config` values that are within their ranges, but conflict with each other or with the operator."""

import re
from collections.abc import Collection, Iterator

from controller.ndb.api.names import DATA_DIRECTORY
from controller.ndb.api.spec import Spec
from controller.ndb.checks import paths
from controller.ndb.config import threads
from controller.ndb.config.parameter_values import BadValue
from controller.ndb.config.parameters import PARAMETERS, Problem, Values

_LOG_PARTS = (4, 6, 8, 10, 12, 16, 20, 24, 32)
_RESERVABLE = (
    "ConcurrentIndexOperations",
    "ConcurrentOperations",
    "ConcurrentScans",
    "ConcurrentTransactions",
    "FiredTriggers",
    "LocalScans",
)
_AT_MOST = (
    ("MaxNoOfConcurrentTransactions", "MaxNoOfConcurrentOperations"),
    ("MaxDMLOperationsPerTransaction", "MaxNoOfConcurrentOperations"),
    *((f"Reserved{kind}", f"MaxNoOf{kind}") for kind in _RESERVABLE),
)
_EXCLUDED_BY_TRANSACTION_MEMORY = (
    "MaxNoOfFiredTriggers",
    "MaxNoOfConcurrentIndexOperations",
    "MaxNoOfLocalOperations",
    "MaxNoOfLocalScans",
)
_UNLIMITED = 0xFFFFFFFF
_MOST_OBJECTS = _UNLIMITED - 2
_MOST_PARTITIONS_PER_THREAD = 16

_NO_TLS = "is set by the operator; use spec.tls.enabled"
_NO_ARBITRATOR = "takes the arbitrator away, without which a data node cannot be restarted safely"
# Parameters that must keep their defaults, each with the harm that another value does.
_KEEP_DEFAULT = {
    "Arbitration": _NO_ARBITRATOR,
    "Diskless": "keeps nothing on disk, so the data would be lost when the cluster stops",
    "HeartbeatOrder": "must differ between data nodes or they do not start, and here they share one config",
    "RealtimeScheduler": threads.NO_PRIVILEGE,
    "RequireCertificate": _NO_TLS,
    "RequireTls": _NO_TLS,
    "StartFailureTimeout": "would end a data node for starting slowly, and it would begin again",
    "StartPartitionedTimeout": "lets half of the cluster start alone, which can lose committed rows",
}
# Path parameters, each with the number of directory levels that a data node creates by itself.
_DIRECTORIES = {
    "FileSystemPath": 0,
    "BackupDataDir": 0,
    "FileSystemPathDD": 1,
    "FileSystemPathDataFiles": 1,
    "FileSystemPathUndoFiles": 1,
}
_FILE_LISTS = {"InitialLogfileGroup": "undo_buffer_size=", "InitialTablespace": "extent_size="}


def data_nodes(spec: Spec, unchecked: Collection[str] = ()) -> Iterator[Problem]:
    """Checks the data nodes' config. `unchecked` lifts only the rules that vary by NDB version."""
    values = Values("ndbd", spec.data_node.config)
    exempt = {name.lower() for name in unchecked}
    yield from (problem for problem in _of_this_version(values) if problem.name.lower() not in exempt)
    yield from _threads(values, spec)
    for name, effect in _KEEP_DEFAULT.items():
        if not values.is_default(name):
            yield Problem(name, effect)
    yield from _directories(values)
    yield from _initial_files(values)


def management_nodes(spec: Spec) -> Iterator[Problem]:
    values = Values("ndb_mgmd", spec.management_node.config)
    yield from (Problem(name, _NO_TLS) for name in ("RequireCertificate", "RequireTls") if values.is_on(name))
    if not values.number("ArbitrationRank"):
        yield Problem("ArbitrationRank", _NO_ARBITRATOR)
    timeout = Values("ndbd", spec.data_node.config).number("ArbitrationTimeout")
    if values.number("ArbitrationDelay") >= timeout:
        yield Problem(
            "ArbitrationDelay", "must be below ArbitrationTimeout, or the arbitrator answers too late"
        )
    if not re.fullmatch("((fifo|rr)(,[0-9]{1,2})?)?", values.text("HeartbeatThreadPriority")):
        yield Problem("HeartbeatThreadPriority", "is not fifo or rr, with an optional priority as in fifo,50")
    files = re.findall(r"filename\s*=([^,;]*)", values.text("LogDestination"))
    if any(paths.depth_on_volume(file.strip()) is None for file in files):
        yield Problem("LogDestination", f"names a file that {paths.OFF_THE_VOLUME}")


def _of_this_version(values: Values) -> Iterator[Problem]:
    for lower, upper in _AT_MOST:
        if values.number(upper) < values.number(lower) < _UNLIMITED:
            # Report the parameter that the user wrote.
            if values.is_given(lower):
                yield Problem(lower, f"must not exceed {upper}, which is {values.number(upper)}")
            else:
                yield Problem(upper, f"must be at least {lower}, which is {values.number(lower)}")
    for name in _EXCLUDED_BY_TRANSACTION_MEMORY:
        if values.is_given(name) and values.is_given("TransactionMemory"):
            yield Problem(name, "cannot be set together with TransactionMemory")
    if values.number("NoOfFragmentLogParts") not in _LOG_PARTS:
        yield Problem("NoOfFragmentLogParts", f"is not one of {', '.join(map(str, _LOG_PARTS))}")
    for name in ("MaxStartFailRetries", "StartFailRetryDelay"):
        if values.is_on("StopOnError") and not values.is_default(name):
            yield Problem(name, "can be changed only together with StopOnError: false")
    indexes = ("MaxNoOfOrderedIndexes", "MaxNoOfUniqueHashIndexes")
    if sum(map(values.number, ("MaxNoOfTables", *indexes))) > _MOST_OBJECTS:
        yield Problem(max(indexes, key=values.number), f"makes over {_MOST_OBJECTS} tables and indexes")
    for parameter in PARAMETERS["ndbd"].values():
        if parameter.name.startswith("__") and values.is_given(parameter.name):
            yield Problem(parameter.name, "is internal to NDB")


def _threads(values: Values, spec: Spec) -> Iterator[Problem]:
    """Checks the thread settings. `unchecked` does not lift this, since every change of threads has to use it."""
    try:
        threads.check(values, has_memory_request="memory" in spec.data_node.ndb_pod_spec.resources.requests)
    except BadValue as error:
        yield Problem(threads.source(values), str(error))
        return
    if values.is_on("AutomaticThreadConfig") or not values.is_on("ClassicFragmentation"):
        ldm = max(1, threads.counts(values)["ldm"])
        if values.number("PartitionsPerNode") * spec.redundancy_level // ldm > _MOST_PARTITIONS_PER_THREAD:
            yield Problem(
                "PartitionsPerNode",
                f"times redundancyLevel must not exceed {_MOST_PARTITIONS_PER_THREAD} for each ldm thread",
            )


def _directories(values: Values) -> Iterator[Problem]:
    for name, created in _DIRECTORIES.items():
        if not values.is_given(name):
            continue
        depth = paths.depth_on_volume(values.text(name))
        if depth is None or not values.text(name).startswith("/"):
            yield Problem(name, paths.OFF_THE_VOLUME)
        elif depth > created:
            allowed = f"{DATA_DIRECTORY} or a directory directly in it" if created else DATA_DIRECTORY
            yield Problem(name, f"names a directory that a new volume lacks; it must be {allowed}")


def _initial_files(values: Values) -> Iterator[Problem]:
    for name, size_key in _FILE_LISTS.items():
        items = values.text(name).removesuffix(";").split(";") if values.is_given(name) else []
        files = [item.strip() for item in items if not item.strip().lower().startswith(("name=", size_key))]
        if not all(re.fullmatch("[^:]+:[1-9][0-9]*[kKmMgG]?", file) for file in files):
            yield Problem(name, f"is not a list such as name=one;{size_key}8M;first.dat:64M")
        elif any(not paths.depth_on_volume(file.partition(":")[0]) for file in files):
            yield Problem(name, f"names a file that {paths.OFF_THE_VOLUME}")
