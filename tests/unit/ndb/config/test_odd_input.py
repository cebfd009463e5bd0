"""Root passwords that nobody could use, specs too large to store, and checks that were switched off."""

import base64

import pytest

from controller.kube.resources import PODS, SECRETS, SERVICES, STATEFUL_SETS
from controller.ndb.checks import validation
from controller.ndb.config import parameters
from controller.ndb.explain.preview import preview
from informers import Invalid, NotFound
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster, secret
from tests.support.ndb.scenarios import MANAGEMENT, WIPED, config_map, planned_steps, running

GENERATED = "db-mysqld-root-password"
OWN_SECRET = {"rootPasswordSecretName": "root"}
UNCHECKED = "kubestage.io/unchecked-parameters"


def test_a_generated_root_password_that_was_replaced_does_not_come_back():
    cluster = running()
    first = cluster.password(GENERATED)

    cluster.change(mysqlNode=OWN_SECRET)
    cluster.change(mysqlNode={"rootPasswordSecretName": None})

    assert cluster.up_to_date, cluster.status
    assert cluster.accounts["root", "%"] == cluster.password(GENERATED) != first


def test_the_generated_secret_stays_true_while_root_has_its_password():
    cluster = running()
    first = cluster.password(GENERATED)
    cluster.apply(secret("root", first))

    cluster.change(mysqlNode=OWN_SECRET)

    assert cluster.password(GENERATED) == first


@pytest.mark.parametrize("name", ["root", GENERATED])
@pytest.mark.parametrize(
    ("password", "cause"),
    [(b"pw\n", "line break"), (b"p\0w", "NUL"), (b"p\xffw", "not UTF-8"), (b"p" * 300, "longer than 256")],
    ids=["newline", "NUL", "bytes", "long"],
)
def test_a_root_password_that_nobody_could_use_is_refused(name, password, cause):
    cluster = running(mysqlNode=OWN_SECRET if name == "root" else {})
    before = cluster.accounts["root", "%"]

    cluster.patch(SECRETS, name, {"data": {"password": base64.b64encode(password).decode()}})
    cluster.settle()

    assert f"the password in Secret {name}" in cluster.condition()["message"]
    assert cause in cluster.condition()["message"]
    assert cluster.accounts["root", "%"] == before


def test_such_a_password_is_not_refused_once_root_has_it(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(validation, "root_password_problem", lambda password: "")
        cluster = FakeNdbCluster.running(secret("root", "pw\n"), mysqlNode=OWN_SECRET)

    cluster.change(mysqlNode={"nodeCount": 2})

    assert cluster.up_to_date, cluster.status


def test_a_plan_too_large_to_store_is_refused_and_the_cluster_is_still_repaired():
    cluster = running()
    cluster.apply(config_map("many", **{f"{number:030}": "" for number in range(10_000)}))

    cluster.edit(mysqlNode={"initScripts": {"many": []}})
    cluster.delete(SERVICES, "db-mysqld")
    cluster.run_for(5)

    assert "spec.mysqlNode.initScripts: with the names of its 10000 scripts" in cluster.condition()["message"]
    assert cluster.get(SERVICES, "db-mysqld")


def test_an_unchecked_parameter_that_shapes_the_files_still_gets_its_initial_restart():
    cluster = running(annotations={UNCHECKED: "FragmentLogFileSize"})

    cluster.change(dataNode={"config": {"FragmentLogFileSize": "32M"}})

    assert cluster.up_to_date, cluster.status
    assert cluster.started == MANAGEMENT + WIPED


def test_unchecked_parameters_show_in_the_status_and_the_plan():
    cluster = running(annotations={UNCHECKED: "MaxNoOfExecutionThreads"})

    step = planned_steps(cluster, dataNode={"config": {"MaxNoOfExecutionThreads": 4}})[0]
    assert (UNCHECKED in step.reason, step.risk) == (True, "availability")
    assert "MaxNoOfExecutionThreads" in cluster.condition("ChecksSkipped")["message"]

    cluster.change({UNCHECKED: None})
    assert cluster.condition("ChecksSkipped") == {}


def test_the_plan_for_a_new_cluster_shows_what_the_api_server_would_reject():
    def reject(request, new):
        if "not a label" in str(new.get("spec", {}).get("nodeSelector")):
            raise Invalid("spec.nodeSelector: Invalid value", code=422)

    cluster = FakeNdbCluster()
    cluster.api.admission.append(reject)
    proposed = ndb_cluster(dataNode={"ndbPodSpec": {"nodeSelector": {"pool": "not a label"}}})

    (step,) = preview(cluster.context("db", proposed=proposed))

    assert (step.action, "spec.nodeSelector" in step.reason) == ("refuse", True)


def test_a_new_cluster_can_be_planned_before_its_namespace_is_made():
    cluster = FakeNdbCluster()
    cluster.fail("create", STATEFUL_SETS, NotFound('namespaces "default" not found', code=404), times=3)
    cluster.fail("create", PODS, NotFound('namespaces "default" not found', code=404), times=3)

    steps = preview(cluster.context("db", proposed=ndb_cluster()))

    assert {step.action for step in steps} == {"create"}


def test_only_the_first_of_many_misspelt_parameters_are_searched_for():
    problems = parameters.check("ndbd", {f"DataMemory{number}": 1 for number in range(500)})

    assert len(problems) == 500
    assert sum("did you mean" in problem.message for problem in problems) == 20
