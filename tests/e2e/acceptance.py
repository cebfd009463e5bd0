"""The NdbCluster cases against the cluster of the current kubeconfig, in a namespace of their own."""

import contextlib
import shutil

import pytest

from controller.sandbox.servers import kubernetes_prefix
from tests.e2e.cluster import ApiFailure, Cluster
from tests.e2e.ndb.cases import NdbCases
from tests.e2e.ndb.database import Settings
from tests.e2e.ndb.outside import operator_outside
from tests.e2e.shell import CommandFailed


@pytest.fixture(scope="module")
def settings(request):
    options = request.config.option
    return Settings(options.ndb_image, options.storage_class, patience=1800)


@pytest.fixture(scope="module")
def cluster():
    kubectl = shutil.which("kubectl") or kubernetes_prefix() / "bin" / "kubectl"
    with contextlib.ExitStack() as stack:
        try:
            Cluster([kubectl], None).kubectl("config", "current-context")
            cluster = stack.enter_context(Cluster.connect([kubectl]))
            served = cluster.kubectl("api-resources", "--api-group=mysql.oracle.com", "--output=name")
        except (ApiFailure, CommandFailed) as error:
            pytest.exit(
                f"cannot reach a cluster; KUBECONFIG names the kubeconfig to use.\n{error}", returncode=1
            )
        if "ndbclusters" not in served:
            pytest.exit(
                "the cluster has no NdbCluster CRD: install the chart, or run "
                "`kubestage crds | kubectl apply --server-side -f -`",
                returncode=1,
            )
        yield cluster


@pytest.fixture(scope="module")
def namespace(cluster):
    with cluster.own_namespace("kubestage-acceptance-") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def operator_log(request, namespace):
    if image := request.config.option.operator_image:
        with operator_outside(namespace.namespace, image) as log:
            yield log
    else:
        yield lambda: installed_operator_log(namespace)


def installed_operator_log(cluster):
    pods = cluster.within(None).list("pods", "app.kubernetes.io/name=kubestage")
    return "".join(cluster.within(pod["metadata"]["namespace"]).logs(pod) for pod in pods)


class TestAcceptance(NdbCases):
    """All the cases, and none of its own."""
