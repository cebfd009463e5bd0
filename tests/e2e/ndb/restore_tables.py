"""What the restore cases back up, and how they compare it. `sql` is a function from statements to their output."""

from tests.support.reference import reference

ROWS = 20_000
_COLUMNS = {
    "big": "id, pad, k",
    "blobs": "id, body, doc",
    "child": "id, p",
    "nopk": "a",
    **dict.fromkeys(("parent", "counted", "everywhere", "by_key", "by_hand", "one_per_group"), "id"),
    **dict.fromkeys(("`Odd name-é`", "max_rows"), "id"),
}
_COUNTED = """
CREATE TABLE shop.counted (id INT PRIMARY KEY AUTO_INCREMENT) ENGINE=NDB;
INSERT INTO shop.counted SELECT NULL FROM shop.parent;
"""
# What a native backup lacks, or brings back only on request.
_DEFINITIONS = """
CREATE DATABASE without_tables CHARACTER SET latin1;
CREATE VIEW shop.parents AS SELECT COUNT(*) FROM shop.parent;
CREATE PROCEDURE shop.greet() SELECT 'it''s $(here)';
CREATE TRIGGER shop.stamp BEFORE INSERT ON shop.big FOR EACH ROW SET NEW.k = 99;
CREATE EVENT shop.nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM shop.nopk;
CREATE USER on_one_server IDENTIFIED BY 'one'; GRANT SELECT ON shop.big TO on_one_server;
CREATE USER stored_in_ndb IDENTIFIED BY 'all'; GRANT NDB_STORED_USER, SELECT ON *.* TO stored_in_ndb;
CREATE TABLE shop.in_innodb (id INT) ENGINE=InnoDB; INSERT INTO shop.in_innodb VALUES (1);
"""


def fill(sql):
    tables = reference("../findings/inputs/ndb-tables.sql").read_text()
    sql(f"CREATE DATABASE IF NOT EXISTS shop; {tables}{_COUNTED}{_DEFINITIONS}")


def checksums(sql):
    """Each table's count and checksum, the indexes and the foreign keys."""
    queries = [
        f"SELECT '{name}', COUNT(*), SUM(CRC32(CONCAT_WS('|', {columns}))) FROM shop.{name}"
        for name, columns in _COLUMNS.items()
    ]
    queries += [
        "SELECT COUNT(*) FROM shop.big FORCE INDEX (k) WHERE k = 3",
        "SELECT id FROM shop.big WHERE pad = SHA2(77, 256)",
        "SELECT child_columns, parent_columns FROM ndbinfo.foreign_keys",
    ]
    lines = sql(";".join(queries)).splitlines()
    assert lines[0].startswith(f"big\t{ROWS}\t")
    return lines


def definitions(sql):
    return sql(
        "SHOW CREATE DATABASE without_tables; SELECT * FROM shop.parents; CALL shop.greet();"
        "SELECT TRIGGER_NAME, ACTION_STATEMENT FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = 'shop';"
        "SELECT EVENT_NAME, EVENT_DEFINITION, STATUS FROM information_schema.EVENTS;"
        "SHOW GRANTS FOR on_one_server; SHOW GRANTS FOR stored_in_ndb;"
        "SELECT HEX(authentication_string) FROM mysql.user"
        " WHERE user IN ('on_one_server', 'stored_in_ndb') ORDER BY user"
    ).splitlines()
