"""Values that are well-formed, but that would ruin a node or undo what the operator relies on."""

from collections import Counter

import pytest

from controller.ndb.api.spec import DataNode, MysqlNode, PodSpec, Resources, Spec
from controller.ndb.checks import validation
from tests.support.ndb.generated_configs import compare, is_accepted_by_simulator, spec_with, specs

VOLUME = "/var/lib/ndb/data"

# A real ndb_mgmd rejects each of these.
REJECTED = [
    ({"MaxNoOfConcurrentTransactions": "64K"}, "must not exceed MaxNoOfConcurrentOperations, which is 32768"),
    ({"MaxNoOfConcurrentOperations": 2000}, "must be at least MaxNoOfConcurrentTransactions, which is 4096"),
    ({"MaxDMLOperationsPerTransaction": 100000}, "must not exceed MaxNoOfConcurrentOperations"),
    ({"ReservedConcurrentScans": 300}, "must not exceed MaxNoOfConcurrentScans"),
    ({"ReservedLocalScans": 1}, "must not exceed MaxNoOfLocalScans"),
    ({"MaxNoOfLocalScans": 64, "TransactionMemory": "1G"}, "together with TransactionMemory"),
    ({"MaxNoOfOrderedIndexes": 0xFFFFFEFF, "MaxNoOfTables": 1000}, "tables and indexes"),
    ({"NoOfFragmentLogParts": 5}, "not one of 4, 6, 8, 10, 12, 16, 20, 24, 32"),
    ({"MaxStartFailRetries": 10}, "StopOnError"),
    ({"StartFailRetryDelay": 5}, "StopOnError"),
    ({"ThreadConfig": "ldm=4"}, "is not a list such as"),
    ({"ThreadConfig": "lqh"}, "names 'lqh'"),
    ({"ThreadConfig": "main,main"}, "has 2 main threads"),
    ({"ThreadConfig": "main={count=0}"}, "rep={count=0}"),
    ({"ThreadConfig": "io={spintime=1}"}, "the setting 'spintime'"),
    ({"ThreadConfig": "ldm={count=1,count=1}"}, "twice"),
    ({"ThreadConfig": "ldm={count=3,cpubind=1,2}"}, "fewer CPUs"),
    ({"ThreadConfig": "ldm={cpubind=1,cpuset=2}"}, "both cpubind and cpuset"),
    ({"ThreadConfig": "ldm={cpuset=1-3},tc={cpubind=2}"}, "overlaps"),
    ({"MaxNoOfExecutionThreads": 10, "LockExecuteThreadToCPU": "0-8"}, "leaves 9 CPUs"),
]
HARMFUL = [
    ({"HeartbeatOrder": 1}, "must differ between data nodes"),
    ({"RealtimeScheduler": True}, "scheduling privilege"),
    ({"ThreadConfig": "ldm={thread_prio=6}"}, "scheduling privilege"),
    ({"ThreadConfig": "ldm={count=0}"}, "has no ldm thread"),
    ({"ThreadConfig": "ldm={count=2},query={count=3}"}, "multiple of its ldm threads"),
    ({"PartitionsPerNode": 9, "ClassicFragmentation": False}, "for each ldm thread"),
    ({"AutomaticThreadConfig": True}, "needs NumCPUs, or else spec.dataNode.ndbPodSpec.resources.requests"),
    ({"Diskless": 1}, "nothing on disk"),
    ({"Arbitration": "disabled"}, "arbitrator"),
    ({"Arbitration": "WaitExternal"}, "arbitrator"),
    ({"StartPartitionedTimeout": 1}, "can lose committed rows"),
    ({"StartFailureTimeout": 60000}, "starting slowly"),
    ({"RequireTls": "yes"}, "spec.tls.enabled"),
    ({"RequireCertificate": True}, "spec.tls.enabled"),
    ({"FileSystemPath": "/tmp"}, "not on the pod's volume"),
    ({"FileSystemPath": f"{VOLUME}2"}, "not on the pod's volume"),
    ({"FileSystemPath": f"{VOLUME}/files"}, "a new volume lacks"),
    ({"BackupDataDir": f"{VOLUME}/../run"}, "not on the pod's volume"),
    ({"FileSystemPathDD": "disk"}, "not on the pod's volume"),
    ({"FileSystemPathUndoFiles": f"{VOLUME}/a/b"}, "a new volume lacks"),
    ({"InitialLogfileGroup": "undo.log"}, "is not a list such as"),
    ({"InitialTablespace": "a.dat:1G;/tmp/b.dat:1G"}, "not on the pod's volume"),
]


def only_problem(spec, unchecked=()):
    (problem,) = validation.problems("db", spec, unchecked)
    return problem


def with_my_cnf(text):
    return Spec(data_node=DataNode(node_count=2), mysql_node=MysqlNode(my_cnf=text))


@pytest.mark.parametrize(("config", "cause"), REJECTED + HARMFUL, ids=str)
def test_a_data_node_value_is_refused_by_name_with_its_cause(config, cause):
    problem = only_problem(spec_with(config))

    assert problem.startswith(f"spec.dataNode.config: {next(iter(config))} ")
    assert cause in problem
    assert is_accepted_by_simulator(spec_with(config)) == ((config, cause) in HARMFUL)


@pytest.mark.parametrize(("config", "cause"), HARMFUL, ids=str)
def test_no_annotation_lets_a_harmful_value_through(config, cause):
    assert cause in only_problem(spec_with(config), unchecked=tuple(config))


@pytest.mark.parametrize("config", [{"NoOfFragmentLogParts": 5}, {"__at_restart_skip_fks": True}], ids=str)
def test_the_annotation_lifts_a_rule_that_another_version_may_lack(config):
    assert validation.problems("db", spec_with(config))
    assert validation.problems("db", spec_with(config), tuple(config)) == []


