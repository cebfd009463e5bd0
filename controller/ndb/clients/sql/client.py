"""The SQL port, over real connections to pods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from controller.kube.pods import PodAccess
from controller.ndb.api.names import SQL_PORT
from controller.ndb.clients.secure import SqlAddress, first_certificate
from controller.ndb.clients.sql import usage
from controller.ndb.clients.sql.connection import (
    SqlSession,
    StatementFailed,
    identifier,
    literal,
    open_session,
)
from controller.ndb.clients.sql.port import (
    LOCAL_USER,
    MARKER_USER,
    OPERATOR_USER,
    Accounts,
    Fill,
    NdbTable,
    NodeUsage,
    Obstacle,
    Refusal,
    Sql,
    SqlError,
    SqlFailed,
    SqlLogin,
    SqlUnreachable,
)
from controller.runtime import Sensitive

# Only a last resort: keep-alive notices a dead server, and interrupting a live one undoes its work.
REDISTRIBUTION_TIMEOUT = 7 * 24 * 3600

_LOCAL = "localhost"
_GONE = {1049, 1146}  # no such database, no such table
_OBSTACLES = {
    # MySQL reorganizes a table by itself only if it also chose the number of its partitions.
    1511: Obstacle.OWN_PARTITIONS,
    # ALGORITHM=INPLACE is not supported, without a reason and with one.
    1845: Obstacle.NOT_ONLINE,
    1846: Obstacle.NOT_ONLINE,
}
_ROOT_HOSTS = "SELECT host FROM mysql.user WHERE user = 'root'"
_OWN_HOST = "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', -1)"
# The engine's binlog thread reaches these states only after it has applied the accounts that NDB stores.
_ENGINE_IS_SET_UP = (
    "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = 'system user' AND STATE IN"
    " ('Waiting for event from ndbcluster', 'Processing events', 'Committing events to binlog')"
)
# The marker account counts as present only once it has been granted NDB_STORED_USER.
_MARKER = f"SELECT host FROM mysql.global_grants WHERE user = '{MARKER_USER}' AND priv = 'NDB_STORED_USER'"
_LOCAL_USER_HOSTS = f"SELECT host FROM mysql.user WHERE user = '{LOCAL_USER}' AND Grant_priv = 'Y'"
# ALL would include NDB_STORED_USER. With these, an account may still grant ALL to another.
_LOCAL_USER_RIGHTS = (
    "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, RELOAD, SHUTDOWN, PROCESS, FILE, REFERENCES, INDEX, ALTER,"
    " SHOW DATABASES, SUPER, CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE, REPLICATION SLAVE,"
    " REPLICATION CLIENT, CREATE VIEW, SHOW VIEW, CREATE ROUTINE, ALTER ROUTINE, CREATE USER, EVENT, TRIGGER,"
    " CREATE TABLESPACE, CREATE ROLE, DROP ROLE, SYSTEM_USER"
)
_TABLES = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE ENGINE = 'ndbcluster'"
_LOCAL_TABLES = (
    "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE = 'BASE TABLE'"
    " AND NOT (ENGINE = 'ndbcluster' OR ENGINE IN ('MEMORY', 'BLACKHOLE', 'FEDERATED'))"
    " AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema', 'ndbinfo')"
)
_SYSTEM_SCHEMAS = "('information_schema', 'performance_schema', 'ndbinfo', 'sys')"
# What scripts/definitions.bash copies. The excluded accounts and function are made by every server for itself.
_LOCAL_ACCOUNTS = (
    "SELECT user, host FROM mysql.user WHERE user NOT IN"
    f" ('mysql.sys', 'mysql.session', 'mysql.infoschema', '{OPERATOR_USER}', '{LOCAL_USER}', '{MARKER_USER}')"
    f" AND (user, host) NOT IN (('root', '{_LOCAL}'), ('healthchecker', '{_LOCAL}'))"
    " AND (user, host) NOT IN (SELECT user, host FROM mysql.global_grants WHERE priv = 'NDB_STORED_USER')"
)
_LOCAL_OBJECTS = (
    "SELECT 'view', TABLE_SCHEMA, TABLE_NAME FROM information_schema.VIEWS"
    f" WHERE TABLE_SCHEMA NOT IN {_SYSTEM_SCHEMAS} AND TABLE_SCHEMA != 'mysql'",
    "SELECT LOWER(ROUTINE_TYPE), ROUTINE_SCHEMA, ROUTINE_NAME FROM information_schema.ROUTINES"
    f" WHERE ROUTINE_SCHEMA NOT IN {_SYSTEM_SCHEMAS} AND ROUTINE_NAME != 'IsNdbclusterSetupComplete'",
    "SELECT 'trigger', TRIGGER_SCHEMA, TRIGGER_NAME FROM information_schema.TRIGGERS"
    f" WHERE TRIGGER_SCHEMA NOT IN {_SYSTEM_SCHEMAS}",
    "SELECT 'event', EVENT_SCHEMA, EVENT_NAME FROM information_schema.EVENTS",
)
_PRIMARIES = (
    "SELECT t.database_name, t.table_name, COUNT(DISTINCT f.current_primary) FROM ndbinfo.dictionary_tables t"
    " JOIN ndbinfo.table_fragments f ON f.table_id = t.table_id GROUP BY t.database_name, t.table_name"
)


def root_statements(existing: Sequence[str], host: str, previous: Sequence[str], password: str) -> list[str]:
    """The statements that move root from the `existing` hosts to `host`. Safe to redo after an interruption."""
    # MySQL keeps host names in lower case.
    host = host.lower()
    outdated = sorted({old.lower() for old in previous}.intersection(existing) - {host, _LOCAL})
    statements = []
    if host not in existing and outdated:
        statements.append(f"RENAME USER {_root(outdated.pop(0))} TO {_root(host)}")
    elif host not in existing:
        statements.append(f"CREATE USER IF NOT EXISTS {_root(host)} IDENTIFIED BY {literal(password)}")
    if host != _LOCAL:
        statements.append(f"GRANT ALL ON *.* TO {_root(host)} WITH GRANT OPTION")
    return statements + [f"DROP USER IF EXISTS {_root(old)}" for old in outdated]


class SqlClient(Sql):
    """The real client. `login_timeout` limits connecting, and then logging in; `timeout` an ordinary statement."""

    def __init__(self, pods: PodAccess, *, login_timeout: float = 5, timeout: float = 20) -> None:
        self._pods = pods
        self._login_timeout = login_timeout
        self._timeout = timeout

    def root_hosts(self, login: SqlLogin) -> tuple[str, ...]:
        with self.session(login) as server:
            return _root_hosts(server)

    def accounts(self, login: SqlLogin) -> Accounts:
        with self.session(login) as server:
            if server.run(_ENGINE_IS_SET_UP) == [(0,)]:
                return Accounts(are_current=False)
            return Accounts(
                are_current=True,
                root_hosts=_root_hosts(server),
                has_marker=bool(server.run(_MARKER)),
                has_local_user=server.run(_OWN_HOST)[0] in server.run(_LOCAL_USER_HOSTS),
            )

    def data_node_usage(self, login: SqlLogin) -> tuple[NodeUsage, ...]:
        with self.session(login) as server:
            return usage.of_data_nodes(server)

    def connections(self, login: SqlLogin) -> Fill:
        with self.session(login) as server:
            return usage.connections(server)

    def ensure_own_accounts(self, login: SqlLogin) -> None:
        secret = login.password.reveal()
        with self.session(login) as server:
            ((host,),) = server.run(_OWN_HOST)
            # A replica of this cluster has accounts of its own, with another password.
            server.run("SET SESSION sql_log_bin = 0")
            other, rights = (
                (LOCAL_USER, _LOCAL_USER_RIGHTS) if login.user == OPERATOR_USER else (OPERATOR_USER, "ALL")
            )
            account, marker = f"'{other}'@{literal(host)}", f"'{MARKER_USER}'@'{_LOCAL}'"
            for statement in (
                f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY {literal(secret)}",
                f"GRANT {rights} ON *.* TO {account} WITH GRANT OPTION",
                f"CREATE USER IF NOT EXISTS {marker} IDENTIFIED BY RANDOM PASSWORD ACCOUNT LOCK",
                f"GRANT NDB_STORED_USER ON *.* TO {marker}",
            ):
                server.run(statement, secret=secret)

    def ensure_root(
        self, login: SqlLogin, host: str, password: Sensitive, previous_hosts: tuple[str, ...] = ()
    ) -> None:
        secret = password.reveal()
        with self.session(login) as server:
            for statement in root_statements(_root_hosts(server), host, previous_hosts, secret):
                server.run(statement, secret=secret)

    def set_root_password(self, login: SqlLogin, host: str, password: Sensitive) -> None:
        secret = password.reveal()
        with self.session(login) as server:
            for account_host in dict.fromkeys([host.lower(), _LOCAL]):
                server.run(
                    f"ALTER USER IF EXISTS {_root(account_host)} IDENTIFIED BY {literal(secret)}",
                    secret=secret,
                )

    def certificate(self, login: SqlLogin) -> str:
        with self.session(login) as server:
            return server.fingerprint

    def reload_certificate(self, login: SqlLogin) -> None:
        with self.session(login) as server:
            server.run("ALTER INSTANCE RELOAD TLS")

    def tables(self, login: SqlLogin) -> tuple[NdbTable, ...]:
        with self.session(login) as server:
            names = server.run(_TABLES)
            primaries = {(schema, name): int(count) for schema, name, count in server.run(_PRIMARIES)}
        # A table that ndbinfo does not show under this name counts as not spread, so that it is not skipped.
        return tuple(
            sorted(NdbTable(schema, name, primaries.get((schema, name), 0)) for schema, name in names)
        )

    def local_tables(self, login: SqlLogin) -> tuple[str, ...]:
        with self.session(login) as server:
            names = server.run(_LOCAL_TABLES)
        return tuple(sorted(f"{identifier(schema)}.{identifier(name)}" for schema, name in names))

    def local_definitions(self, login: SqlLogin) -> tuple[str, ...]:
        with self.session(login) as server:
            accounts = server.run(_LOCAL_ACCOUNTS)
            objects = [row for statement in _LOCAL_OBJECTS for row in server.run(statement)]
        found = [f"account {identifier(user)}@{identifier(host)}" for user, host in accounts]
        found += [f"{kind} {identifier(schema)}.{identifier(name)}" for kind, schema, name in objects]
        return tuple(sorted(found))

    def redistribute(self, login: SqlLogin, table: NdbTable) -> Refusal | None:
        name = f"{identifier(table.schema)}.{identifier(table.name)}"
        with self.session(login) as server:
            try:
                server.run(
                    f"ALTER TABLE {name} ALGORITHM=INPLACE, REORGANIZE PARTITION",
                    timeout=REDISTRIBUTION_TIMEOUT,
                )
                report = server.run(f"OPTIMIZE TABLE {name}", timeout=REDISTRIBUTION_TIMEOUT)
            except StatementFailed as error:
                obstacle = _OBSTACLES.get(error.number, Obstacle.OTHER)
                return None if error.number in _GONE else Refusal(obstacle, str(error))
        # OPTIMIZE reports its failures as rows.
        errors = [text for _, _, kind, text in report if kind.lower() == "error"]
        return Refusal(Obstacle.OTHER, f"OPTIMIZE TABLE: {errors[0]}") if errors else None

    @contextmanager
    def session(self, login: SqlLogin) -> Iterator[SqlSession]:
        where = f"MySQL server {login.pod.name}"
        # The very certificates and not their authority, which may be a user's that signs for other servers too.
        trusted = (
            "".join(map(first_certificate, login.pod.certificates))
            if isinstance(login.pod, SqlAddress)
            else None
        )
        try:
            connected = self._pods.connect(login.pod, SQL_PORT, self._login_timeout)
        except OSError as error:
            raise SqlUnreachable(f"{where}: cannot connect ({error})") from error
        try:
            with open_session(
                connected,
                login.password.reveal(),
                login_timeout=self._login_timeout,
                timeout=self._timeout,
                user=login.user,
                trusted=trusted,
            ) as server:
                yield server
        except SqlError as error:
            kind = SqlFailed if isinstance(error, SqlFailed) else type(error)
            raise kind(f"{where}: {error}") from None


def _root(host: str) -> str:
    return f"'root'@{literal(host)}"


def _root_hosts(server: SqlSession) -> tuple[str, ...]:
    return tuple(sorted(host for (host,) in server.run(_ROOT_HOSTS)))
