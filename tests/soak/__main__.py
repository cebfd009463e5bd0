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
from tests.soak.usage import MIN_SAMPLES, early_and_late, leaks, usage_of
from tests.support.sandbox.operator_under_faults import fault_harness

FAULT_SECONDS = 4
# Renewed as often as the default one, but long enough to outlast every fault.
LEASE = ("--leader-elect", "--leader-election-lease-duration=600s")


def churn(resources, number, rng):
    """Edit the resources, and create and delete others under new names, to expose leaks for each key."""
    for name in sorted(set(resources.targets) - {"checkout"}):
        resources.remove_slo(name)
    for name in sorted(set(resources.sets) - {"web"}):
        resources.remove_set(name)
    for name in sorted(set(resources.memory) - {"db"}):
        resources.remove_cluster(name)
    resources.roll_cluster()
    resources.update_set(rng.randint(2, 5), rng.choice(["InPlaceIfPossible", "Recreate", "Replace"]))
    resources.edit_slo()
    resources.add_set(f"batch-{number}", 2)
    for _ in range(3):
        resources.add_slo()
    if number % 4 == 0:
        resources.add_cluster(f"db{number}")


def shuffled_for_ever(items, rng):
    while True:
        yield from rng.sample(items, len(items))


def soak(harness, minutes, rng):
    """Run rounds of churn, each under one fault, and return the process's usage after each."""
    harness.start(*LEASE)
    harness.resources.populate()
    harness.resources.settle()
    samples, began = [], time.monotonic()
    print(f"{'round':>5} {'minute':>6} {'MiB':>6} {'threads':>7} {'files':>5}  fault")
    for number, fault in enumerate(shuffled_for_ever(FAULTS, rng), start=1):
        with fault(harness):
            churn(harness.resources, number, rng)
            time.sleep(FAULT_SECONDS)
        harness.resources.settle()
        harness.assert_healthy()
        samples.append(now := usage_of(harness.operator.pid))
        minute = (time.monotonic() - began) / 60
        figures = f"{now.mib:6.1f} {now.threads:7} {now.descriptors:5}"
        print(f"{number:5} {minute:6.1f} {figures}  {fault.__name__}")
        if minute >= minutes and number >= MIN_SAMPLES:
            break
    return samples


def report(harness, samples):
    early, late = early_and_late(samples)
    syncs, requests = map(
        harness.metric, ("controller_runtime_reconcile_total", "rest_client_requests_total")
    )
    print(
        f"{len(samples)} rounds, {syncs:.0f} syncs, {requests:.0f} requests, {len(harness.log())} log lines"
    )
    print(f"{len(harness.resources.database.site.cluster.history)} starts of NDB daemons, and no outage")
    print(f"{harness.resources.slos_created} DatadogSLOs, each with one SLO; no CollaSet ID stayed doubled")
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
        fault_harness(sandbox, "soak", directory) as harness,
    ):
        samples = soak(harness, options.minutes, random.Random(options.seed))
        report(harness, samples)
        if problems := [*sandbox.faults(), *(f"{name} grew" for name in leaks(samples))]:
            sys.exit("\n".join(problems))
    shutil.rmtree(directory)


main()
