"""Simulates all the SQL pods of one cluster with one real MySQL."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from pymysql.cursors import Cursor

from controller.sandbox.ndb.model.state import Database
from controller.sandbox.ndb.servers import engine
from controller.sandbox.ndb.servers.mysql import MySql
from controller.sandbox.ndb.site import Account, FirstStart, Site, SqlStartError

_LOCAL_CLIENT = "127.0.0.1"
_OWN_ACCOUNT = re.compile(r"\b((?:USER|EXISTS|TO|user =) '(?:root|ndb-operator-\w+))(?=')")
# Leaves out the sandbox's own account, and the one that a new data directory has.
_STORED_ACCOUNTS = (
    "SELECT user, host FROM mysql.global_grants WHERE priv = %s AND user LIKE %s"
    " AND CONCAT(user, '@', host) NOT IN (CURRENT_USER(), 'root@localhost')"
)
_NDB_TABLES = (
    "SELECT CONCAT(sys.quote_identifier(database_name), '.', sys.quote_identifier(table_name))"
    " FROM ndbinfo.dictionary_tables"
)
# Only the event scheduler and these options of my.cnf are applied, since the server is shared and must stay reachable.
_APPLIED = (
    "max_connections",
    "max_user_connections",
    "max_allowed_packet",
    "wait_timeout",
    "long_query_time",
)
_SCHEDULER = re.compile(r"^[ \t]*event[-_]scheduler[ \t]*=\W*(\w+)", re.MULTILINE)
_NUMERIC_OPTION = re.compile(r"^[ \t]*([\w-]+)[ \t]*=[ \t]*(\d+)([KMG]?)[ \t]*(?:#.*)?\r?$", re.MULTILINE)


class SqlServers:
    """One cluster's SQL servers. A `suffix` is added to its user names when clusters share the MySQL.

    The lock serialises the pods' changes, as the engine's schema lock would.
    """

    def __init__(self, site: Site, mysql: MySql, suffix: str = "") -> None:
        self.mysql = mysql
        self.suffix = suffix
        self._site = site
        self.database: Database | None = None
        self._lock = threading.Lock()

    def initialise(self, database: Database, first_start: FirstStart) -> None:
        with self._lock:
            self._switch_database(database)
            with self.mysql.session() as session:
                root = f"root{self.suffix}", "localhost"
                session.execute("CREATE USER IF NOT EXISTS %s@%s", root)
                session.execute("ALTER USER %s@%s IDENTIFIED BY %s", (*root, first_start.root_password))
                self._create_account(session, first_start.operator, stored=True)
                if first_start.local_operator:
                    self._create_account(session, first_start.local_operator, stored=False)
            for name, script in first_start.scripts.items():
                self._run_script(name, script, lambda: len(database.groups))

    def start(self, database: Database, my_cnf: str) -> None:
        with self._lock, self.mysql.session() as session:
            if self.database not in (None, database):
                self._drop_ndb_objects(session)
            self.database = database
            if not self.suffix:
                _apply(session, my_cnf)

    @contextmanager
    def attached(self, database: Database) -> Iterator[Cursor]:
        """A session on `database`, for a restore, which comes before any SQL pod."""
        with self._lock:
            self._switch_database(database)
            with self.mysql.session() as session:
                yield session

    def release(self) -> None:
        """Stop MySQL once the cluster is deleted. Its data is kept if the cluster's files were on claims."""
        if not self.suffix:
            with self._lock:
                self.mysql.stop(keep_data=self._site.durable or self._site.sql_durable)

    def definition(self, table: str) -> str:
        """The table's CREATE TABLE statement; empty if there is no such table."""
        with suppress(SqlStartError), self.mysql.session() as session:
            session.execute(f"SHOW CREATE TABLE {table}")
            return str(session.fetchall()[0][1])
        return ""

    def as_configured(self, statement: str) -> str:
        return engine.with_default_engine(statement) if self._site.ndb_by_default else statement

    def own_accounts(self, statement: str) -> str:
        return _OWN_ACCOUNT.sub(rf"\g<1>{self.suffix}", statement)

    def _drop_ndb_objects(self, session: Cursor) -> None:
        """Drop the accounts and tables stored in NDB, as a server does when the data nodes start empty."""
        session.execute(_STORED_ACCOUNTS, (engine.STORED_USER, f"%{self.suffix}"))
        for account in session.fetchall():
            session.execute("DROP USER %s@%s", account)
        if not self.suffix:
            session.execute("SET SESSION foreign_key_checks = 0")
            session.execute(_NDB_TABLES)
            for (table,) in session.fetchall():
                session.execute(f"DROP TABLE {table}")

    def _switch_database(self, database: Database) -> None:
        """Attach a new data directory to `database`. If that replaces another, discard the old contents."""
        if self.database not in (None, database):
            if self.suffix:
                with self.mysql.session() as session:
                    session.execute(
                        "SELECT user, host FROM mysql.user WHERE user LIKE %s", (f"%{self.suffix}",)
                    )
                    for account in session.fetchall():
                        session.execute("DROP USER %s@%s", account)
            else:
                self.mysql.stop(keep_data=False)
        self.database = database

    def _create_account(self, session: Cursor, account: Account, *, stored: bool) -> None:
        hosts = [account.host]
        # The server resolves no names, so if reverse DNS would match, also create the account by address.
        if account.host != "%" and fnmatchcase(self._site.client_name, account.host.replace("%", "*")):
            hosts.append(_LOCAL_CLIENT)
        for host in hosts:
            name = account.user + self.suffix, host
            session.execute("CREATE USER IF NOT EXISTS %s@%s IDENTIFIED BY %s", (*name, account.password))
            session.execute("GRANT ALL ON *.* TO %s@%s WITH GRANT OPTION", name)
            if not stored:
                session.execute(f"REVOKE {engine.STORED_USER} ON *.* FROM %s@%s", name)

    def _run_script(self, name: str, script: str, data_nodes: Callable[[], int]) -> None:
        try:
            with self.mysql.session() as session:
                for statement in engine.statements(script):
                    session.execute(engine.translate(self.as_configured(statement), data_nodes))
        except SqlStartError as error:
            raise SqlStartError(f"{name}: {error}") from None


def _apply(session: Cursor, my_cnf: str) -> None:
    values = {
        name.replace("-", "_"): int(number) << 10 * " KMG".index(unit or " ")
        for name, number, unit in _NUMERIC_OPTION.findall(my_cnf)
    }
    session.execute("SET " + ", ".join(f"GLOBAL {name} = {values.get(name, 'DEFAULT')}" for name in _APPLIED))
    scheduler = ["ON", *_SCHEDULER.findall(my_cnf)][-1]
    session.execute("SET GLOBAL event_scheduler = %s", ("ON" if scheduler.upper() in ("ON", "1") else "OFF",))
