"""Marks the tests that need more than the oldest Kubernetes."""

import pytest

from controller.sandbox.servers import is_older, kubernetes_version


def needs_kubernetes(version, feature):
    too_old = is_older(kubernetes_version(), version)
    return pytest.mark.skipif(too_old, reason=f"{feature} needs Kubernetes {version}")
