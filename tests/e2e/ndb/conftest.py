"""By default a case's cluster runs under the chart's operator, in a `restricted` namespace of the node."""

import pytest

from tests.e2e.images.ndb import NDB_IMAGE, load_built_image, load_saved_image
from tests.e2e.ndb.database import Settings
from tests.e2e.releases import DATABASE_NAMESPACE, NDB_RELEASE


@pytest.fixture(scope="session")
def settings(request, node):
    if archive := request.config.option.ndb_archive:
        load_saved_image(node, archive)
    else:
        load_built_image(node)
    return Settings(NDB_IMAGE)


@pytest.fixture(scope="module")
def namespace(cluster):
    return cluster.within(DATABASE_NAMESPACE)


@pytest.fixture(scope="module")
def operator_log(cluster):
    NDB_RELEASE.ready_pods(cluster)
    return lambda: NDB_RELEASE.log(cluster)
