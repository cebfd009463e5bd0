"""The database's metrics on `/metrics`, and its memory in `kubestage status`."""

import pytest

from controller.ndb.clients.sql.port import Sql, SqlUnreachable
from controller.ndb.explain.describe import describe
from controller.runtime.effects.jobs import in_job
from controller.runtime.ports import PortCall
from tests.support.ndb.fake_cluster import NDB_CLUSTERS
from tests.support.ndb.scenarios import running
from tests.support.runtime.scraping import Scraper

MIB = 2**20


@pytest.fixture
def cluster():
    return running(dataNode={"config": {"DataMemory": "100M"}})


@pytest.fixture
def scrape(cluster):
    scraper = Scraper(cluster)

    def scrape(after=61):
        cluster.run_for(after)
        ours = (sample for sample in scraper.samples() if sample.name.startswith("kubestage_ndb_"))
        return {
            (name.removeprefix("kubestage_ndb_"), *filter(None, map(labels.get, ("ndb_pod", "state")))): value
            for name, labels, value, *_ in ours
            if "certificate" not in name
        }

    return scrape


def fill(cluster, mebibytes):
    cluster.site.cluster.database.used_memory = mebibytes * MIB


def memory_shown(cluster):
    table = next(table for table in describe(cluster.context("db")) if table.title == "Data nodes")
    return [row[table.columns.index("Memory")] for row in table.rows]


def test_states_memory_redo_and_connections_are_exported(cluster, scrape):
    fill(cluster, 40)
    expected = {
        ("node_state", "db-ndbmtd-1", "STARTED"): 1,
        ("node_state", "db-mysqld-0", "CONNECTED"): 1,
        ("usage_readable",): 1,
        ("data_memory_used_bytes", "db-ndbmtd-0"): 40 * MIB,
        ("data_memory_free_bytes", "db-ndbmtd-1"): 60 * MIB,
        ("redo_log_size_bytes", "db-ndbmtd-0"): 256 * MIB,
        ("redo_buffer_size_bytes", "db-ndbmtd-0"): 32 * MIB,
        ("sql_connections", "db-mysqld-1"): 1,
        ("api_slots_used",): 2,
        ("api_slots",): 6,
    }
    assert scrape().items() >= expected.items()
    assert memory_shown(cluster) == ["40% of 100Mi"] * 2


def test_a_small_change_reaches_the_metrics_and_costs_no_request(cluster, scrape):
    fill(cluster, 2)
    assert scrape(120)["data_memory_used_bytes", "db-ndbmtd-0"] == 2 * MIB
    assert cluster.requests == []


def test_a_node_that_is_down_has_a_state_and_no_usage(cluster, scrape):
    cluster.keep_down("ndbmtd-1")
    cluster.evict("ndbmtd-1")
    series = scrape(120)
    assert [key for key in series if "db-ndbmtd-1" in key] == [("node_state", "db-ndbmtd-1", "NO_CONTACT")]


def test_silent_servers_are_asked_only_in_the_background_and_their_series_end(cluster, scrape):
    on_a_worker = []

    def silence(act):
        if isinstance(act, PortCall) and act.port is Sql:
            on_a_worker.append(not in_job.get())
            raise SqlUnreachable("no reply")

    cluster.injector.interceptors.append(silence)
    series = scrape(120)

    assert set(on_a_worker) == {False}
    assert series["usage_readable",] == 0
    assert {key[0] for key in series} == {"node_state", "usage_readable", "api_slots", "api_slots_used"}
    assert cluster.up_to_date


def test_the_series_end_with_the_cluster(cluster, scrape):
    assert scrape()
    cluster.tolerates_outage = True
    cluster.delete(NDB_CLUSTERS, "db")
    assert scrape() == {}
