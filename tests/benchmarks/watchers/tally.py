"""How a watcher tells the benchmark what it has done. Every watcher pays the same for it."""

import itertools
import json
import os
import time

# The annotation that each of the benchmark's writes sets.
STAMP = "bench.kubestage.io/stamp"


def report(kind, value):
    # One write, so that the lines of two threads do not mix.
    os.write(1, json.dumps({kind: value}).encode() + b"\n")


def report_start():
    """With the CPU time of the imports, which varies by more than a small cache costs."""
    report("started", time.process_time())


class Tally:
    """Reports each time that another `step` pods have been handled."""

    def __init__(self, step):
        self._step = step
        self._count = itertools.count(1)

    def add(self):
        count = next(self._count)
        if count % self._step == 0:
            report("handled", count)
        return count
