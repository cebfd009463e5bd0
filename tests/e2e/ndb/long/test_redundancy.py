"""The redundancy levels other than 2."""

from tests.e2e.cluster import eventually
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import DATA_PODS, NAME, SMALL, merged, running_database

MORE_MEMORY = {"dataNode": {"config": {"DataMemory": "110M"}}}


def spec(level):
    return merged(SMALL, {"redundancyLevel": level, "dataNode": {"nodeCount": level}})


def test_the_only_copy_is_restarted_with_consent_and_loses_nothing(namespace, operator_log, settings):
    with running_database(namespace, settings, spec(1)) as database:
        with Clients(database) as clients:
            mark = database.change(MORE_MEMORY)
            eventually(lambda: "allow-disruption" in database.condition("UpToDate")["message"], "it asks")
            assert DATA_PODS[0] not in database.history.created_since(mark)
            database.annotate("kubestage.io/allow-disruption", "downtime")
            database.wait_until_up_to_date()
            assert DATA_PODS[0] in database.history.created_since(mark)
            clients.wait_for_more(1000)
            database.delete_pods(DATA_PODS[:1])
            clients.wait_for_more(1000)
        database.assert_no_row_is_lost()


def test_three_copies_restart_one_at_a_time_and_stop_with_no_loss(namespace, operator_log, settings):
    pods = [f"{NAME}-ndbmtd-{ordinal}" for ordinal in range(3)]
    with running_database(namespace, settings, spec(3)) as database:
        with Clients(database) as clients:
            mark = database.change(MORE_MEMORY)
            database.wait_until_up_to_date()
        database.assert_stopped_in_order(pods, mark)
        clients.assert_only_ndb_aborted_writes(restarts=3)
        assert len(database.history.most_down_since(mark, pods)) == 1
        with Clients(database) as clients:
            database.delete_pods(pods)
            clients.wait_for_more(1000)
        database.assert_no_row_is_lost()
