"""NdbCluster under `kubestage run` on a machine that reaches only the API server. Its pods start as root."""

import pytest

from tests.e2e.images.build import OPERATOR
from tests.e2e.images.ndb import NDB_IMAGE
from tests.e2e.ndb.cases import NdbCases, Settings
from tests.e2e.ndb.database import MANAGEMENT_PODS
from tests.e2e.ndb.outside import operator_outside
from tests.e2e.shell import CommandFailed, run


@pytest.fixture(scope="module")
def settings():
    return Settings(NDB_IMAGE, encrypted_at_first=True)


@pytest.fixture(scope="module")
def namespace(cluster):
    with cluster.own_namespace("outside-") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def operator_log(node, namespace):
    with operator_outside(namespace.namespace, OPERATOR, node.on_laptop, node.state) as log:
        yield log


class TestFromOutside(NdbCases):
    def test_the_operator_had_no_route_to_the_pods(self, node, database):
        address = database.cluster.get("pods", MANAGEMENT_PODS[0])["status"]["podIP"]
        connect = ("bash", "-c", f": </dev/tcp/{address}/1186")
        node.run(*connect)
        with pytest.raises(CommandFailed, match="Network is unreachable"):
            run(*connect, through=node.on_laptop)
