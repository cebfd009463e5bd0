"""The checks, other than value ranges, that a management server applies to a node's section."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from controller.sandbox.ndb.model.parameters import Value

_NO_LIMIT = 2**32 - 1
_MAX_THREADS = {"ldm": 332, "query": 332, "recover": 332, "tc": 160, "recv": 80, "send": 80}
_MAX_THREADS |= dict.fromkeys(["main", "rep", "io", "watchdog", "idxbld"], 1)
_HELPER_THREADS = {"io", "watchdog", "idxbld", "recover"}

_THREAD = r"\s*(\w+)\s*(?:=\s*\{([^}]*)\}\s*)?"
_SETTING = (
    r"\s*(?:(count|realtime|spintime|thread_prio|nosend)\s*=\s*(\d+)"
    r"|(cpu(?:bind|set)(?:_exclusive)?)\s*=\s*(\d+(?:-\d+)?(?:,\s*\d+(?:-\d+)?)*))\s*"
)


def of_management_node(values: Mapping[str, Value]) -> Iterator[str]:
    priority = str(values.get("HeartbeatThreadPriority", "rr"))
    if not re.fullmatch(r"(fifo|rr)(,\s*-?\d[^,]*)?", priority):
        yield f"Unable to parse HeartbeatThreadPriority: {priority}"


def of_data_node(values: Mapping[str, Value]) -> Iterator[str]:
    """Yield a message for each rule that a data node's section breaks. `values` includes the defaults."""
    numbers = Counter({name: value for name, value in values.items() if isinstance(value, int)})
    operations = numbers["MaxNoOfConcurrentOperations"]
    if operations < numbers["MaxDMLOperationsPerTransaction"] != _NO_LIMIT:
        yield "MaxDMLOperationsPerTransaction must not be greater than MaxNoOfConcurrentOperations"
    if operations < numbers["MaxNoOfConcurrentTransactions"]:
        yield "MaxNoOfConcurrentOperations must be greater than MaxNoOfConcurrentTransactions"
    for name, reserved in numbers.items():
        most = name.replace("Reserved", "MaxNoOf")
        if name != "ReservedTransactionBufferMemory" and reserved > numbers[most]:
            yield f"{name} must be less than or equal to {most}"
    objects = sum(numbers[f"MaxNoOf{kind}"] for kind in ("Tables", "OrderedIndexes", "UniqueHashIndexes"))
    if objects > 2**32 - 3:
        yield "The sum of MaxNoOfTables, MaxNoOfOrderedIndexes and MaxNoOfUniqueHashIndexes is too large"
    if numbers["NoOfFragmentLogParts"] not in {4, 6, 8, 10, 12, 16, 20, 24, 32}:
        yield "NoOfLogParts must be 4,6,8,10,12,16,20,24 or 32"
    if numbers["StopOnError"] and (numbers["MaxStartFailRetries"], numbers["StartFailRetryDelay"]) != (3, 0):
        yield "Non default settings for MaxStartFailRetries or StartFailRetryDelay with StopOnError != 0"
    if numbers["AutomaticThreadConfig"]:
        return
    locked = _cpus(str(values.get("LockExecuteThreadToCPU", "")))
    if "ThreadConfig" in values:
        causes = _thread_config(str(values["ThreadConfig"]).lower(), locked)
        yield from (f"Unable to parse ThreadConfig: {cause}" for cause in causes)
    elif numbers["MaxNoOfExecutionThreads"] > 8 and 0 < len(locked) < numbers["MaxNoOfExecutionThreads"]:
        yield "Unable to set thread configuration: too few CPUs in LockExecuteThreadToCPU"


def _thread_config(text: str, locked: list[int]) -> Iterator[str]:
    if not re.fullmatch(f"{_THREAD}(,{_THREAD})*", text):
        yield "invalid format"
        return
    items = re.findall(_THREAD, text)
    items += [(kind, "") for kind in {"main", "rep", "ldm", "recv", "io", "watchdog"} - dict(items).keys()]
    totals: Counter[str] = Counter()
    cpu_sets: set[frozenset[int]] = set()
    pinned: set[int] = set()
    spare, unplaced = set(locked), 0
    for kind, body in items:
        if kind not in _MAX_THREADS or (body and not re.fullmatch(f"{_SETTING}(,{_SETTING})*", body)):
            yield f"unknown thread type or setting near '{kind}'"
            return
        found = re.findall(_SETTING, body)
        numbers = {name: int(value) for name, value, _, _ in found if name}
        bindings = [(name, _cpus(value)) for _, _, name, value in found if name]
        if len(numbers) + min(1, len(bindings)) < len(found) or not _settings_allowed(kind, numbers):
            yield f"settings that {kind} cannot have"
        count = numbers.get("count", 1)
        totals[kind] += count
        how, cpus = bindings[0] if bindings else ("", [])
        if how.startswith("cpubind") and count > len(cpus):
            yield f"{kind}: trying to bind {count} threads to {len(cpus)} cpus"
        if how.startswith("cpuset") and kind not in ("idxbld", "recover"):
            cpu_sets.add(frozenset(cpus))
            spare -= set(cpus)
        if how == "cpubind":
            pinned.update(cpus[:count])
        if kind not in _HELPER_THREADS:
            spare -= set(cpus[:count] if how == "cpubind" else ())
            unplaced += 0 if how else count
    yield from _instances(totals)
    if sum(map(len, cpu_sets)) + len(pinned) > len(pinned.union(*cpu_sets)):
        yield "overlapping cpusets"
    if (totals["tc"] or totals["send"] or totals["recv"] > 1) and 0 < len(spare) < unplaced:
        yield "too few CPUs in LockExecuteThreadToCPU"


def _instances(totals: Counter[str]) -> Iterator[str]:
    if any(totals[kind] > most for kind, most in _MAX_THREADS.items()):
        yield "too many instances"
    if not (totals["recv"] and totals["io"] and totals["watchdog"]) or (totals["rep"] and not totals["main"]):
        yield "too few instances"


def _settings_allowed(kind: str, numbers: Mapping[str, int]) -> bool:
    return not (
        ("spintime" in numbers and kind in _HELPER_THREADS)
        or ("nosend" in numbers and kind not in ("main", "rep", "ldm", "tc"))
        or (kind == "idxbld" and numbers.keys() & {"realtime", "thread_prio"})
        or (numbers.get("realtime") and "thread_prio" in numbers)
        or numbers.get("thread_prio", 0) > 10
    )


def _cpus(text: str) -> list[int]:
    spans = [sorted((int(low), int(high or low))) for low, high in re.findall(r"(\d+)(?:-(\d+))?", text)]
    return sorted({cpu for low, high in spans for cpu in range(low, min(high, 65535) + 1)})
