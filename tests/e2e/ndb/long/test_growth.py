"""From one node group to two, under writes, with every kind of table. Then the stops that two groups allow."""

import pytest

from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import NAME, SMALL, SQL_PODS, running_database
from tests.support.reference import reference

FOUR_DATA_PODS = [f"{NAME}-ndbmtd-{ordinal}" for ordinal in range(4)]
NODES_WITH_ROWS = """
SELECT COUNT(DISTINCT node_id) FROM ndbinfo.memory_per_fragment
WHERE fq_name = 'shop/def/{table}' AND fixed_elem_count > 0
"""


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    tables = reference("../findings/inputs/ndb-tables.sql").read_text()
    with running_database(namespace, settings, SMALL) as database:
        database.sql(SQL_PODS[0], tables)
        yield database


def contents(database):
    names = set(database.sql(SQL_PODS[0], "SHOW TABLES FROM shop").splitlines()) - {"orders"}
    return {
        name: sorted(database.sql(SQL_PODS[1], f"SELECT * FROM shop.`{name}`").splitlines()) for name in names
    }


def test_adding_a_node_group_spreads_every_table_that_can_be_and_names_the_others(database):
    before = contents(database)
    with Clients(database) as clients:
        database.change({"dataNode": {"nodeCount": 4}})
        database.wait_until_up_to_date()

    clients.assert_only_ndb_aborted_writes(restarts=2)
    assert contents(database) == before
    database.assert_no_row_is_lost()
    tables = ("big", "orders", "parent", "by_hand", "max_rows")
    holders = [database.sql(SQL_PODS[0], NODES_WITH_ROWS.format(table=table)) for table in tables]
    assert holders == ["4", "4", "4", "2", "2"]
    warnings = " ".join(e["message"] for e in database.cluster.list("events") if e["type"] == "Warning")
    assert "by_hand" in warnings
    assert "max_rows" in warnings


def test_one_node_of_each_group_restarts_at_a_time(database):
    with Clients(database) as clients:
        mark = database.change({"dataNode": {"config": {"DataMemory": "110M"}}})
        database.wait_until_up_to_date()
    database.assert_stopped_in_order(FOUR_DATA_PODS, mark)
    clients.assert_only_ndb_aborted_writes(restarts=4)
    assert len(database.history.most_down_since(mark, FOUR_DATA_PODS)) == 2
    database.assert_no_row_is_lost()


@pytest.mark.parametrize("pods", [FOUR_DATA_PODS[:2], FOUR_DATA_PODS], ids=["one group", "both groups"])
def test_deleting_whole_node_groups_loses_nothing(database, pods):
    before = contents(database)
    with Clients(database) as clients:
        database.delete_pods(pods)
        clients.wait_for_more(1000)
    database.assert_no_row_is_lost()
    assert contents(database) == before
