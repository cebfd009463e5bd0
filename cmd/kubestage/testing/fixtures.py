"""Fixtures for pytest. Turn them on with `pytest_plugins = ["kubestage.testing.fixtures"]` in a conftest.py."""

from controller.testing.fixtures import fake_clock, fake_cluster

__all__ = ["fake_clock", "fake_cluster"]
