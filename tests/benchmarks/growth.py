"""The table of what ten times the size costs."""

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


def _growth(work, size, small, large, unit, *, limit="10x", met=None):
    """By default the target is linear growth."""
    if met is None and limit:
        met = large <= 10 * small
    judged = "" if met is None else verdict(met)
    ratio = times(large, small) if small or large else ""
    return work, f"{size:,}: {unit(small)}", f"{10 * size:,}: {unit(large)}", ratio, limit, judged


def went_tenfold(figures):
    return any(name.startswith("tenfold ") for name in figures)


def _recorded_growth(f):
    for work, size, measure, unit in (
        ("Pods in a cache: CPU added", f["pods"], "cpu", seconds),
        ("Pods in a cache: memory added", f["pods"], "memory", mebibytes),
        ("Watch events: CPU", 2 * f["pods"], "events cpu", seconds),
        ("Keys in a resync: p99 from an event to its sync", f["pods"], "busy p99", milliseconds),
    ):
        yield _growth(f"{work} (recorded)", size, f[f"small {measure}"], f[f"large {measure}"], unit)


def _scale_growth(f):
    for work, measure, unit in (
        ("Pods made by a CollaSet: time", "seconds", seconds),
        ("The same: CPU", "cpu", seconds),
        ("The same: memory added", "memory", mebibytes),
    ):
        yield _growth(work, f["pods"], f[f"ours {measure}"], f[f"large {measure}"], unit)
    work = "For comparison, pods made by a ReplicaSet: time"
    yield _growth(work, f["pods"], f["go seconds"], f["go large seconds"], seconds, limit="")


def _update_growth(f):
    size = f["pods"]
    yield _growth("Pods updated in place: time", size, f["large seconds"], f["tenfold seconds"], seconds)
    yield _growth("The same: CPU", size, size * f["large cpu"], 10 * size * f["tenfold cpu"], seconds)
    work = "Pods made and then updated: memory added, at its peak"
    yield _growth(work, size, f["large memory"], f["tenfold memory"], mebibytes)


def _fleet_growth(f):
    def line(work, size, measure, unit, less=0, **target):
        return _growth(work, f[size], f[measure] - less, f[f"tenfold {measure}"] - less, unit, **target)

    yield line("NdbClusters added at once: time to `UpToDate`", "batch", "batch seconds", seconds)
    for work, measure, most in (("reads", "other reads", 0), ("status and event writes", "reports", 8)):
        met = f[f"tenfold {measure}"] <= most
        yield line(f"The same: {work} a cluster", "batch", measure, number, limit=str(most), met=met)
    yield line("A fleet grown in steps: time in all", "large", "large seconds", seconds)
    yield line("The same: CPU", "large", "large cpu", seconds)
    yield line("A fleet at rest: memory added", "large", "large memory", mebibytes, f["empty memory"])
    yield line("The same: CPU", "large", "rest cores", of_a_core)
    work, met = "The same: requests besides watches and the lease", not f["tenfold rest requests"]
    yield line(work, "large", "rest requests", number, limit="0", met=met)
    one, many = f["add to one"], f["tenfold add to many"]
    cells = f"1: {milliseconds(one)}", f"{10 * f['large']:,}: {milliseconds(many)}", times(many, one)
    yield "Add a SQL server, against a fleet of one", *cells, "2x", verdict(many <= 2 * one)


def tenfold(found):
    lines = []
    if f := found.get("tenfold"):
        lines += _recorded_growth(f)
    if "large seconds" in (f := found.get("scale", {})):
        lines += _scale_growth(f)
    if went_tenfold(f := found.get("update", {})):
        lines += _update_growth(f)
    if went_tenfold(f := found.get("fleet", {})):
        lines += _fleet_growth(f)
    head = ("Work", "Size", "Ten times the size", "Ratio", *TARGET_COLUMNS)
    return Table("Ten times the size", head, lines)
