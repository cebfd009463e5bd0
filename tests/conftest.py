import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

# The same examples on every run, and no time limit: a loaded machine must not fail a property.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full-sweeps", action="store_true", help="run every case of the tests marked `sweep`")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "long: a case on the real NDB engine that only `make e2e-ndb-long` runs"
    )
    config.addinivalue_line(
        "markers",
        "sweep(names, cases, sample=..., every=...): like parametrize, but without --full-sweeps it runs only "
        "the cases in `sample`, or every so many of `cases`",
    )


def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("sweep"):
        _parametrize_sweep(metafunc, *mark.args, **mark.kwargs)


def _parametrize_sweep(metafunc, names, cases, *, sample=None, every=None):
    assert bool(sample) != bool(every), "a sweep takes either `sample` or `every`"
    if not metafunc.config.getoption("--full-sweeps"):
        cases = sample or list(cases)[::every]
    metafunc.parametrize(names, list(cases))
