import pytest

from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import DataNode, ManagementNode, MysqlNode, PodSpec, Requests, Resources, Spec
from controller.ndb.checks import validation
from controller.ndb.decide import planning
from controller.ndb.sizing.memory import MIB, data_node_memory, least
from tests.support.ndb.memory_cases import CASES, spec


def limited(limit, **config):
    pod_spec = PodSpec(resources=Resources(limits={"memory": limit}))
    return Spec(data_node=DataNode(node_count=2, config=config, ndb_pod_spec=pod_spec))


@pytest.mark.parametrize("case", CASES)
def test_the_request_covers_what_a_real_node_held_with_at_most_a_quarter_to_spare(case):
    wanted, resident = CASES[case]
    assert resident <= least(wanted, NodeType.DATA) / MIB <= data_node_memory(wanted) / MIB <= 1.25 * resident


def test_the_need_follows_the_configuration_without_overflow():
    default = least(spec({}), NodeType.DATA)
    assert least(spec({"redobuffer": "2G"}), NodeType.DATA) == default + 4 * (2048 - 32) * MIB
    assert least(spec({"DataMemory": "16384G"}), NodeType.DATA) == default + (16 << 40) - 98 * MIB


def test_slots_that_outlast_their_servers_still_have_send_buffers():
    few, many = (least(spec({}), NodeType.DATA, kept_slots=slots) for slots in (10, 60))
    assert many - few == 100 * MIB


def test_values_that_cannot_be_read_count_as_unset():
    assert data_node_memory(spec({"DataMemory": "1Gi", "ThreadConfig": "ldm=4"})) == data_node_memory(
        spec({})
    )


@pytest.mark.parametrize("mebibytes", [512, 870])
def test_the_request_never_exceeds_the_limit(mebibytes):
    assert data_node_memory(limited(f"{mebibytes}Mi")) == mebibytes * MIB


@pytest.mark.parametrize(
    ("my_cnf", "mebibytes"),
    [
        ("", 496),
        ("performance_schema=OFF\ninnodb_buffer_pool_size=32M", 240),
        ("skip-performance-schema", 240),
        ("performance_schema=OFF\nperformance_schema=ON", 496),
        ("loose-innodb-buffer-pool-size=1g", 496 + 1024 - 128),
        ("[client]\ninnodb-buffer-pool-size=1G", 496),
    ],
)
def test_a_sql_server_needs_its_performance_schema_and_a_larger_buffer_pool(my_cnf, mebibytes):
    assert least(spec({}, mysql_node=MysqlNode(my_cnf=my_cnf)), NodeType.SQL) == mebibytes * MIB


@pytest.mark.parametrize(
    ("wanted", "is_refused"),
    [
        (limited("850Mi", ODirect=True), False),
        (limited("850Mi", DataMemory="90M"), False),
        (limited("952Mi", DataMemory="200M"), False),
        (limited("850Mi", DataMemory="200M"), True),
        (limited("800Mi"), True),
    ],
)
def test_a_cluster_that_runs_in_a_low_limit_may_change_but_not_lose_room(wanted, is_refused):
    running = planning.first_plan(
        planning.Wanted(
            generation=1, spec=limited("850Mi"), requests=Requests(), host_suffix=".svc", init_scripts={}
        )
    )
    assert validation.problems("db", wanted)
    assert bool(validation.problems("db", wanted, running=running)) == is_refused


@pytest.mark.parametrize(("config", "mebibytes"), [({}, 64), ({"TotalSendBufferMemory": "512M"}, 104)])
def test_a_management_pod_needs_room_for_its_initializer_and_for_large_send_buffers(config, mebibytes):
    wanted = spec({}, management_node=ManagementNode(config=config))
    assert least(wanted, NodeType.MANAGEMENT) == mebibytes * MIB
