"""A change that could heal a sick cluster is not held back by the sickness, and the status tells what is wrong."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from controller.kube.resources import PODS
from controller.ndb.clients.sql.port import SqlFailed
from controller.ndb.state import exits
from controller.testing.actors import is_ready
from tests.support.ndb.fake_cluster import PVC_SPEC, secret
from tests.support.ndb.scenarios import (
    DATA,
    OTHER_IMAGE,
    SQL,
    VOLUMES,
    deleted,
    running,
    with_old_pods,
    without_claims,
)

NOWHERE = {"ndbPodSpec": {"nodeSelector": {"pool": "nowhere"}}}
ANYWHERE = {"ndbPodSpec": None}


def limited(memory, **fields):
    return {"dataNode": {"ndbPodSpec": {"resources": {"limits": {"memory": memory}}}, **fields}}


def data_memory(size):
    return {"dataNode": {"config": {"DataMemory": size}}}


def take_down(cluster, *pods):
    """Takes these pods down and keeps them down, whatever the spec says."""
    for pod in pods:
        cluster.keep_down(pod)
        cluster.crash(pod)
    cluster.run_for(10)


def fill(cluster, megabytes=90):
    cluster.site.cluster.database.used_memory = megabytes << 20


def outgrow_the_limit(cluster):
    cluster.site.cluster.extra_memory = 2 << 30
    cluster.crash("ndbmtd-0")


def crash_all_for_lack_of_data_memory(cluster):
    fill(cluster, 150)
    for pod in DATA:
        cluster.crash(pod)


def break_root_account(cluster):
    def refuse(act):
        if repr(act) == "Sql.ensure_root" and "10.%" in act.args:
            raise SqlFailed("error 1396")

    cluster.injector.interceptors.append(refuse)
    cluster.edit(mysqlNode={"rootHost": "10.%"})


def break_growth(cluster):
    cluster.site.redistribution = "fails"
    cluster.edit(dataNode={"nodeCount": 4})


def edit(**spec):
    return lambda cluster: cluster.edit(**spec)


def ready(pod):
    return lambda cluster: is_ready(cluster.get(PODS, f"db-{pod}"))


def has_data_memory(megabytes):
    def check(cluster):
        nodes = cluster.servers()["data nodes"].values()
        return {values["DataMemory"] for values, _, _ in nodes} == {megabytes << 20}

    return check


def replaced(pod):
    return lambda cluster: pod in deleted(cluster)


@dataclass(frozen=True)
class Case:
    sicken: Callable
    cure: dict
    healed: Callable = lambda cluster: cluster.up_to_date
    before: dict = field(default_factory=dict)
    # Pods that go down for good in between, for a cause of their own.
    down: tuple = ()


BAD_CNF, GOOD_CNF = edit(mysqlNode={"myCnf": "bogus=1"}), {"mysqlNode": {"myCnf": None}}
CASES = {
    "myCnf, a data node down": Case(BAD_CNF, GOOD_CNF, ready("mysqld-1"), down=("ndbmtd-0",)),
    "myCnf, all data nodes down": Case(BAD_CNF, GOOD_CNF, replaced("mysqld-1"), down=tuple(DATA)),
    "myCnf, a management node down": Case(BAD_CNF, GOOD_CNF, ready("mysqld-1"), down=("mgmd-0",)),
    "myCnf, a data node rollout that cannot go on": Case(
        BAD_CNF, GOOD_CNF | data_memory("200M"), ready("mysqld-1"), down=("ndbmtd-0",)
    ),
    "a crashing SQL server scaled away, a data node down": Case(
        BAD_CNF,
        {"mysqlNode": {"nodeCount": 1}},
        lambda cluster: cluster.get(PODS, "db-mysqld-1") is None,
        down=("ndbmtd-0",),
    ),
    "SQL placement, a data node down": Case(
        edit(mysqlNode=NOWHERE), {"mysqlNode": ANYWHERE}, ready("mysqld-1"), down=("ndbmtd-1",)
    ),
    "image, all data nodes down": Case(
        edit(image="unpullable:1"), {"image": OTHER_IMAGE}, ready("mgmd-1"), down=tuple(DATA)
    ),
    "data node placement, a management node down": Case(
        edit(dataNode=NOWHERE), {"dataNode": ANYWHERE}, ready("ndbmtd-0"), down=("mgmd-1",)
    ),
    "memory limit": Case(outgrow_the_limit, limited("4Gi"), before=limited("2Gi", pvcSpec=PVC_SPEC)),
    "memory limit, a management node down": Case(
        outgrow_the_limit, limited("4Gi"), ready("ndbmtd-0"), limited("2Gi", pvcSpec=PVC_SPEC), ("mgmd-0",)
    ),
    "memory limit, a SQL server down": Case(
        outgrow_the_limit,
        limited("4Gi"),
        replaced("ndbmtd-1"),
        limited("2Gi", pvcSpec=PVC_SPEC),
        ("mysqld-0",),
    ),
    "DataMemory, all data nodes crashing": Case(crash_all_for_lack_of_data_memory, data_memory("200M")),
    "DataMemory, all data nodes crashing, a management node down": Case(
        crash_all_for_lack_of_data_memory, data_memory("200M"), has_data_memory(200), down=("mgmd-1",)
    ),
    "DataMemory, one data node crashing, a management node down": Case(
        lambda cluster: [fill(cluster, 150), cluster.crash("ndbmtd-0")],
        data_memory("200M"),
        ready("ndbmtd-0"),
        down=("mgmd-1",),
    ),
    "management parameter, all data nodes crashing": Case(
        crash_all_for_lack_of_data_memory,
        {"managementNode": {"config": {"ArbitrationDelay": 5}}},
        replaced("mgmd-0"),
    ),
    "management restart, no server has contact": Case(
        lambda cluster: [cluster.freeze(pod) for pod in DATA],
        {"annotations": {"kubestage.io/restart-mgmd": "now"}},
        replaced("mgmd-0"),
    ),
    "DataMemory, redistribution failing": Case(break_growth, data_memory("200M"), has_data_memory(200)),
    "DataMemory, a new data node that does not start": Case(
        lambda cluster: [cluster.keep_down("ndbmtd-3"), cluster.edit(dataNode={"nodeCount": 4})],
        data_memory("200M"),
        replaced("ndbmtd-1"),
    ),
    "rootHost, root account failing": Case(break_root_account, {"mysqlNode": {"rootHost": "192.%"}}),
    "DataMemory, root account failing": Case(break_root_account, data_memory("200M"), has_data_memory(200)),
}


@pytest.mark.sweep("name", CASES, every=4)
def test_the_cure_is_applied(name):
    case = CASES[name]
    cluster = running(**VOLUMES | case.before)
    cluster.tolerates_outage = True
    case.sicken(cluster)
    cluster.run_for(120)
    take_down(cluster, *case.down)
    cluster.clear()
    outages = list(cluster.site.cluster.outages)

    cluster.edit(**case.cure)
    for _ in range(20):
        cluster.run_for(20)
        if case.healed(cluster):
            break

    assert case.healed(cluster), cluster.status["conditions"]
    assert cluster.site.cluster.outages == outages


def test_a_failing_data_pod_is_not_replaced_before_the_management_servers_have_its_configuration():
    cluster = running(**VOLUMES)
    fill(cluster)
    cluster.change(**data_memory("50M"))
    # The second server cannot be replaced while the first is down, so it keeps the old configuration.
    take_down(cluster, "mgmd-0")
    cluster.clear()

    cluster.edit(**data_memory("200M"))
    cluster.run_for(200)

    assert "ndbmtd-0" not in deleted(cluster)


def test_the_last_management_server_of_a_cluster_that_is_down_is_spared_a_change_that_broke_the_other():
    cluster = running(**VOLUMES)
    cluster.tolerates_outage = True
    crash_all_for_lack_of_data_memory(cluster)

    cluster.edit(image="unpullable:1", **data_memory("200M"))
    cluster.run_for(600)

    assert deleted(cluster) == ["mgmd-1"]


def test_the_last_management_server_stays_while_two_data_nodes_need_an_arbitrator():
    cluster = running(**VOLUMES)
    take_down(cluster, "mgmd-1")

    cluster.edit(**data_memory("200M"))
    cluster.run_for(400)

    assert deleted(cluster) == ["mgmd-1"]


MORE_CONNECTIONS = {"mysqlNode": {"myCnf": "max-connections=999"}}


@pytest.mark.parametrize("pod", ["ndbmtd-0", "mgmd-1"])
def test_the_sql_servers_are_changed_while_another_pod_stays_down(pod):
    cluster = running()
    take_down(cluster, pod)

    cluster.apply(secret("root", "new"))
    cluster.edit(mysqlNode={"myCnf": "max-connections=999", "nodeCount": 3, "rootPasswordSecretName": "root"})
    cluster.run_for(60)
    assert cluster.started == []
    cluster.run_for(150)

    assert cluster.started == ["mysqld-2", *SQL]
    assert cluster.accounts["root", "%"] == "new"
    assert cluster.condition()["status"] == "False"
    assert f"db-{pod}" in cluster.condition()["message"]

    cluster.let_start(pod)
    cluster.settle()
    assert cluster.up_to_date, cluster.status
    assert deleted(cluster) == SQL


def test_the_status_names_the_data_pod_too_while_the_sql_servers_are_waited_for():
    cluster = running()
    cluster.keep_down("ndbmtd-0")
    cluster.evict("ndbmtd-0")
    cluster.keep_down("mysqld-1")

    cluster.edit(**MORE_CONNECTIONS)
    cluster.run_for(200)

    assert cluster.condition()["message"] == "not ready: db-mysqld-1; also waiting for db-ndbmtd-0"


@pytest.mark.parametrize(
    ("down", "change"),
    [
        (DATA, MORE_CONNECTIONS),
        (["mgmd-0", "mgmd-1"], MORE_CONNECTIONS),
        (["ndbmtd-0"], MORE_CONNECTIONS | data_memory("200M")),
    ],
    ids=["a whole node group", "all management servers", "the data nodes go first"],
)
def test_running_sql_servers_are_left_alone_if_they_could_not_start_or_are_not_next(down, change):
    cluster = running(**VOLUMES)
    cluster.tolerates_outage = True
    take_down(cluster, *down)

    cluster.edit(**change)
    cluster.run_for(200)

    assert not set(SQL) & set(deleted(cluster))


def test_sql_servers_get_no_image_that_the_last_data_node_has_yet_to_start_on():
    cluster = running(**VOLUMES)
    cluster.keep_down("ndbmtd-1")

    cluster.edit(image=OTHER_IMAGE)
    cluster.run_for(400)

    assert deleted(cluster) == ["mgmd-1", "mgmd-0", *DATA]


def test_too_little_data_memory_then_too_low_a_limit_then_both_corrected():
    cluster = running(**VOLUMES)
    fill(cluster)

    cluster.change(**data_memory("50M"))
    assert "does not fit in DataMemory" in cluster.condition()["message"]

    cluster.site.cluster.extra_memory = 2 << 30
    cluster.change(**limited("2Gi", config=None))
    message = cluster.condition()["message"]
    assert (
        "out of memory at its limit of 2Gi; raise spec.dataNode.ndbPodSpec.resources.limits.memory" in message
    )

    cluster.lose_contact("mgmd-1", 3)
    cluster.change(**limited("4Gi"))
    assert cluster.up_to_date, cluster.status
    assert cluster.site.cluster.aborts == []


@pytest.mark.parametrize(("start", "error"), [(running, 2341), (with_old_pods, 827)])
def test_the_status_says_why_a_data_node_died(start, error):
    cluster = start(**VOLUMES)
    fill(cluster, 150)

    cluster.crash("ndbmtd-0")
    cluster.run_for(60)

    assert f"exited with code 255: NDB error {error}, " in cluster.condition()["message"]
    assert "since the change" not in cluster.condition()["message"]
    assert "does not fit in DataMemory" in cluster.condition()["message"]


@pytest.mark.parametrize(
    ("change", "field", "failing", "well"),
    [
        (data_memory("50M"), "dataNode.config", "ndbmtd-0", "ndbmtd-1"),
        ({"mysqlNode": {"myCnf": "bogus=1"}}, "mysqlNode.myCnf", "mysqld-1", "mysqld-0"),
    ],
)
def test_the_status_names_the_change_that_only_the_failing_pod_has(change, field, failing, well):
    cluster = running(**VOLUMES)
    fill(cluster)

    cluster.change(**change)

    assert cluster.condition()["message"].splitlines()[-1] == (
        f"Failing since the change of {field}: db-{failing}. "
        f"Running well, and without that change so far: db-{well}"
    )


def test_pods_with_the_last_copies_say_what_a_change_would_cost():
    cluster = without_claims(**limited("2Gi"))
    cluster.tolerates_outage = True
    outgrow_the_limit(cluster)
    cluster.crash("ndbmtd-1")
    cluster.run_for(30)

    cluster.edit(**limited("4Gi"))
    cluster.run_for(300)

    assert deleted(cluster) == []
    assert "their files may be the last copy of the data" in cluster.condition()["message"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            "Message: Invalid configuration received from Management Server (Configuration error)\n"
            "Error: 2350\nError data: Illegal configuration change\n",
            "NDB error 2350, Invalid configuration received from Management Server: Illegal configuration change",
        ),
        (
            " #15 0xffffffffffffffff <unknown>\n"
            "2026-12-29T16:19:18.191031Z [ndbd] INFO     -- Signal 11 received; Segmentation fault\n"
            "2026-12-29T16:19:18.191065Z [ndbd] INFO     -- storage/ndb/src/kernel/ndbd.cpp\n"
            "2026-12-29T16:19:18.191068Z [ndbd] INFO     -- Error handler signal shutting down system\n",
            "Signal 11 received; Segmentation fault",
        ),
        ("starting\n[ERROR] unknown variable\n[ERROR] Aborting\n", "[ERROR] unknown variable"),
        ("one\ntwo\n", "two"),
        ("", ""),
    ],
)
def test_the_cause_of_an_exit_is_the_line_that_says_most(message, cause):
    assert exits.cause(message) == cause


def statuses_until_up_to_date(cluster, type):
    seen = set()

    def note():
        seen.add(cluster.condition(type)["reason"])

    cluster.run_for(1)
    cluster.settle(until=lambda: note() or cluster.up_to_date)
    return seen


@pytest.mark.parametrize(("section", "pod"), [("dataNode", "ndbmtd-3"), ("mysqlNode", "mysqld-3")])
def test_nodes_that_are_being_added_are_not_down(section, pod):
    cluster = running(**VOLUMES)
    cluster.keep_down(pod)

    cluster.change(**{section: {"nodeCount": 4}})
    assert cluster.condition("Healthy")["status"] == "True"
    assert f"being added: db-{pod}" in cluster.condition("Healthy")["message"]

    cluster.let_start(pod)
    cluster.settle()
    take_down(cluster, pod)
    cluster.run_for(30)
    assert cluster.condition("Healthy")["reason"] == "NodesDown"


@pytest.mark.parametrize("pod", ["mgmd-0", "ndbmtd-0", "mysqld-0"])
def test_a_crash_is_no_spec_update(pod):
    cluster = running()

    cluster.crash(pod)

    assert statuses_until_up_to_date(cluster, "UpToDate") == {"Recovering", "SyncSuccess"}


def test_a_cluster_that_is_down_says_which_node_the_others_wait_for():
    cluster = running(**VOLUMES)
    cluster.tolerates_outage = True
    cluster.crash("ndbmtd-0")
    take_down(cluster, "ndbmtd-1")

    cluster.run_for(600)

    assert cluster.condition("Healthy")["reason"] == "ClusterDown"
    assert "The others wait for db-ndbmtd-1 (node 4)" in cluster.condition("Healthy")["message"]
