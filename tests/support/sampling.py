"""The long sweeps run whole under `make sweep`, which sets KUBESTAGE_SWEEP=all. `make test` runs a sample of each."""

import os

SWEEP_ALL = os.environ.get("KUBESTAGE_SWEEP") == "all"


def chosen(table, *sample):
    return list(table if SWEEP_ALL else sample)
