"""Churn and faults against one long-lived `kubestage run`. Fails on a leak or a broken invariant."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from loguru import logger

from controller.sandbox.cluster import Sandbox
from kubestage.cli.registry import all_crds
from tests.soak.faults import FAULTS
from tests.soak.usage import FEWEST_SAMPLES, early_and_late, leaks, usage_of
from tests.support.sandbox.operator_under_faults import rigged

FAULT_SECONDS = 4
# Renewed as often as the default one, but long enough to outlast every fault.
LEASE = ("--leader-elect", "--leader-election-lease-duration=600s")


def churn(estate, number, chance):
    """Besides the edits, resources come and go under ever new names, to show whatever is kept for each key."""
    for name in sorted(set(estate.targets) - {"checkout"}):
        estate.remove_slo(name)
    for name in sorted(set(estate.sets) - {"web"}):
        estate.remove_set(name)
    for name in sorted(set(estate.memory) - {"db"}):
        estate.remove_cluster(name)
    estate.roll_cluster()
    estate.update_set(chance.randint(2, 5), chance.choice(["InPlaceIfPossible", "Recreate", "Replace"]))
    estate.edit_slo()
    estate.add_set(f"batch-{number}", 2)
    for _ in range(3):
        estate.add_slo()
    if number % 4 == 0:
        estate.add_cluster(f"db{number}")


def shuffled_for_ever(items, chance):
    while True:
        yield from chance.sample(items, len(items))


def soak(rig, minutes, chance):
    """Gives the process's usage after each round."""
    rig.start(*LEASE)
    rig.estate.populate()
    rig.estate.settle()
    samples, began = [], time.monotonic()
    print(f"{'round':>5} {'minute':>6} {'MiB':>6} {'threads':>7} {'files':>5}  fault")
    for number, fault in enumerate(shuffled_for_ever(FAULTS, chance), start=1):
        with fault(rig):
            churn(rig.estate, number, chance)
            time.sleep(FAULT_SECONDS)
        rig.estate.settle()
        rig.assert_well()
        samples.append(now := usage_of(rig.operator.pid))
        minute = (time.monotonic() - began) / 60
        figures = f"{now.mib:6.1f} {now.threads:7} {now.descriptors:5}"
        print(f"{number:5} {minute:6.1f} {figures}  {fault.__name__}")
        if minute >= minutes and number >= FEWEST_SAMPLES:
            break
    return samples


def report(rig, samples):
    early, late = early_and_late(samples)
    syncs, requests = map(rig.metric, ("controller_runtime_reconcile_total", "rest_client_requests_total"))
    print(f"{len(samples)} rounds, {syncs:.0f} syncs, {requests:.0f} requests, {len(rig.log())} log lines")
    print(f"{len(rig.estate.database.site.cluster.history)} starts of NDB daemons, and no outage")
    print(f"{rig.estate.slos_asked_for} DatadogSLOs, each with one SLO; no CollaSet ID was doubled")
    for name, before, after in zip(early._fields, early, late, strict=True):
        print(f"{name}: {before:.1f} in the second quarter, {after:.1f} in the last")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    directory = Path(tempfile.mkdtemp(prefix="kubestage-soak-"))
    print(f"The logs are in {directory}, and stay there if the soak fails.")
    logger.remove()
    logger.add(directory / "sandbox.log", level="INFO", diagnose=False)
    with (
        Sandbox(directory / "sandbox", crds=all_crds()) as sandbox,
        sandbox.ndb.sharing_mysql(),
        rigged(sandbox, "soak", directory) as rig,
    ):
        samples = soak(rig, options.minutes, random.Random(options.seed))
        report(rig, samples)
        if problems := [*sandbox.faults(), *(f"{name} grew" for name in leaks(samples))]:
            sys.exit("\n".join(problems))
    shutil.rmtree(directory)


main()
