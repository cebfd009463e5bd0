"""Where init scripts come from, and that later pods do not get to run them."""

import base64

from controller.kube.resources import STATEFUL_SETS
from controller.ndb.api import init_scripts
from controller.ndb.manifests.pod_template import INIT_SCRIPTS_VOLUME
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster
from tests.support.ndb.scenarios import config_map

ACCOUNTS = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"namespace": "default", "name": "users"},
    "data": {"clerk": base64.b64encode(b"CREATE USER clerk IDENTIFIED BY 'hunter2';").decode()},
}
SCRIPTS = {"schema": [], "secret/users": []}


def test_scripts_from_a_secret_run_in_their_turn_and_once():
    cluster = FakeNdbCluster.running(
        config_map("schema", a="SELECT 1;"), ACCOUNTS, mysqlNode={"nodeCount": 2, "initScripts": SCRIPTS}
    )
    cluster.change(mysqlNode={"nodeCount": 3})

    assert cluster.site.scripts_run == [
        ("db-mysqld-0", "schema_a.sql"),
        ("db-mysqld-0", "users_clerk.secret.sql"),
    ]
    volumes = cluster.manifest(STATEFUL_SETS, "db-mysqld")["spec"]["template"]["spec"]["volumes"]
    (sources,) = (
        volume["projected"]["sources"] for volume in volumes if volume["name"] == INIT_SCRIPTS_VOLUME
    )
    assert init_scripts.from_projections(sources) == {"schema": ("a",), "secret/users": ("clerk",)}


def test_a_missing_secret_is_named_and_the_cluster_starts_when_it_appears():
    cluster = FakeNdbCluster([config_map("schema", a="SELECT 1;")])
    cluster.apply(ndb_cluster(mysqlNode={"initScripts": SCRIPTS}))
    cluster.settle()
    assert "spec.mysqlNode.initScripts: there is no Secret 'users'" in cluster.condition()["message"]

    cluster.apply(ACCOUNTS)
    cluster.settle()

    assert cluster.up_to_date
