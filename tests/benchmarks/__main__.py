"""`make bench`: runs the rows, stores each one's figures as JSON, and prints the tables."""

import json
import os
import sys
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import click

from controller.sandbox import servers
from controller.sandbox.errors import SandboxError
from informers import ApiError
from tests.benchmarks import (
    backups,
    caching,
    fleet,
    machine,
    neighbours,
    paced,
    page,
    recording,
    sets,
    shards,
    tables,
    workers,
)
from tests.benchmarks.lab import Plan, Unfinished, cluster
from tests.benchmarks.population import SET_COUNT, Population

# `cache` comes first, since it also measures the server while it is empty.
_ON_SHARED_PODS = {
    "cache": caching.cache,
    "latency": caching.latency,
    "events": caching.events,
    "tenfold": recording.tenfold,
}
_ON_THEIR_OWN = {
    "small": caching.small,
    "scale": sets.scale,
    "update": sets.update,
    "paced": paced.paced,
    "workers": workers.workers,
    "fleet": fleet.fleet,
    "neighbours": neighbours.neighbours,
    "shards": shards.shards,
    "backup": backups.backup,
}
ROWS = (*_ON_SHARED_PODS, *_ON_THEIR_OWN)


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(ROWS))
@click.option("--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiplies every size.")
@click.option("--repeats", default=3, type=click.IntRange(1), help="How many runs a median is taken of.")
@click.option(
    "--results", type=click.Path(file_okay=False, path_type=Path), help="Default: in the sandbox's cache."
)
@click.option("--long", is_flag=True, help="Take the update and the fleet on to ten times their size.")
@click.option("--stored", is_flag=True, help="Run nothing, and use the figures that are stored.")
@click.option("--page", "rewrite", is_flag=True, help="Rewrite the docs' figures and chart.")
def main(rows, scale, repeats, results, long, stored, rewrite):
    """Measures ROWS, or all. Exits 1 if a program left its job unfinished; a missed target is only printed."""
    if rewrite and scale != 1:
        raise click.UsageError("The docs state the full sizes: leave out --scale.")
    directory = (results or servers.cache_directory() / "bench") / f"scale-{scale:g}"
    directory.mkdir(parents=True, exist_ok=True)
    chosen = rows or [row for row in ROWS if row != "backup" or backups.can_run()]
    failed = [] if stored else _run(chosen, Plan(scale, repeats, long), directory)
    found = {
        row: json.loads(path.read_text()) for row in ROWS if (path := directory / f"{row}.json").exists()
    }
    tables.show({row: found[row] for row in chosen if row in found and row not in failed})
    if failed:
        raise click.ClickException(f"Unfinished: {', '.join(failed)}")
    if rewrite:
        if missing := [row for row in ROWS if row not in (*found, "tenfold", "backup")]:
            raise click.ClickException(f"The docs need every row. Not measured yet: {', '.join(missing)}")
        page.rewrite(_latest_backup(directory.parent) | found)


def _latest_backup(results):
    """Its lines state their own sizes, so a run at any scale will do."""
    paths = sorted(results.glob("scale-*/backup.json"), key=lambda path: path.stat().st_mtime)
    return {"backup": json.loads(paths[-1].read_text())} if paths else {}


def _run(chosen, plan, directory):
    """Returns the rows that failed."""
    finished, load = {}, os.getloadavg()[0]  # before our own servers add to it
    with ExitStack() as stack:

        @cache
        def population():
            return Population(
                stack.enter_context(cluster(audit=True)), plan.size(10_000, multiple_of=SET_COUNT)
            )

        for row, measure in _ON_SHARED_PODS.items():
            if row in chosen:
                finished[row] = _store(
                    row, lambda measure=measure: measure(population(), plan), directory, load
                )
    for row, measure in _ON_THEIR_OWN.items():
        if row in chosen:
            finished[row] = _store(row, lambda measure=measure: measure(plan), directory, load)
    return [row for row, done in finished.items() if not done]


def _store(row, measure, directory, load):
    print(f"{row} ...", end=" ", file=sys.stderr, flush=True)
    stored = directory / f"{row}.json"
    stored.unlink(missing_ok=True)  # or an earlier run's figures would stand in for a failure
    began = time.monotonic()
    try:
        figures = measure()
    except (Unfinished, SandboxError, ApiError) as error:
        print(f"failed: {error}", file=sys.stderr)
        return False
    seconds = time.monotonic() - began
    record = {"figures": figures, "seconds": seconds, "machine": machine.describe(), "load": load}
    stored.write_text(json.dumps(record, indent=1))
    print(f"{seconds:.0f} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    main(prog_name="make bench ARGS=")
