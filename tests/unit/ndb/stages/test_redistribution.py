"""Spreading the tables over new data nodes, and keeping clients from the server that does it."""

import pytest

from controller.kube.resources import PODS, SECRETS, SERVICES
from controller.ndb.clients.sql.port import SqlUnreachable
from tests.support.ndb.fake_cluster import secret
from tests.support.ndb.scenarios import VOLUMES, planned_steps, running

BOTH = ["db-mysqld-0", "db-mysqld-1"]


def selected(world):
    selector = world.manifest(SERVICES, "db-mysqld-ready")["spec"]["selector"]
    return [pod.name for pod in world.list(PODS) if selector.items() <= pod.labels.items()]


def warnings(world):
    return [
        event.message for event in world.events if event.reason == "TableNotRedistributed" and event.warning
    ]


def watch_statements(world, unreachable=""):
    """For each REORGANIZE: the server that got it, and the pods that the ready Service selected then."""
    seen = []

    def intercept(act):
        if getattr(act, "method", "") == "redistribute":
            seen.append((act.args[0].pod.name, selected(world)))
            if act.args[0].pod.name == unreachable:
                raise SqlUnreachable("no reply")

    world.injector.interceptors.append(intercept)
    return seen


def growing_until_withdrawn():
    world = running(**VOLUMES)
    world.edit(dataNode={"nodeCount": 4})
    world.settle(until=lambda: "leaves the ready Service" in world.condition().get("message", ""))
    assert selected(world) == ["db-mysqld-0"]
    return world


@pytest.mark.parametrize(
    ("definition", "advice"),
    [
        ("PARTITION BY KEY (id) PARTITIONS 2", "add partitions to it yourself"),
        ("MAX_ROWS=1000000", "ALTER TABLE `a`.`first` ALGORITHM=COPY, MAX_ROWS=0"),
        (None, "every try failed (error 1296"),
    ],
)
def test_a_table_that_cannot_be_spread_gets_fitting_advice_and_holds_nothing_up(definition, advice):
    world = running(**VOLUMES, mysqlNode={"rootPasswordSecretName": "root"})
    world.create_table("a", "first")
    if definition:
        world.backend.definitions["a", "first"] = definition
    else:
        world.backend.failing_tables.add(("a", "first"))
    world.edit(dataNode={"nodeCount": 4})
    world.settle(until=lambda: world.site.reorganized)
    assert bool(warnings(world)) == bool(definition)
    world.apply(secret("root", "another"))
    world.run_for(500)

    assert world.up_to_date
    assert world.site.reorganized == ["my-app.items"]
    assert world.accounts["root", "%"] == "another"
    (warning,) = warnings(world)
    assert warning.startswith("`a`.`first` stays on its old data nodes") and advice in warning
    assert selected(world) == BOTH


def test_a_failed_redistribution_is_reported_retried_and_holds_back_no_correction():
    world = running(**VOLUMES)
    world.site.redistribution = "fails"
    world.edit(dataNode={"nodeCount": 4})
    world.settle(until=lambda: world.condition().get("reason") == "SyncError")
    assert "`my-app`.`items`: error 1296" in world.condition()["message"]
    assert selected(world) == BOTH

    world.edit(dataNode={"nodeCount": 2})
    world.settle(until=lambda: "cannot fall below the 4 nodes" in world.condition()["message"])
    world.clear()
    world.edit(dataNode={"nodeCount": 4, "config": {"DataMemory": "200M"}})
    world.settle(until=lambda: "ndbmtd-3" in world.started)
    world.site.redistribution = "runs"
    world.settle()

    assert world.up_to_date
    assert world.site.reorganized == ["my-app.items"]


def test_the_server_that_locks_the_tables_is_out_of_the_ready_service_for_just_that_long():
    world = growing_until_withdrawn()
    seen = watch_statements(world)
    world.run_for(3)
    assert seen == []

    world.settle()

    assert seen == [("db-mysqld-1", ["db-mysqld-0"])]
    assert selected(world) == BOTH


def test_a_new_operator_goes_on_with_the_same_server_and_brings_it_back():
    world = growing_until_withdrawn()
    seen = watch_statements(world)
    world.operators.clear()
    world.evict("mysqld-0")
    world.settle()
    assert selected(world) == ["db-mysqld-0"]

    world.add_operator()
    world.settle()

    assert seen == [("db-mysqld-1", ["db-mysqld-0"])]
    assert selected(world) == BOTH


def test_a_pod_from_an_older_template_is_labelled_and_not_restarted():
    world = growing_until_withdrawn()
    world.clear()
    seen = watch_statements(world)
    world.patch(PODS, "db-mysqld-0", {"metadata": {"labels": {"kubestage.io/serving": None}}})
    world.settle()
    assert (seen, world.started) == ([("db-mysqld-1", ["db-mysqld-0"])], [])


def pause(world):
    world.edit({"kubestage.io/paused": "true"})


def lose_the_operators_password(world):
    for name in ("db-ndb-operator-password", "db-ndb-applied-passwords"):
        world.delete(SECRETS, name)


@pytest.mark.parametrize("stop_the_sync", [lambda world: None, pause, lose_the_operators_password])
def test_the_withdrawn_server_returns_when_no_other_is_ready(stop_the_sync):
    world = growing_until_withdrawn()
    stop_the_sync(world)
    world.run_for(1)
    assert selected(world) == ["db-mysqld-0"]

    world.keep_down("mysqld-0")
    world.crash("mysqld-0")
    world.run_for(3)
    assert selected(world) == BOTH


def test_another_server_takes_over_from_one_that_does_not_answer():
    world = growing_until_withdrawn()
    seen = watch_statements(world, unreachable="db-mysqld-1")
    world.run_for(60)

    assert world.up_to_date
    assert seen == [("db-mysqld-1", ["db-mysqld-0"]), ("db-mysqld-0", ["db-mysqld-1"])]


@pytest.mark.parametrize(("servers", "risk"), [(1, "availability"), (2, None)])
def test_an_only_server_stays_in_the_service_and_the_plan_warns_of_it(servers, risk):
    world = running(**VOLUMES, mysqlNode={"nodeCount": servers})
    (step,) = [
        step for step in planned_steps(world, dataNode={"nodeCount": 4}) if "redistribute" in step.reason
    ]
    seen = watch_statements(world)
    world.change(dataNode={"nodeCount": 4})

    assert step.risk == risk
    assert [pods for _, pods in seen] == [["db-mysqld-0"]]
