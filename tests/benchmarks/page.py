"""Rewrites what stands between `<!-- bench:NAME -->` and `<!-- bench:end -->` in the docs."""

import os
import re
import textwrap

from tests.benchmarks import chart, tables
from tests.benchmarks.cells import TARGET_COLUMNS, mebibytes, number, seconds
from tests.benchmarks.lab import ROOT

_PAGES = (ROOT / "docs" / "performance.md", ROOT / "README.md")
_BLOCK = re.compile(r"(<!-- bench:(\w+) -->\n)(.*?)(<!-- bench:end -->)", re.DOTALL)


def rewrite(records):
    found = {row: tables.medians(record) for row, record in records.items()}
    blocks = {build.__name__: markdown(table) for build in tables.TABLES if (table := build(found)).lines}
    for name, text in (("headline", _headline(found)), ("machine", _machine(records))):
        blocks[name] = textwrap.fill(text, 118, break_on_hyphens=False) + "\n"
    for page in _PAGES:
        page.write_text(filled(page.read_text(), blocks))
    (ROOT / "docs" / "performance.svg").write_text(chart.draw(found))


def filled(text, blocks):
    """A block with no new figures keeps its old ones."""
    return _BLOCK.sub(lambda match: match[1] + blocks.get(match[2], match[3]) + match[4], text)


def markdown(table):
    """The table without its targets, which are for contributors and stand only in the output of `make bench`."""
    width = table.head.index(TARGET_COLUMNS[0]) if TARGET_COLUMNS[0] in table.head else len(table.head)
    head, *lines = (f"| {' | '.join(line[:width])} |\n" for line in (table.head, *table.lines))
    return f"\n{head}{'|---' * width}|\n{''.join(lines)}\n"


def _headline(found):
    cache, scale, fleet = found["cache"], found["scale"], found["fleet"]
    ours, go, kopf = (
        f"{seconds(cache[f'{name} cpu'])} and {mebibytes(cache[f'{name} memory'])}"
        for name in ("ours", "go", "kopf")
    )
    events = found["events"]
    shares = [
        events[f"ours {pace}"] / events[f"{peer} {pace}"]
        for pace in ("backlog", "live")
        for peer in ("kopf", "official")
    ]
    return (
        f"Caching {cache['pods']:,} pods costs kubestage {ours.replace(' and', ' of CPU and')}; "
        f"kube-controller-manager takes {go}, and kopf {kopf}. "
        f"A CollaSet makes {scale['pods']:,} pods in {seconds(scale['ours seconds'])}, "
        f"a ReplicaSet in {seconds(scale['go seconds'])}. "
        f"{fleet['large']} NdbClusters at rest take {mebibytes(fleet['large memory'])} in all, and "
        f"{fleet['rest requests'] or 'no'} requests besides watches and the lease. "
        f"A watch event takes {number(100 * min(shares))}% to {number(100 * max(shares))}% of the CPU that "
        "kopf and the official Python informer need."
    )


def _machine(records):
    machines = dict.fromkeys(record["machine"] for record in records.values())
    loads = dict.fromkeys(map(number, sorted(record["load"] for record in records.values())))
    span = " to ".join(dict.fromkeys((next(iter(loads)), next(reversed(loads)))))
    minutes = sum(record["seconds"] for record in records.values()) / 60
    busy = max(record["load"] for record in records.values()) > 2 * os.cpu_count()
    return (
        f"Measured on {'; and on '.join(machines)}. The servers shared those cores. "
        f"The load average before the run was {span}, and all rows took {minutes:.0f} minutes."
    ) + (
        " **The machine was busy with other work**, which multiplies elapsed times and inflates CPU times."
        if busy
        else ""
    )
