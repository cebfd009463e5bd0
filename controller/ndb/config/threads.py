"""The threads that a data node runs with a given `config`, and whether it can run them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, starmap
from operator import or_

from controller.ndb.config.parameter_values import BadValue, cpu_mask
from controller.ndb.config.parameters import Values

# The fewest and the most of each kind, and how many run if ThreadConfig does not name it.
_COUNTS = {
    "main": (0, 1, 1),
    "rep": (0, 1, 1),
    "ldm": (0, 332, 1),
    "query": (0, 332, 0),
    "recover": (0, 332, 0),
    "tc": (0, 160, 0),
    "recv": (1, 80, 1),
    "send": (0, 80, 0),
    "io": (1, 1, 1),
    "watchdog": (1, 1, 1),
    "idxbld": (0, 1, 0),
}
# The kinds of thread that LockExecuteThreadToCPU binds to CPUs.
_EXECUTING = ("main", "rep", "ldm", "query", "tc", "recv", "send")
_NUMBERS = {
    "count": tuple(_COUNTS),
    "spintime": _EXECUTING,
    "nosend": ("main", "rep", "ldm", "tc"),
    "realtime": tuple(kind for kind in _COUNTS if kind != "idxbld"),
    "thread_prio": tuple(kind for kind in _COUNTS if kind != "idxbld"),
}
_BINDINGS = ("cpubind", "cpubind_exclusive", "cpuset", "cpuset_exclusive")
_NORMAL_PRIORITY = 5
_NO_CPU = 65535
_LDM_STEPS = (1, 2, 4, 6, 8, 10, 12, 16, 20, 24, 32)

_ENTRY = re.compile(r" *([a-z]+) *(?:= *\{([^{}]*)\} *)?")
_BETWEEN_ENTRIES = re.compile(r",(?![^{]*\})")
_BETWEEN_SETTINGS = re.compile(r",(?= *[a-z])")

NO_PRIVILEGE = "needs a scheduling privilege that the pods lack, so the node would abort"


@dataclass(frozen=True)
class Entry:
    """One item of ThreadConfig, such as `ldm={count=2,cpubind=1,2}`."""

    kind: str
    count: int = 1
    binding: str = ""
    #: A mask of the CPUs that its threads run on.
    cpus: int = 0


def source(values: Values) -> str:
    """The name of the parameter that decides the threads. NDB ignores the other two."""
    if values.is_on("AutomaticThreadConfig"):
        return "AutomaticThreadConfig"
    return "ThreadConfig" if values.text("ThreadConfig") else "MaxNoOfExecutionThreads"


def counts(values: Values) -> Counter[str]:
    """The number of threads of each kind. Raises BadValue for a ThreadConfig that cannot be read."""
    return _totals(_entries(values))


def check(values: Values, *, has_memory_request: bool) -> None:
    """Raises BadValue if the node cannot run these threads. The message follows the name that `source` returns."""
    if source(values) == "AutomaticThreadConfig":
        if not values.number("NumCPUs") and not has_memory_request:
            raise BadValue(
                "needs NumCPUs, or else spec.dataNode.ndbPodSpec.resources.requests.memory, since the memory "
                "that the node takes would depend on its host's CPUs"
            )
        return
    entries = _entries(values)
    _check_counts(_totals(entries))
    _check_cpus(entries, values)


def parse(text: str) -> list[Entry]:
    entries = []
    for item in _BETWEEN_ENTRIES.split(text.lower()):
        match = _ENTRY.fullmatch(item)
        if not match:
            raise BadValue("is not a list such as main,ldm={count=4},tc={count=2,cpubind=1,2}")
        if match[1] not in _COUNTS:
            raise BadValue(f"names {match[1][:20]!r}, which is not one of {', '.join(_COUNTS)}")
        entries.append(_entry(match[1], match[2] or ""))
    return entries


def _entry(kind: str, text: str) -> Entry:
    settings: dict[str, str] = {}
    for setting in _BETWEEN_SETTINGS.split(text) if text else ():
        name, _, value = (part.strip(" ") for part in setting.partition("="))
        if name not in _BINDINGS and kind not in _NUMBERS.get(name, ()):
            raise BadValue(f"gives {kind} the setting {name[:20]!r}, which it does not have")
        if name in settings:
            raise BadValue(f"gives {kind} its {name} twice")
        if name in _NUMBERS and not re.fullmatch("0|[1-9][0-9]{0,8}", value):
            raise BadValue(f"gives {kind} a {name} that is not a whole number")
        settings[name] = value
    if int(settings.get("realtime", 0)) or int(settings.get("thread_prio", 0)) > _NORMAL_PRIORITY:
        raise BadValue(f"raises the priority of {kind}, which {NO_PRIVILEGE}")
    count = int(settings.get("count", 1))
    if count > _COUNTS[kind][1]:
        raise BadValue(f"has {count} {kind} threads, and the most is {_COUNTS[kind][1]}")
    binding, *others = [name for name in _BINDINGS if name in settings] or [""]
    if others:
        raise BadValue(f"gives {kind} both {binding} and {others[0]}")
    try:
        cpus = cpu_mask(settings[binding]) if binding else 0
    except BadValue as error:
        raise BadValue(f"gives {kind} a {binding} that {error}") from None
    if not binding.startswith("cpubind"):
        return Entry(kind, count, binding, cpus)
    if cpus.bit_count() < count:
        raise BadValue(f"binds {count} {kind} threads to fewer CPUs")
    return Entry(kind, count, binding, _lowest(cpus, count))


def _entries(values: Values) -> list[Entry]:
    if source(values) == "AutomaticThreadConfig":
        entries = list(starmap(Entry, _for_cpus(values.number("NumCPUs")).items()))
    elif source(values) == "ThreadConfig":
        entries = parse(values.text("ThreadConfig"))
    else:
        entries = list(starmap(Entry, _for_total(values.number("MaxNoOfExecutionThreads")).items()))
    named = {entry.kind for entry in entries}
    return entries + [Entry(kind, usual) for kind, (_, _, usual) in _COUNTS.items() if kind not in named]


def _for_total(total: int) -> dict[str, int]:
    """The threads for MaxNoOfExecutionThreads. LDM and the sum are exact; the rest is close enough to size memory."""
    if total < 9:
        return {"ldm": 1 if total < 4 else 2 if total < 7 else 4}
    ldm = max(step for step in _LDM_STEPS if step <= total // 2)
    rest = total - ldm - 2
    tc, recv = round(rest * 0.55), max(1, rest // 4)
    return {"ldm": ldm, "tc": tc, "recv": recv, "send": rest - tc - recv}


def _for_cpus(cpus: int) -> dict[str, int]:
    """The threads that AutomaticThreadConfig starts on this many CPUs, close enough to size memory."""
    used = cpus - cpus // 10
    ldm = max((used + 2) // 4, (used - 4) // 3) if used >= 4 else 0
    return {
        "rep": int(used >= 12),
        "ldm": ldm,
        "query": ldm,
        "recover": max(0, cpus - max(1, 3 * ldm)),
        "tc": used // 6,
        "recv": max(1, used // 8),
    }


def _totals(entries: list[Entry]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for entry in entries:
        totals[entry.kind] += entry.count
    return totals


def _check_counts(totals: Counter[str]) -> None:
    for kind, (fewest, most, _) in _COUNTS.items():
        if not fewest <= totals[kind] <= most:
            raise BadValue(f"has {totals[kind]} {kind} threads, outside the range {fewest} to {most}")
    if totals["rep"] > totals["main"]:
        raise BadValue("has no main thread, so it must also have rep={count=0}")
    if not totals["ldm"] and (totals["tc"] or totals["query"] or totals["rep"] or totals["recv"] > 1):
        raise BadValue("has no ldm thread, so it must have one recv thread and no tc, query or rep thread")
    if totals["query"] % max(1, totals["ldm"]):
        raise BadValue("must have a multiple of its ldm threads as query threads")


def _check_cpus(entries: list[Entry], values: Values) -> None:
    # Index builds and recovery are brief, so their sets may overlap any other.
    lasting = [entry for entry in entries if entry.kind not in ("idxbld", "recover")]
    sets = {entry.cpus for entry in lasting if entry.binding.startswith("cpuset")}
    bound = [entry for entry in entries if entry.binding == "cpubind"]
    taken = _union(entry.cpus for entry in bound)
    if values.is_given("LockMaintThreadsToCPU") and (cpu := values.number("LockMaintThreadsToCPU")) < _NO_CPU:
        taken |= 1 << cpu
    if any(one & other for one, other in combinations(sets, 2)) or taken & _union(sets):
        raise BadValue("has a cpuset that overlaps another, or a CPU that a thread is bound to")
    totals = _totals(entries)
    if not values.text("LockExecuteThreadToCPU") or (totals["tc"] + totals["send"], totals["recv"]) == (0, 1):
        return
    used = _union(sets) | _union(entry.cpus for entry in bound if entry.kind in _EXECUTING)
    free = (cpu_mask(values.text("LockExecuteThreadToCPU")) & ~used).bit_count()
    unbound = sum(entry.count for entry in entries if entry.kind in _EXECUTING and not entry.binding)
    if 0 < free < unbound:
        raise BadValue(f"has {unbound} threads to place, and LockExecuteThreadToCPU leaves {free} CPUs")


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _lowest(mask: int, count: int) -> int:
    rest = mask
    for _ in range(count):
        rest &= rest - 1
    return mask ^ rest
