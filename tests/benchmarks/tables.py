"""From stored figures to tables: medians, ratios, and whether each target is met."""

from statistics import median
from typing import NamedTuple

from rich.console import Console
from rich.table import Table as RichTable

from tests.benchmarks.workers import COUNTS

NAMES = {
    "ours": "kubestage",
    "go": "kube-controller-manager",
    "kopf": "kopf",
    "official": "`kubernetes` informer",
}


class Table(NamedTuple):
    title: str
    head: tuple[str, ...]
    lines: list[tuple[str, ...]]


def medians(record):
    figures = record["figures"].items()
    return {name: median(value) if isinstance(value, list) else value for name, value in figures}


def number(value):
    """Three digits at most: the runs differ by more than that."""
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.3g}" if abs(value) >= 9.95 else f"{value:.2g}"


def seconds(value):
    # What is added is a difference of two runs, which a small size or a busy machine can drown.
    return f"{number(value)} s" if value > 0 else "lost in the noise"


def milliseconds(value):
    return f"{number(value * 1000)} ms"


def mebibytes(value):
    return f"{number(value)} MiB"


def _of_a_core(value):
    return f"{number(100 * value)}% of a core"


def times(ours, other):
    return f"{number(ours / other)}x" if min(ours, other) > 0 else "unknown"


def _met(condition):
    return "yes" if condition else "**no**"


def _beside(work, figures, measure, peer, unit, limit=None):
    ours, other = figures[f"ours {measure}"], figures[f"{peer} {measure}"]
    met = _met(ours <= limit * other) if limit and min(ours, other) > 0 else "unknown"
    target = (f"{limit:g}x", met) if limit else ("", "")
    return work, unit(ours), f"{NAMES[peer]}: {unit(other)}", times(ours, other), *target


def _cache(f):
    work = f"Fill a cache with {f['pods']:,} pods of {f['pod_bytes'] / 1000:.1f} kB"
    yield _beside(f"{work}: CPU added", f, "cpu", "go", seconds, 1)
    yield from (_beside("", f, "cpu", peer, seconds, 0.1) for peer in ("kopf", "official"))
    yield _beside("The same: memory added", f, "memory", "go", mebibytes, 0.4)
    yield from (_beside("", f, "memory", peer, mebibytes) for peer in ("kopf", "official"))


def _events(f):
    for pace, work in (
        ("backlog", f"{f['events']:,} watch events to an empty stage: CPU an event, from a backlog"),
        ("live", "The same, as they happen"),
    ):
        yield _beside(work, f, pace, "kopf", milliseconds, 0.1)
        yield _beside("", f, pace, "official", milliseconds, 0.1)


def _latency(f):
    busy, idle = f["busy p99"], f["idle p99"]
    work = f"From a write to its sync during a resync of {f['keys']:,} keys: p99"
    met = _met(busy <= max(2 * idle, idle + 0.01))
    yield work, milliseconds(busy), f"idle: {milliseconds(idle)}", times(busy, idle), "2x, or 10 ms more", met


def _scale(f):
    yield _beside(
        f"A set from 0 to {f['pods']:,} pods: until its status says so", f, "seconds", "go", seconds, 1.5
    )
    yield _beside("The same: CPU", f, "cpu", "go", seconds)


def _update(f):
    large, small = f["large cpu"], f["small cpu"]
    work, other = (
        f"Update {f['pods']:,} pods in place: CPU a pod",
        f"{f['pods'] // 10} pods: {milliseconds(small)}",
    )
    yield work, milliseconds(large), other, times(large, small), "1.5x", _met(large <= 1.5 * small)
    kinds = {
        "pod writes": "to the pod",
        "conflicts": "refused as stale",
        "events": "events",
        "other writes": "other",
    }
    writes = ", ".join(f"{number(f[f'large {kind}'])} {text}" for kind, text in kinds.items())
    yield "The same: writes a pod", writes, "", "", "", ""


def _fleet(f):
    reads, reports = f["other reads"], f["reports"]
    work = f"{f['batch']} NdbClusters to `UpToDate`: reads a cluster, besides watches"
    told = f"{number(f['first reads'])} first reads of a Secret, {number(reads)} others"
    yield work, told, "", "", "0 others", _met(not reads)
    yield "The same: status and event writes a cluster", number(reports), "", "", "8", _met(reports <= 8)
    yield "The same: other writes a cluster, dry runs included", number(f["other writes"]), "", "", "", ""
    work = f"{f['large']} NdbClusters at rest for {f['rest seconds']:g} s: requests besides watches and the lease"
    yield work, str(f["rest requests"]), "", "", "0", _met(not f["rest requests"])
    memory = f["large memory"]
    yield "The same: memory in all", mebibytes(memory), "", "", "130 MiB", _met(memory <= 130)
    yield "The same: CPU", _of_a_core(f["rest cores"]), "", "", "", ""
    many, one = f["add to many"], f["add to one"]
    work, other = (
        "Add a SQL server to one of them: until its StatefulSet changes",
        f"one cluster: {milliseconds(one)}",
    )
    yield work, milliseconds(many), other, times(many, one), "2x", _met(many <= 2 * one)


def targets(found):
    rows = {
        "cache": _cache,
        "events": _events,
        "latency": _latency,
        "scale": _scale,
        "update": _update,
        "fleet": _fleet,
    }
    lines = [line for row, lines_of in rows.items() if row in found for line in lines_of(found[row])]
    return Table("Results", ("Work", "kubestage", "Compared with", "Ratio", "Target: at most", "Met"), lines)


