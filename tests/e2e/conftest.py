"""One node for the whole run. The first process starts it; workers, which run a file each, only enter it."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from controller.sandbox.errors import SandboxError
from tests.e2e.node.machine import Node, NodeError
from tests.e2e.preparation import prepared_node
from tests.e2e.shell import CommandFailed

pytest.register_assert_rewrite("tests.e2e.ndb")

NODE_VARIABLE = "KUBESTAGE_E2E_NODE"


def pytest_addoption(parser):
    parser.addoption(
        "--ndb-archive", type=Path, help="a MySQL Cluster image from `docker save`, for the node"
    )
    group = parser.getgroup("acceptance")
    group.addoption("--ndb-image", help="the MySQL Cluster image (default: that of the CRD)")
    group.addoption("--storage-class", help="for the volumes (default: the cluster's)")
    group.addoption(
        "--operator-image",
        help="run the operator from this checkout, with this image for its initializer "
        "(default: rely on one in the cluster that watches all namespaces)",
    )


def pytest_sessionstart(session):
    config = session.config
    only_acceptance = all("acceptance.py" in argument for argument in config.args)
    if NODE_VARIABLE in os.environ or only_acceptance or config.option.collectonly:
        return
    print("Starting a contained node and building its images", file=sys.stderr)
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    try:
        os.environ[NODE_VARIABLE] = str(stack.enter_context(prepared_node()).state)
    except (NodeError, SandboxError, CommandFailed) as error:
        pytest.exit(str(error), returncode=1)


@pytest.fixture(scope="session")
def node():
    if NODE_VARIABLE not in os.environ:
        pytest.fail("these cases need their node, which starts when pytest is given tests/e2e: make e2e")
    return Node(Path(os.environ[NODE_VARIABLE]))


@pytest.fixture(scope="module")
def cluster(node):
    with node.connect() as cluster:
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """The pods are gone by the time anyone reads of a failure, so their state goes into the report."""
    report = yield
    if report.failed and call.when != "teardown":
        if namespace := item.funcargs.get("namespace"):
            report.sections.append((f"namespace {namespace.namespace}", namespace.describe()))
        if operator_log := item.funcargs.get("operator_log"):
            with contextlib.suppress(Exception):
                report.sections.append(("operator", "\n".join(operator_log().splitlines()[-80:])))
    return report
