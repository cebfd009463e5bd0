"""Recordings of real systems, kept beside the checkout because they are not ours to publish."""

import pytest

from tests.support.paths import REPOSITORY

ROOT = REPOSITORY.parent / "shared" / "reference"


def reference(relative):
    """The path of a recording; skips the test where it is absent."""
    path = ROOT / relative
    if not path.exists():
        pytest.skip(f"the recording {relative} is not distributed with the source")
    return path
