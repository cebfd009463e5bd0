"""The controller's ports, answered in memory by the simulated cluster."""

import hashlib
import re
import ssl
from concurrent.futures import Future
from fnmatch import fnmatchcase

from controller.ndb.clients.secure import SqlAddress, first_certificate
from controller.ndb.clients.sql.port import (
    LOCAL_USER,
    OPERATOR_USER,
    Accounts,
    Fill,
    NdbTable,
    NodeUsage,
    Obstacle,
    Refusal,
    Sql,
    SqlDenied,
    SqlFailed,
    SqlUnreachable,
    SqlUntrusted,
)
from controller.runtime import Sensitive
from controller.sandbox.ndb.management.protocol import Session
from controller.sandbox.ndb.model.state import Certificate, RefusedError
from controller.sandbox.ndb.model.usage import ndbinfo_rows
from controller.sandbox.ndb.pods import tls
from controller.sandbox.ndb.servers import engine
from controller.sandbox.ndb.site import SqlStartError
from tests.support.ndb.simulated_cluster import place_table

_NDB_TABLE = re.compile(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+)\.(\w+)[^;]*ENGINE=NDB", re.IGNORECASE)


class Backend:
    """The simulated servers, by address. A myCnf or an init script that holds the word `bogus` fails its container."""

    def __init__(self):
        self.management = {}  # by address
        self.sql = {}
        self.definitions = {}  # by schema and table: what follows the columns in CREATE TABLE
        self.failing_tables = set()
        self._accounts = {}  # they live in the data nodes, so by database
        self._latest = {}  # by site, those of the database that ran last
        self.marked = set()  # the databases that store the marker account
        self.local_accounts = {}  # by site and pod: the operator's, in that server's data directory
        self.read_only = set()  # pods
        self.missed_root = set()  # pods to which NDB does not pass on root's account
        self.local_tables = {}  # by pod
        self.local_definitions = {}  # by pod: the accounts, views and routines that NDB does not share

    def accounts(self, site):
        """Passwords by user and host: of the accounts that NDB stores, and of root at localhost."""
        if site.cluster.database not in self._accounts:
            before = self._latest.get(site, {})
            kept = {account: password for account, password in before.items() if account[1] == "localhost"}
            self._accounts[site.cluster.database] = kept
        if site.cluster.database:
            self._latest[site] = self._accounts[site.cluster.database]
        return self._accounts[site.cluster.database]

    def serve_management(self, site, server):
        self.management[server.host.address] = site, server
        return lambda: self.management.pop(server.host.address)

    def serve_sql(self, site, node):
        self.sql[node.host.address] = site, node
        return lambda: self.sql.pop(node.host.address)

    def validate(self, my_cnf):
        return _finished("unknown variable 'bogus'" if "bogus" in my_cnf else None)

    def initialise(self, site, first_start):
        self.accounts(site)["root", "localhost"] = first_start.root_password
        operator = first_start.operator
        self.accounts(site).setdefault((operator.user, operator.host), operator.password)
        local = first_start.local_operator
        self.local_accounts[site, first_start.pod] = (
            {(local.user, local.host): local.password} if local else {}
        )
        peers = [node.host.pod for node_site, node in self.sql.values() if node_site is site]
        if peers := [pod for pod in peers if pod != first_start.pod]:
            copied = {definition for pod in peers for definition in self.local_definitions.get(pod, ())}
            self.local_definitions[first_start.pod] = sorted(copied)
        database = site.cluster.database
        for name, script in first_start.scripts.items():
            if "bogus" in script:
                return _finished(f"{name}: ERROR 1064: You have an error in your SQL syntax")
            for table in _NDB_TABLE.findall(script):
                database.tables.setdefault(table, frozenset(database.groups.values()))
        return _finished()

    def start_sql(self, site, my_cnf):
        return _finished()


def _finished(failure=None):
    future = Future()
    if failure:
        future.set_exception(SqlStartError(failure))
    else:
        future.set_result(None)
    return future


class ManagementAccess:
    """Pod access for the real management client, so that it speaks the real protocol."""

    def __init__(self, backend):
        self._backend = backend

    def connect(self, pod, port, timeout):
        if pod.ip not in self._backend.management:
            raise ConnectionRefusedError("Connection refused")
        site, server = self._backend.management[pod.ip]
        return _Socket(site, server)


def handshake(connection, credentials):
    """Stands in for OpenSSL's, which would judge the certificates by the real clock."""
    connection.secure(Certificate(credentials.bundle.reveal(), credentials.key.reveal()))
    return connection


class _Socket:
    def __init__(self, site, server):
        self._site, self._server = site, server
        self._session = Session(site.cluster, server)
        self._fault = site.management_fault.get(server.host.pod)
        self._received = b""

    def secure(self, clients):
        servers, now = self._server.host.certificate, self._site.wall_clock()
        if not tls.accepts(clients, servers, now):
            error = ssl.SSLCertVerificationError()
            error.verify_message = "expired, or of an unknown authority"
            raise error
        if not tls.accepts(servers, clients, now):
            raise ssl.SSLError("tlsv1 alert unknown ca")
        self._session.secure()

    def close(self):
        self._session.close()

    def settimeout(self, seconds):
        pass

    def sendall(self, data):
        if self._fault != "silent":
            self._received += b"\x00garbage\n\n" if self._fault else self._session.receive(data)

    def recv(self, size):
        if not self._received:
            raise TimeoutError("timed out")
        data, self._received = self._received[:size], self._received[size:]
        return data


