import pytest

from controller.ndb.clients.mgm.port import (
    ClusterStatus,
    ManagementRefused,
    ManagementUnreachable,
    NodeStatus,
)
from controller.ndb.in_pod.initializer import FAILURE_HANDLED, CannotStart, Pod, initialize

IP = "10.0.0.7"


def pod(hostname, **more):
    return Pod.from_environment(
        {
            "HOSTNAME": hostname,
            "NDB_POD_IP": IP,
            "NDB_POD_NAMESPACE": "shop",
            "NDB_CONNECTSTRING": "nodeid=147,db-mgmd-0.db-mgmd.shop.svc:1186,db-mgmd-1.db-mgmd.shop.svc:1186",
        }
        | more
    )


class FakeDependencies:
    """The initializer's clock, DNS and servers. Each behaviour is a function of the simulated time."""

    def __init__(self, dns=lambda t: {IP}, partner="STARTED", restart=lambda t: None, free_at=0, mgmd_at=0):
        self.dns, self.partner, self.restart = dns, partner, restart
        self.free_at, self.mgmd_at = free_at, mgmd_at
        self.time = 0.0
        self.hosts, self.reserved = set(), []

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def addresses(self, host):
        self.hosts.add(host)
        return self.dns(self.time)

    def status(self):
        if self.time < self.mgmd_at:
            raise ManagementUnreachable("connection refused")
        return ClusterStatus((NodeStatus(4, "NDB", self.partner),))

    def reserve(self, id, type):
        if self.time < self.free_at:
            raise ManagementRefused(f"Id {id} already allocated by another node.")
        self.reserved.append((id, type))

    def restart_status(self, id):
        return self.restart(self.time)


@pytest.fixture
def ids(tmp_path):
    return tmp_path / "nodeId.val"


@pytest.mark.parametrize(
    ("hostname", "more", "written", "host"),
    [
        ("db-mgmd-1", {}, "2", "db-mgmd-1.db-mgmd.shop"),
        ("db-ndbmtd-0", {"NDB_CONNECTSTRING": "nodeid=147,only:1186"}, "2", "db-ndbmtd-0.db-ndbmtd.shop"),
        ("my-mgmd-1-ndbmtd-12", {}, "15", "my-mgmd-1-ndbmtd-12.my-mgmd-1-ndbmtd.shop"),
        ("db-mysqld-10", {"NDB_CONNECTION_POOL_SIZE": "2"}, "168,169", "db-mysqld-10.db-mysqld.shop"),
    ],
)
def test_ids_and_the_name_follow_from_the_ordinal_however_many_digits_it_has(
    ids, hostname, more, written, host
):
    deps = FakeDependencies()
    initialize(pod(hostname, **more), deps, ids)
    assert (ids.read_text(), deps.hosts) == (written, {host})


def test_one_stale_dns_answer_starts_the_wait_again(ids):
    deps = FakeDependencies(dns=lambda t: {IP, "10.0.0.6"} if 3.9 < t < 4.1 else {IP})
    initialize(pod("db-mgmd-0"), deps, ids)
    assert deps.time == pytest.approx(9, abs=0.3)


def test_a_server_waits_for_each_of_its_ids_and_says_so_once(ids, capsys):
    deps = FakeDependencies(free_at=30)
    initialize(pod("db-mysqld-0", NDB_CONNECTION_POOL_SIZE="2"), deps, ids)
    assert deps.reserved == [(148, "API"), (149, "API")]
    assert deps.time >= 31
    assert capsys.readouterr().out.count("Waiting for node id 148 to be free: Id 148 already") == 1


def test_a_data_node_waits_until_its_departure_was_dealt_with(ids):
    deps = FakeDependencies(
        restart=lambda t: FAILURE_HANDLED if t > 20 else "Node failed, fail handling ongoing"
    )
    initialize(pod("db-ndbmtd-0"), deps, ids)
    assert 20 < deps.time < 22 and deps.reserved == []


@pytest.mark.parametrize("answer", [None, "Restart completed"])
def test_a_data_node_waits_for_its_id_when_sql_is_no_help(ids, answer):
    deps = FakeDependencies(restart=lambda t: answer)
    initialize(pod("db-ndbmtd-0"), deps, ids)
    assert deps.reserved == [(3, "NDB")]


def test_at_a_cold_start_a_data_node_waits_only_for_a_management_server(ids):
    deps = FakeDependencies(partner="STARTING", mgmd_at=40, free_at=1e9)
    initialize(pod("db-ndbmtd-0"), deps, ids)
    assert 40 <= deps.time < 41


@pytest.mark.parametrize(
    ("hostname", "behaviour", "cause"),
    [
        ("db-mgmd-0", {"dns": lambda t: set()}, "db-mgmd-0.db-mgmd.shop resolves to nothing, not 10.0.0.7"),
        ("db-ndbmtd-0", {"mgmd_at": 1e9}, "for a management server: connection refused"),
        ("db-mysqld-0", {"free_at": 1e9}, "for node id 148 to be free"),
    ],
)
def test_a_wait_that_does_not_end_becomes_an_error_with_its_cause(ids, hostname, behaviour, cause):
    with pytest.raises(CannotStart, match=cause):
        initialize(pod(hostname), FakeDependencies(**behaviour), ids)


@pytest.mark.parametrize("name", ["HOSTNAME", "NDB_POD_IP", "NDB_CONNECTSTRING", "NDB_CONNECTION_POOL_SIZE"])
def test_a_wrong_variable_is_named(name):
    with pytest.raises(CannotStart, match=name):
        pod("db-mysqld-0", **{name: "nonsense"})
