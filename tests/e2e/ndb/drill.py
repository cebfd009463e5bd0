"""The steps of a disaster drill, on a `Database` and the S3 server of the node."""

from dataclasses import dataclass
from functools import partial

from tests.e2e.cluster import eventually
from tests.e2e.ndb import backups, restore_tables
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import SQL_PODS

RESTORE_PODS = "mysql.oracle.com/resource-type=restore"
# A client's ids have the same quotient by this.
_CLIENT = 10**9


@dataclass(frozen=True)
class Contents:
    """What a restore must bring back."""

    checksums: list
    definitions: list
    #: The ids in shop.orders that it must have, and those that it may have.
    needed: set
    possible: set


def contents(database):
    """Of a cluster that nobody writes to."""
    sql = partial(database.sql, SQL_PODS[0])
    orders = _orders(sql)
    return Contents(restore_tables.checksums(sql), restore_tables.definitions(sql), orders, orders)


def fill(database):
    restore_tables.fill(partial(database.sql, SQL_PODS[0]))


def back_up_under_writes(database, name, **spec):
    """Returns the backup's status, and its `Contents`."""
    with Clients(database) as clients:
        needed = _orders(partial(database.sql, SQL_PODS[0]))
        status = backups.take(database.cluster, name, **spec)
        clients.wait_for_more(1000)
    assert clients.failures == []
    after = contents(database)
    return status, Contents(after.checksums, after.definitions, needed, after.possible)


def wait_until_restored(database):
    def has_ended():
        condition = database.condition("Restored")
        assert condition.get("reason") not in (None, "Restoring", "RestoreRetrying"), condition
        return condition

    condition = eventually(has_ended, "the restore has ended", database.patience)
    assert condition["status"] == "True", condition
    return database.wait_until_up_to_date()["restore"]


def assert_restored(database, expected):
    found = contents(database)
    assert (found.checksums, found.definitions) == (expected.checksums, expected.definitions)
    assert expected.needed <= found.needed <= expected.possible
    # A client writes its rows in order, so a consistent snapshot lacks only the last ones of each.
    last = {id // _CLIENT: id for id in sorted(found.needed)}
    assert not [id for id in expected.possible - found.needed if id < last.get(id // _CLIENT, 0)]
    for pod in database.pod_names("mysqld"):
        assert database.sql(pod, "SELECT * FROM shop.answer, shop.parents") == "42\t500"
        assert "Running schema_" not in database.setup_log(pod)
    assert database.condition("Healthy")["status"] == "True"
    print(
        f"restored {len(found.needed)} of {len(expected.possible)} orders; {len(expected.needed)} were needed"
    )


def _orders(sql):
    return set(map(int, sql("SELECT id FROM shop.orders").split()))
