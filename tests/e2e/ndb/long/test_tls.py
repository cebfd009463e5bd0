"""One cluster under writes, from no TLS to a second authority. The cases run in order."""

import contextlib

import pytest

from tests.e2e.cluster import eventually
from tests.e2e.ndb import tls
from tests.e2e.ndb.clients import Clients
from tests.e2e.ndb.database import DATA_PODS, MANAGEMENT_PODS, NAME, SMALL, SQL_PODS, running_database

NODES = MANAGEMENT_PODS[::-1] + DATA_PODS
EVERYTHING = NODES + SQL_PODS[:1]


@pytest.fixture(scope="module")
def database(namespace, operator_log, settings):
    spec = SMALL | {"tls": {"enabled": False}, "mysqlNode": SMALL["mysqlNode"] | {"nodeCount": 1}}
    with running_database(namespace, settings, spec) as database:
        yield database


@contextlib.contextmanager
def under_writes(database, *rounds):
    """The block begins a change, which must restart these pods, in this order, and lose nothing."""
    mark, expected = database.history.mark(), [pod for pods in rounds for pod in pods]
    with Clients(database, count=1) as clients:
        yield
        eventually(
            lambda: len(database.history.created_since(mark)) >= len(expected),
            "the last pod is replaced",
            database.patience * len(rounds),
        )
        database.wait_until_up_to_date()
        clients.wait_for_more(100)
    assert database.history.created_since(mark) == expected
    assert len(database.history.most_down_since(mark, DATA_PODS)) == 1
    database.assert_stopped_in_order(DATA_PODS, mark)
    assert database.restarted_containers() == []
    database.assert_no_row_is_lost()


def test_tls_is_turned_on_in_two_rounds(database):
    assert database.condition("TLSRequired")["reason"] == "Open"
    assert not any(tls.links(database).values())
    with under_writes(database, EVERYTHING, NODES):
        database.change({"tls": {"enabled": True}})
    tls.assert_every_link_is_encrypted(database)
    assert database.condition("TLSRequired")["status"] == "True"
    assert tls.access_with(database, {}) == (False, False)


def test_tls_certificates_are_renewed_in_one_round(database):
    before = tls.serial_numbers(database)
    with under_writes(database, EVERYTHING):
        database.annotate("kubestage.io/renew-certificates", "1")
    tls.assert_every_link_is_encrypted(database)
    assert before
    assert tls.serial_numbers(database).isdisjoint(before)


def test_the_tls_authority_is_replaced_in_three_rounds_and_the_old_one_opens_nothing(database):
    old = tls.api_certificate(database)
    with under_writes(database, EVERYTHING, EVERYTHING, EVERYTHING):
        database.annotate("kubestage.io/replace-authority", "1")
    tls.assert_every_link_is_encrypted(database)
    new = tls.api_certificate(database)
    trusting_both = old | {"ndb-api-cert": old["ndb-api-cert"] + new["ndb-api-cert"]}
    assert tls.access_with(database, trusting_both) == (False, False)
    assert tls.access_with(database, new) == (True, True)


def test_the_sql_servers_load_a_new_tls_certificate_without_a_restart(database):
    pod = f"{SQL_PODS[0]}.{NAME}-mysqld.{database.cluster.namespace}"
    with Clients(database, count=1) as clients:
        mark = database.change({"mysqlNode": {"tls": {"dnsNames": ["db.example.com"]}}})
        database.wait_until_up_to_date()
    assert clients.failures == []
    assert database.history.created_since(mark) == []
    assert database.events("CertificateRenewed")
    assert tls.verifies(database, pod, tls.secret_data(database, f"{NAME}-mysqld-authority"))


def test_tls_is_turned_off_in_two_rounds(database):
    with under_writes(database, EVERYTHING, EVERYTHING):
        database.change({"tls": {"enabled": False}, "mysqlNode": {"tls": None}})
    assert not any(tls.links(database).values())
    assert tls.access_with(database, {}) == (True, True)
