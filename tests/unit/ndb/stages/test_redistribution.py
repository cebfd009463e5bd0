"""Spreading the tables over new data nodes, and keeping clients from the server that does it."""

import pytest

from controller.kube.resources import PODS, SECRETS, SERVICES
from controller.ndb.clients.sql.port import SqlUnreachable
from tests.support.ndb.fake_cluster import secret
from tests.support.ndb.scenarios import VOLUMES, planned_steps, running

BOTH = ["db-mysqld-0", "db-mysqld-1"]


def selected(cluster):
    selector = cluster.manifest(SERVICES, "db-mysqld-ready")["spec"]["selector"]
    return [pod.name for pod in cluster.list(PODS) if selector.items() <= pod.labels.items()]


def warnings(cluster):
    return [
        event.message for event in cluster.events if event.reason == "TableNotRedistributed" and event.warning
    ]


def watch_statements(cluster, unreachable=""):
    """For each REORGANIZE: the server that got it, and the pods that the ready Service selected then."""
    seen = []

    def intercept(act):
        if getattr(act, "method", "") == "redistribute":
            seen.append((act.args[0].pod.name, selected(cluster)))
            if act.args[0].pod.name == unreachable:
                raise SqlUnreachable("no reply")

    cluster.injector.interceptors.append(intercept)
    return seen


def growing_until_withdrawn():
    cluster = running(**VOLUMES)
    cluster.edit(dataNode={"nodeCount": 4})
    cluster.settle(until=lambda: "leaves the ready Service" in cluster.condition().get("message", ""))
    assert selected(cluster) == ["db-mysqld-0"]
    return cluster


@pytest.mark.parametrize(
    ("definition", "advice"),
    [
        ("PARTITION BY KEY (id) PARTITIONS 2", "add partitions to it yourself"),
        ("MAX_ROWS=1000000", "ALTER TABLE `a`.`first` ALGORITHM=COPY, MAX_ROWS=0"),
        (None, "every try failed (error 1296"),
    ],
)
def test_a_table_that_cannot_be_spread_gets_fitting_advice_and_holds_nothing_up(definition, advice):
    cluster = running(**VOLUMES, mysqlNode={"rootPasswordSecretName": "root"})
    cluster.create_table("a", "first")
    if definition:
        cluster.backend.definitions["a", "first"] = definition
    else:
        cluster.backend.failing_tables.add(("a", "first"))
    cluster.edit(dataNode={"nodeCount": 4})
    cluster.settle(until=lambda: cluster.site.reorganized)
    assert bool(warnings(cluster)) == bool(definition)
    cluster.apply(secret("root", "another"))
    cluster.run_for(500)

    assert cluster.up_to_date
    assert cluster.site.reorganized == ["my-app.items"]
    assert cluster.accounts["root", "%"] == "another"
    (warning,) = warnings(cluster)
    assert warning.startswith("`a`.`first` stays on its old data nodes") and advice in warning
    assert selected(cluster) == BOTH


def test_a_failed_redistribution_is_reported_retried_and_holds_back_no_correction():
    cluster = running(**VOLUMES)
    cluster.site.redistribution = "fails"
    cluster.edit(dataNode={"nodeCount": 4})
    cluster.settle(until=lambda: cluster.condition().get("reason") == "SyncError")
    assert "`my-app`.`items`: error 1296" in cluster.condition()["message"]
    assert selected(cluster) == BOTH

    cluster.edit(dataNode={"nodeCount": 2})
    cluster.settle(until=lambda: "cannot fall below the 4 nodes" in cluster.condition()["message"])
    cluster.clear()
    cluster.edit(dataNode={"nodeCount": 4, "config": {"DataMemory": "200M"}})
    cluster.settle(until=lambda: "ndbmtd-3" in cluster.started)
    cluster.site.redistribution = "runs"
    cluster.settle()

    assert cluster.up_to_date
    assert cluster.site.reorganized == ["my-app.items"]


def test_the_server_that_locks_the_tables_is_out_of_the_ready_service_for_just_that_long():
    cluster = growing_until_withdrawn()
    seen = watch_statements(cluster)
    cluster.run_for(3)
    assert seen == []

    cluster.settle()

    assert seen == [("db-mysqld-1", ["db-mysqld-0"])]
    assert selected(cluster) == BOTH


def test_a_new_operator_goes_on_with_the_same_server_and_brings_it_back():
    cluster = growing_until_withdrawn()
    seen = watch_statements(cluster)
    cluster.operators.clear()
    cluster.evict("mysqld-0")
    cluster.settle()
    assert selected(cluster) == ["db-mysqld-0"]

    cluster.add_operator()
    cluster.settle()

    assert seen == [("db-mysqld-1", ["db-mysqld-0"])]
    assert selected(cluster) == BOTH


def test_a_pod_from_an_older_template_is_labelled_and_not_restarted():
    cluster = growing_until_withdrawn()
    cluster.clear()
    seen = watch_statements(cluster)
    cluster.patch(PODS, "db-mysqld-0", {"metadata": {"labels": {"kubestage.io/serving": None}}})
    cluster.settle()
    assert (seen, cluster.started) == ([("db-mysqld-1", ["db-mysqld-0"])], [])


def pause(cluster):
    cluster.edit({"kubestage.io/paused": "true"})


def lose_the_operators_password(cluster):
    for name in ("db-ndb-operator-password", "db-ndb-applied-passwords"):
        cluster.delete(SECRETS, name)


@pytest.mark.parametrize("stop_the_sync", [lambda cluster: None, pause, lose_the_operators_password])
def test_the_withdrawn_server_returns_when_no_other_is_ready(stop_the_sync):
    cluster = growing_until_withdrawn()
    stop_the_sync(cluster)
    cluster.run_for(1)
    assert selected(cluster) == ["db-mysqld-0"]

    cluster.keep_down("mysqld-0")
    cluster.crash("mysqld-0")
    cluster.run_for(3)
    assert selected(cluster) == BOTH


def test_another_server_takes_over_from_one_that_does_not_answer():
    cluster = growing_until_withdrawn()
    seen = watch_statements(cluster, unreachable="db-mysqld-1")
    cluster.run_for(60)

    assert cluster.up_to_date
    assert seen == [("db-mysqld-1", ["db-mysqld-0"]), ("db-mysqld-0", ["db-mysqld-1"])]


@pytest.mark.parametrize(("servers", "risk"), [(1, "availability"), (2, None)])
def test_an_only_server_stays_in_the_service_and_the_plan_warns_of_it(servers, risk):
    cluster = running(**VOLUMES, mysqlNode={"nodeCount": servers})
    (step,) = [
        step for step in planned_steps(cluster, dataNode={"nodeCount": 4}) if "redistribute" in step.reason
    ]
    seen = watch_statements(cluster)
    cluster.change(dataNode={"nodeCount": 4})

    assert step.risk == risk
    assert [pods for _, pods in seen] == [["db-mysqld-0"]]
