"""Only NDB-specific syntax is rewritten on the way to the real MySQL."""

import pytest

from controller.sandbox.ndb.servers.engine import (
    refusal_to_reorganize,
    statements,
    translate,
    with_default_engine,
)


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE USER 'root'@'%' IDENTIFIED BY 'ENGINE=NDB'",
        "CREATE TABLE `ENGINE=NDB` (a INT) /* ENGINE=NDB */",
        "UPDATE cars SET engine = ndb",
        "SELECT * FROM information_schema.TABLES",
    ],
)
def test_other_statements_pass_unchanged(statement):
    assert translate(statement, lambda: 2) == statement


def test_a_script_is_split_outside_of_quotes_and_comments():
    script = "-- a;\nSELECT ';';;\nDELIMITER //\nCREATE PROCEDURE p() BEGIN DO 1; END//\ndelimiter ;\nDO 2\n; # end;"
    assert list(statements(script)) == ["-- a;\nSELECT ';'", "CREATE PROCEDURE p() BEGIN DO 1; END", "DO 2"]


@pytest.mark.parametrize(
    ("options", "number"),
    [
        ("MAX_ROWS=1000000", 1846),
        ("\n/*!50100 PARTITION BY KEY (id)\nPARTITIONS 2 */", 1511),
        ("\n/*!50100 PARTITION BY KEY (id) */", None),
        ("COMMENT='MAX_ROWS=5'", None),
    ],
)
def test_the_tables_that_ndb_does_not_reorganize(options, number):
    refusal = refusal_to_reorganize(f"CREATE TABLE `max_rows=1` (id INT) ENGINE=InnoDB {options}")
    assert (refusal and refusal[0]) == number


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (
            "create table t (a CHAR(1) DEFAULT ')') MAX_ROWS=1",
            "create table t (a CHAR(1) DEFAULT ')') ENGINE=NDB MAX_ROWS=1",
        ),
        ("CREATE TABLE t (engine INT)", "CREATE TABLE t (engine INT) ENGINE=NDB"),
        ("CREATE TABLE t (a INT) ENGINE=InnoDB", None),
        ("CREATE TEMPORARY TABLE t (a INT)", None),
        ("CREATE TABLE t AS SELECT COUNT(*) FROM u", None),
    ],
)
def test_a_table_that_names_no_engine_gets_the_default(statement, expected):
    assert with_default_engine(statement) == (expected or statement)