def _shown_by(node):
    return node.client_tls and first_certificate(Sensitive(node.client_tls.loaded.chain))


class MemorySql(Sql):
    def __init__(self, backend):
        self._backend = backend

    def root_hosts(self, login):
        return self._root_hosts(self._log_in(login)[0], login)

    def _root_hosts(self, site, login):
        if login.pod.name in self._backend.missed_root:
            return ("localhost",)
        return tuple(sorted(host for user, host in self._backend.accounts(site) if user == "root"))

    def accounts(self, login):
        site, node = self._server(login)
        if not site.cluster.connected(node):
            return Accounts(are_current=False)
        host = self._matching_host(site, login)
        return Accounts(
            are_current=True,
            root_hosts=self._root_hosts(site, login),
            has_marker=site.cluster.database in self._backend.marked,
            has_local_user=(LOCAL_USER, host) in self._backend.local_accounts[site, login.pod.name],
        )

    def data_node_usage(self, login):
        tables = ndbinfo_rows(self._log_in(login)[0].cluster).values()
        fills = [{row["node_id"]: Fill(row["used"], row["total"]) for row in rows} for rows in tables]
        return tuple(NodeUsage(id, *(each[id] for each in fills)) for id in sorted(fills[0]))

    def connections(self, login):
        self._matching_host(self._server(login)[0], login)
        return Fill(1, 151)

    def ensure_own_accounts(self, login):
        site, _ = self._log_in(login)
        if login.pod.name in self._backend.read_only:
            raise SqlFailed(f"MySQL server {login.pod.name}: error 1290: running with --super-read-only")
        host, password = self._matching_host(site, login), login.password.reveal()
        self._backend.local_accounts[site, login.pod.name].setdefault((LOCAL_USER, host), password)
        self._backend.accounts(site).setdefault((OPERATOR_USER, host), password)
        self._backend.marked.add(site.cluster.database)

    def ensure_root(self, login, host, password, previous_hosts=()):
        accounts = self._backend.accounts(self._log_in(login)[0])
        outdated = sorted({old.lower() for old in previous_hosts} - {host.lower(), "localhost"})
        kept = [accounts.pop(("root", old)) for old in outdated if ("root", old) in accounts]
        accounts.setdefault(("root", host.lower()), kept[0] if kept else password.reveal())
        self._backend.missed_root.discard(login.pod.name)

    def set_root_password(self, login, host, password):
        accounts = self._backend.accounts(self._log_in(login)[0])
        for account in accounts.keys() & {("root", host.lower()), ("root", "localhost")}:
            accounts[account] = password.reveal()

    def certificate(self, login):
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(_shown_by(self._log_in(login)[1]))).hexdigest()

    def reload_certificate(self, login):
        self._log_in(login)[1].client_tls.reload()

    def tables(self, login):
        database = self._log_in(login)[0].cluster.database
        return tuple(
            sorted(
                NdbTable(*name, len(groups) * database.replicas) for name, groups in database.tables.items()
            )
        )

    def local_tables(self, login):
        self._log_in(login)
        return tuple(self._backend.local_tables.get(login.pod.name, ()))

    def local_definitions(self, login):
        self._log_in(login)
        return tuple(self._backend.local_definitions.get(login.pod.name, ()))

    def redistribute(self, login, table):
        site, node = self._log_in(login)
        if site.redistribution == "hangs":
            raise SqlUnreachable("no complete reply in time")
        name = table.schema, table.name
        if site.redistribution == "fails" or name in self._backend.failing_tables:
            return Refusal(Obstacle.OTHER, "error 1296: Got error 827 from NDBCLUSTER")
        if error := engine.refusal_to_reorganize(self._backend.definitions.get(name, "")):
            obstacle = {1511: Obstacle.OWN_PARTITIONS, 1846: Obstacle.NOT_ONLINE}[error[0]]
            return Refusal(obstacle, f"error {error[0]}: {error[1]}")
        if name in site.cluster.database.tables:
            try:
                place_table(site.cluster, node, name)
            except RefusedError as refusal:
                return Refusal(Obstacle.OTHER, f"error 1296: Got error {refusal.code} from NDBCLUSTER")
            site.reorganized.append(f"{table.schema}.{table.name}")
        return None

    def _server(self, login):
        if login.pod.ip not in self._backend.sql:
            raise SqlUnreachable(f"MySQL server {login.pod.name}: cannot connect (Connection refused)")
        site, node = self._backend.sql[login.pod.ip]
        if isinstance(login.pod, SqlAddress) and _shown_by(node) not in map(
            first_certificate, login.pod.certificates
        ):
            raise SqlUntrusted(f"MySQL server {login.pod.name}: it does not show the cluster's certificate")
        return site, node

    def _log_in(self, login):
        site, node = self._server(login)
        if not site.cluster.connected(node):
            raise SqlFailed("error 1296: Got error 4009 'Cluster Failure' from NDBCLUSTER")
        self._matching_host(site, login)
        return site, node

    def _matching_host(self, site, login):
        accounts = self._backend.accounts(site) | self._backend.local_accounts[site, login.pod.name]
        for (user, host), password in accounts.items():
            matches = user == login.user and fnmatchcase(site.client_name, host.replace("%", "*"))
            if matches and password == login.password.reveal():
                return host
        raise SqlDenied(
            f"MySQL server {login.pod.name}: error 1045: "
            f"Access denied for user '{login.user}'@'{site.client_name}'"
        )