def _growth(work, size, small, large, unit):
    return work, f"{size:,}: {unit(small)}", f"{10 * size:,}: {unit(large)}", times(large, small)


def went_tenfold(figures):
    return any(name.startswith("tenfold ") for name in figures)


def _update_growth(f):
    work, size = "Pods updated in place", f["pods"]
    yield _growth(f"{work}: time", size, f["large seconds"], f["tenfold seconds"], seconds)
    yield _growth(f"{work}: CPU", size, size * f["large cpu"], 10 * size * f["tenfold cpu"], seconds)
    yield _growth(
        f"{work}: memory added, at its peak", size, f["large memory"], f["tenfold memory"], mebibytes
    )


def _fleet_growth(f):
    def line(work, size, measure, unit, less=0):
        return _growth(work, f[size], f[measure] - less, f[f"tenfold {measure}"] - less, unit)

    yield line("NdbClusters made at once: time to `UpToDate`", "batch", "batch seconds", seconds)
    yield line("The same: status and event writes a cluster", "batch", "reports", number)
    yield line("A fleet brought up from none: time", "large", "large seconds", seconds)
    yield line("The same: CPU", "large", "large cpu", seconds)
    yield line("A fleet at rest: memory added", "large", "large memory", mebibytes, f["empty memory"])
    yield line("The same: CPU", "large", "rest cores", _of_a_core)
    *requests, _ = line("The same: requests besides watches and the lease", "large", "rest requests", number)
    yield *requests, ""
    yield line("Add a SQL server to one of them", "large", "add to many", milliseconds)


def tenfold(found):
    lines = []
    if f := found.get("tenfold"):
        for work, size, measure, unit in (
            ("Pods in a cache: CPU added", f["pods"], "cpu", seconds),
            ("Pods in a cache: memory added", f["pods"], "memory", mebibytes),
            ("Watch events: CPU", 2 * f["pods"], "events cpu", seconds),
            ("Keys in a resync: p99 from an event to its sync", f["pods"], "busy p99", milliseconds),
        ):
            lines.append(
                _growth(f"{work} (recorded)", size, f[f"small {measure}"], f[f"large {measure}"], unit)
            )
    if "large seconds" in (f := found.get("scale", {})):
        for text, measure, unit in (
            ("time", "seconds", seconds),
            ("CPU", "cpu", seconds),
            ("memory added", "memory", mebibytes),
        ):
            lines.append(
                _growth(
                    f"Pods made by a CollaSet: {text}",
                    f["pods"],
                    f[f"ours {measure}"],
                    f[f"large {measure}"],
                    unit,
                )
            )
    if went_tenfold(f := found.get("update", {})):
        lines += _update_growth(f)
    if went_tenfold(f := found.get("fleet", {})):
        lines += _fleet_growth(f)
    return Table("Ten times the size", ("Work", "Size", "Ten times the size", "Ratio"), lines)


def workers(found):
    lines = []
    if f := found.get("workers"):
        for kind, work in (
            ("slos", "DatadogSLOs, with 100 ms for each reply"),
            ("sets", "CollaSets of 3 pods"),
        ):
            lines.append(
                (f"Create {f['objects']} {work}", *(seconds(f[f"{kind} {count}"]) for count in COUNTS))
            )
    return Table("Workers", ("Work", *(f"`--workers {count}`" for count in COUNTS)), lines)


def _journaled(work, without, with_journal, size):
    return (
        work,
        milliseconds(without),
        milliseconds(with_journal),
        times(with_journal, without),
        f"{number(size / 1000)} kB",
    )


def journal(found):
    lines = []
    if f := found.get("events"):
        lines.append(
            _journaled(
                "A pod's event, to an empty stage", f["ours live"], f["journal live"], f["journal bytes"]
            )
        )
    if f := found.get("update"):
        work = f"A pod updated in place, of {f['pods'] // 10}"
        lines.append(_journaled(work, f["small cpu"], f["journal cpu"], f["journal bytes"]))
    return Table("The journal", ("Work", "CPU without", "CPU with", "Ratio", "Written"), lines)


def sizing(found):
    lines = []
    if (f := found.get("fleet")) and (c := found.get("cache")) and (s := found.get("scale")):
        each_cluster = (f["large memory"] - f["empty memory"]) / f["large"]
        lines = [
            ("The process, with nothing to look after", mebibytes(f["empty memory"])),
            ("100 NdbClusters of five pods", mebibytes(100 * each_cluster)),
            ("1,000 pods that a CollaSet has just made", mebibytes(1000 * s["ours memory"] / s["pods"])),
            ("1,000 running pods that are only cached", mebibytes(1000 * c["ours memory"] / c["pods"])),
        ]
    return Table("Sizing", ("For", "Memory"), lines)


TABLES = (targets, tenfold, workers, journal, sizing)


def show(records):
    found, console = {row: medians(record) for row, record in records.items()}, Console(markup=False)
    if not console.is_terminal:
        console.width = 180
    for table in (build(found) for build in TABLES):
        if table.lines:
            shown = RichTable(*map(_plain, table.head), title=table.title, title_justify="left")
            for line in table.lines:
                shown.add_row(*map(_plain, line))
            console.print(shown)


def _plain(markdown):
    return markdown.replace("`", "").replace("**no**", "NO")
