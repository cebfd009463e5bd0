"""From stored figures to tables: medians, ratios, and whether each target is met."""

from statistics import median

from rich.console import Console
from rich.table import Table as RichTable

from tests.benchmarks import backups, neighbours, paced, shards
from tests.benchmarks.cells import (
    TARGET_COLUMNS,
    Table,
    mebibytes,
    milliseconds,
    number,
    of_a_core,
    seconds,
    times,
    verdict,
)
from tests.benchmarks.growth import tenfold
from tests.benchmarks.workers import COUNTS

_COMPARISON = ("Work", "kubestage", "Compared with", "Ratio", *TARGET_COLUMNS)
NAMES = {
    "ours": "kubestage",
    "go": "kube-controller-manager",
    "kopf": "kopf",
    "official": "`kubernetes` informer",
}


def medians(record):
    figures = record["figures"].items()
    return {name: median(value) if isinstance(value, list) else value for name, value in figures}


def _beside(work, figures, measure, peer, unit, limit=None):
    ours, other = figures[f"ours {measure}"], figures[f"{peer} {measure}"]
    met = verdict(ours <= limit * other) if limit and min(ours, other) > 0 else "unknown"
    target = (f"{limit:g}x", met) if limit else ("", "")
    return work, unit(ours), f"{NAMES[peer]}: {unit(other)}", times(ours, other), *target


def _cache(f):
    work = f"Fill a cache with {f['pods']:,} pods of {f['pod_bytes'] / 1000:.1f} kB"
    yield _beside(f"{work}: CPU added", f, "cpu", "go", seconds, 1)
    yield from (_beside("", f, "cpu", peer, seconds, 0.1) for peer in ("kopf", "official"))
    yield _beside("The same: memory added", f, "memory", "go", mebibytes, 0.25)
    yield from (_beside("", f, "memory", peer, mebibytes) for peer in ("kopf", "official"))


def _small(f):
    work = f"Fill a cache with {f['pods']:,} small pods of {f['pod_bytes'] / 1000:.1f} kB"
    yield _beside(f"{work}: memory added", f, "memory", "go", mebibytes, 0.25)


def _events(f):
    for pace, work in (
        (
            "backlog",
            f"{f['events']:,} watch events to an empty stage: CPU an event, for the half from a backlog",
        ),
        ("live", f"The same, for the half that come live, {f['live rate']:.0f} a second"),
    ):
        yield _beside(work, f, pace, "kopf", milliseconds, 0.1)
        yield _beside("", f, pace, "official", milliseconds, 0.1)


def _latency(f):
    busy, idle = f["busy p99"], f["idle p99"]
    work = f"From a write to its sync during a resync of {f['keys']:,} keys: p99"
    met = verdict(busy <= max(2 * idle, idle + 0.01))
    yield work, milliseconds(busy), f"idle: {milliseconds(idle)}", times(busy, idle), "2x, or 10 ms more", met


def _scale(f):
    yield _beside(
        f"A set from 0 to {f['pods']:,} pods: until its status says so", f, "seconds", "go", seconds, 1.25
    )
    yield _beside("The same: CPU", f, "cpu", "go", seconds)
    if "go alike seconds" in f:
        yield from _scale_limit(f)
    if "ours crowded seconds" in f:
        work = f"A set from 0 to {f['pods']:,} pods beside {10 * f['pods']:,} of another set: until its status says so"
        yield _beside(work, f, "crowded seconds", "go", seconds, 1.25)


def _scale_limit(f):
    """What the Go controller itself takes once it sends what a CollaSet has to."""
    yield _beside("The same: CPU of the servers", f, "servers", "go", seconds)
    for name, work in (
        ("go json", "For comparison, kube-controller-manager with JSON in place of protobuf"),
        ("go alike", "The same, also with a CollaSet's labels and readiness gate on its pods"),
    ):
        for measure, text in (("seconds", f"{work}: time"), ("servers", "The same: CPU of the servers")):
            changed, usual = f[f"{name} {measure}"], f[f"go {measure}"]
            yield text, seconds(changed), f"as it is: {seconds(usual)}", times(changed, usual), "", ""


def _update(f):
    large, small = f["large cpu"], f["small cpu"]
    work, other = (
        f"Update {f['pods']:,} pods in place: CPU a pod",
        f"{f['pods'] // 10} pods: {milliseconds(small)}",
    )
    yield work, milliseconds(large), other, times(large, small), "1.5x", verdict(large <= 1.5 * small)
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
    yield work, told, "", "", "0 others", verdict(not reads)
    yield "The same: status and event writes a cluster", number(reports), "", "", "8", verdict(reports <= 8)
    yield "The same: other writes a cluster, dry runs included", number(f["other writes"]), "", "", "", ""
    work = f"{f['large']} NdbClusters at rest for {f['rest seconds']:g} s: requests besides watches and the lease"
    yield work, str(f["rest requests"]), "", "", "0", verdict(not f["rest requests"])
    memory = f["large memory"]
    yield "The same: memory in all", mebibytes(memory), "", "", "130 MiB", verdict(memory <= 130)
    yield "The same: CPU", of_a_core(f["rest cores"]), "", "", "", ""
    if memory := f.get("tenfold large memory"):
        work = f"{10 * f['large']:,} NdbClusters at rest: memory in all"
        yield work, mebibytes(memory), "", "", "240 MiB", verdict(memory <= 240)
    elif memory := f.get("copies memory"):
        work = (
            f"{10 * f['large']:,} NdbClusters at rest, as ten copies of those in one process: memory in all"
        )
        yield work, mebibytes(memory), "", "", "240 MiB", verdict(memory <= 240)
        if memory := f.get("slope memory"):
            work = "The same for one manager, by the slope between two sizes of those copies"
            yield work, mebibytes(memory), "", "", "240 MiB", verdict(memory <= 240)
    many, one = f["add to many"], f["add to one"]
    work, other = (
        "Add a SQL server to one of them: until its StatefulSet changes",
        f"one cluster: {milliseconds(one)}",
    )
    yield work, milliseconds(many), other, times(many, one), "2x", verdict(many <= 2 * one)


def targets(found):
    rows = {
        "cache": _cache,
        "small": _small,
        "events": _events,
        "latency": _latency,
        "scale": _scale,
        "update": _update,
        "paced": paced.lines,
        "fleet": _fleet,
        "neighbours": neighbours.lines,
        "shards": shards.lines,
    }
    lines = [line for row, lines_of in rows.items() if row in found for line in lines_of(found[row])]
    return Table("Results", _COMPARISON, lines)


def backup(found):
    lines = list(backups.lines(found["backup"])) if "backup" in found else []
    return Table("Backup and restore", _COMPARISON, lines)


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
    f, c, s, u = map(found.get, ("fleet", "cache", "scale", "update"))
    if f and c and s and u:
        each_cluster = (f["large memory"] - f["empty memory"]) / f["large"]
        lines = [
            ("The process, with nothing to look after", mebibytes(f["empty memory"])),
            ("100 NdbClusters of five pods", mebibytes(100 * each_cluster)),
            ("1,000 pods that a CollaSet has just made", mebibytes(1000 * s["ours memory"] / s["pods"])),
            (
                "The same pods, running, at the peak of an update",
                mebibytes(1000 * u["large memory"] / u["pods"]),
            ),
            ("1,000 running pods that are only cached", mebibytes(1000 * c["ours memory"] / c["pods"])),
        ]
    return Table("Sizing", ("For", "Memory"), lines)


TABLES = (targets, backup, tenfold, workers, journal, sizing)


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
