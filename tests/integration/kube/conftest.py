from functools import partial

import pytest

from tests.support.chart import run_helm


@pytest.fixture
def helm_run(sandbox, namespace):
    return partial(run_helm, sandbox, namespace)
