"""Measures a process's memory, threads and file descriptors, and detects leaks."""

import statistics
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    mib: float
    threads: float
    descriptors: float


# Idle connections and a job's thread come and go, and the allocator keeps some of what was freed.
ALLOWED_GROWTH = Usage(mib=5, threads=2, descriptors=6)
MIN_SAMPLES = 4


def usage_of(pid):
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    descriptors = len(list((process / "fd").iterdir()))
    return Usage(int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), descriptors)


def early_and_late(samples):
    """The medians of the second and last quarters. The first is skipped, since code is still loading."""
    quarter = len(samples) // 4
    return _medians(samples[quarter : 2 * quarter]), _medians(samples[-quarter:])


def leaks(samples):
    """The names of the figures that have grown."""
    columns = zip(Usage._fields, *early_and_late(samples), ALLOWED_GROWTH, strict=True)
    return [name for name, early, late, allowed in columns if late - early > allowed]


def _medians(samples):
    return Usage(*map(statistics.median, zip(*samples, strict=True)))
