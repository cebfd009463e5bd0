import socket
from contextlib import nullcontext
from types import SimpleNamespace

import pymysql
import pytest

from controller.ndb.clients.sql.client import SqlClient, root_statements
from controller.ndb.clients.sql.connection import SqlSession, StatementFailed
from controller.ndb.clients.sql.port import NdbTable, Obstacle, Refusal, SqlFailed


def verbs(existing, host, previous=()):
    return [statement.split(" IDENTIFIED")[0] for statement in root_statements(existing, host, previous, "p")]


def test_an_account_whose_creation_was_cut_off_still_gets_its_rights():
    assert verbs(["%", "localhost"], "%") == ["GRANT ALL ON *.* TO 'root'@'%' WITH GRANT OPTION"]


def test_the_local_account_is_neither_renamed_nor_dropped():
    assert verbs(["localhost"], "%", ["localhost"])[0] == "CREATE USER IF NOT EXISTS 'root'@'%'"
    assert verbs(["%", "localhost"], "localhost", ["%", "localhost"]) == ["DROP USER IF EXISTS 'root'@'%'"]


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (1064, "syntax error near 'nter''2' at line 1"),
        (1819, "'hunter''2' is weak"),
        (1819, "hunter'2 is weak"),
    ],
)
def test_an_error_that_repeats_the_password_loses_it(number, text):
    class Refusing:
        def cursor(self):
            return nullcontext(self)

        def execute(self, statement):
            raise pymysql.ProgrammingError(number, text)

    with socket.socket() as unused, pytest.raises(SqlFailed, match=f"error {number}") as caught:
        SqlSession(Refusing(), unused, 600).run("...", secret="hunter'2")
    assert "nter" not in str(caught.value)
    assert caught.value.__suppress_context__ and caught.value.__cause__ is None


def client_answered_with(monkeypatch, *replies):
    remaining = iter(replies)
    server = SimpleNamespace(run=lambda statement, **_: next(remaining))
    monkeypatch.setattr(SqlClient, "session", lambda self, login: nullcontext(server))
    return SqlClient(None)


def test_a_table_that_ndbinfo_does_not_list_counts_as_not_spread(monkeypatch):
    client = client_answered_with(monkeypatch, [("b", "t"), ("a", "t")], [("b", "t", 4), ("hidden", "t", 2)])
    assert client.tables(None) == (NdbTable("a", "t", 0), NdbTable("b", "t", 4))


def test_a_failure_that_optimize_reports_as_a_row_is_a_failure(monkeypatch):
    rows = [("a.t", "optimize", "note", "fine"), ("a.t", "optimize", "Error", "Got error 410")]
    refusal = client_answered_with(monkeypatch, [], rows).redistribute(None, NdbTable("a", "t", 2))
    assert refusal == Refusal(Obstacle.OTHER, "OPTIMIZE TABLE: Got error 410")


@pytest.mark.parametrize(
    ("number", "obstacle"),
    [(1511, "OwnPartitions"), (1845, "NotOnline"), (1846, "NotOnline"), (1296, "Other")],
)
def test_a_refusal_to_reorganize_is_told_by_its_number(monkeypatch, number, obstacle):
    def refuse():
        error = StatementFailed("no")
        error.number = number
        raise error

    server = SimpleNamespace(run=lambda statement, **_: refuse())
    monkeypatch.setattr(SqlClient, "session", lambda self, login: nullcontext(server))
    assert SqlClient(None).redistribute(None, NdbTable("a", "t", 2)) == Refusal(obstacle, "no")