@pytest.mark.parametrize(
    "config",
    [
        {"ArbitrationRank": 0},
        {"ArbitrationDelay": 7500},
        {"RequireTls": True},
        {"HeartbeatThreadPriority": "high"},
        {"LogDestination": "CONSOLE;FILE:maxfiles=2,filename=/var/log/cluster.log"},
    ],
    ids=str,
)
def test_a_management_node_value_is_refused_by_name(config):
    assert only_problem(spec_with({}, config)).startswith(
        f"spec.managementNode.config: {next(iter(config))} "
    )


def test_harmless_values_of_the_same_parameters_pass():
    config = {
        "MaxNoOfConcurrentOperations": "64K",
        "MaxNoOfConcurrentTransactions": "64K",
        "MaxDMLOperationsPerTransaction": 0xFFFFFFFF,
        "StopOnError": 0,
        "MaxStartFailRetries": 10,
        "ThreadConfig": "LDM = {count=2, cpubind=1, 2}, query={count=2,cpuset=3-4}, idxbld={cpuset=1-4}",
        "Arbitration": "default",
        "StartPartitionedTimeout": 0,
        "RequireTls": False,
        "FileSystemPath": f"{VOLUME}/",
        "FileSystemPathDD": f"{VOLUME}/disk",
        "InitialLogfileGroup": "name=LG1; undo_buffer_size=8M; undo1.log:250M;",
    }
    management = {"HeartbeatThreadPriority": "fifo,50", "LogDestination": "FILE:filename=cluster.log"}
    assert validation.problems("db", spec_with(config, management)) == []


def test_threads_may_follow_the_host_if_the_user_says_how_much_memory_that_takes():
    def problems(**resources):
        pod_spec = PodSpec(resources=Resources(**resources))
        nodes = DataNode(node_count=2, config={"AutomaticThreadConfig": True}, ndb_pod_spec=pod_spec)
        return validation.problems("db", Spec(data_node=nodes))

    assert problems(requests={"memory": "8Gi"}, limits={"memory": "8Gi"}) == []
    assert problems(requests={"cpu": 4}, limits={"memory": "8Gi"})


def test_we_accept_nothing_that_the_simulated_server_rejects_and_refuse_more_only_for_a_reason():
    outcomes = Counter(compare(spec, is_accepted_by_simulator(spec)) for spec in specs(seed=1, count=600))
    assert min(outcomes["both accept"], outcomes["both refuse"]) > 200


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("port=3307", "port"),
        ("[server]\nloose-loose-port = '3307'", "port"),
        ("[mysqld-9.7]\nsocket=mysql.sock", "socket"),
        ("socket=", "socket"),
        ("[MYSQL_CLUSTER]\nndb_connectstring=other", "ndb-connectstring"),
        ("bind_address=127.0.0.1", "bind-address"),
        ("datadir=/var/lib/mysql", "datadir"),
        ("ndb-nodeid=200", "ndb-nodeid"),
        ("mysqlx-port=3306", "mysqlx-port"),
        ("skip_networking", "skip-networking"),
        ("loose-enable-skip-networking", "skip-networking"),
        ("skip-skip-networking=0", "skip-networking"),
        ("skip-grant-tables", "skip-grant-tables"),
        ("skip-ndbcluster", "ndbcluster"),
        ("loose_disable_ndbcluster", "ndbcluster"),
        ("enable-ndbcluster=0", "ndbcluster"),
        ("ndbinfo=OFF", "ndbinfo"),
        ("disabled_storage_engines=MyISAM, NDB", "disabled-storage-engines"),
        ("super_read_only", "super-read-only"),
        ("skip-super-read-only=0", "super-read-only"),
        ("skip-enable-super-read-only", "super-read-only"),
        ("super_read_only=ON", "super-read-only"),
        ("offline_mode=1", "offline-mode"),
        ("daemonize", "daemonize"),
        ("default_password_lifetime=90", "default-password-lifetime"),
        ("ndb-mgm-tls=strict", "ndb-mgm-tls"),
        ("!includedir /etc/my.cnf.d", "!includedir"),
        ("log-bin=/tmp/binlog", "log-bin"),
        ("relay_log=../run/relay", "relay-log"),
        ("log-bin=logs/binlog", "log-bin"),
        ("innodb_log_group_home_dir=redo", "innodb-log-group-home-dir"),
        ("log-error=/var/log/mysql/error.log", "log-error"),
        ("innodb_undo_directory=~/undo", "innodb-undo-directory"),
        ("innodb_data_file_path=ibdata1:12M;/tmp/ibdata2:12M:autoextend", "innodb-data-file-path"),
    ],
)
def test_an_option_that_undoes_what_is_relied_on_is_refused_by_name(text, option):
    assert only_problem(with_my_cnf(text)).startswith(f"spec.mysqlNode.myCnf: {option} ")


def test_harmless_values_of_the_same_options_pass():
    lines = [
        *("port=3306", "bind-address=*", f"datadir={VOLUME}", "user=mysql", "ndbcluster", "ndbinfo=ON"),
        *("skip-networking=0", "disable-skip-networking", "skip-read-only", "super_read_only=OFF"),
        *("skip-name-resolve", "skip-log-bin", "log-bin", f"log-bin={VOLUME}/binlog", "tmpdir=/tmp"),
        *("log-error=/dev/stderr", "innodb_undo_directory=undo", "disabled_storage_engines=MyISAM"),
        *("socket=/tmp/mysql.sock", "read_only=ON"),
        *("[client]", "port=1", "socket=s"),
    ]
    assert validation.problems("db", with_my_cnf("\n".join(lines))) == []
