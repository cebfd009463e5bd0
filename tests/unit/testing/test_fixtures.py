pytest_plugins = ["pytester"]

USER_TESTS = """
import itertools

from controller.runtime import Continue, Controller
from informers import Resource

pytest_plugins = ["controller.testing.fixtures"]
counter = itertools.count()


def run(fake_cluster, value):
    def stage(ctx):
        ctx.status["value"] = value(ctx)
        return Continue()

    controller = Controller(name="a", resource=Resource("example.com", "v1", "as", "A"), stages=[stage])
    fake_cluster(controller, [{"kind": "A", "metadata": {"name": "a"}}]).settle()


def test_from_the_context(fake_cluster):
    run(fake_cluster, lambda ctx: ctx.token())


def test_from_elsewhere(fake_cluster):
    run(fake_cluster, lambda ctx: next(counter))
"""


def test_the_cluster_fixture_catches_a_stage_that_cannot_be_replayed(pytester):
    pytester.makepyfile(USER_TESTS)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_from_elsewhere*", "*.status.value was 0, now 1*"])
