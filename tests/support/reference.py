"""Recordings of real systems, kept beside the checkout because they are not ours to publish."""

import os

import pytest

from tests.support.paths import REPOSITORY

ROOT = REPOSITORY.parent / "shared" / "reference"


def reference(relative):
    """The path of a recording. Where it is absent, the test fails if the variable CI is set, and skips if not."""
    path = ROOT / relative
    if not path.exists():
        if os.environ.get("CI"):
            pytest.fail(f"the recording {path} is missing, and CI must not skip its tests", pytrace=False)
        pytest.skip(f"the recording {relative} is not distributed with the source")
    return path
