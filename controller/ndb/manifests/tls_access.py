"""The volumes, mounts and arguments with which a pod's programs use the cluster's TLS."""

from dataclasses import dataclass

from controller.ndb.api.names import (
    NDB_API_CERTIFICATE,
    NDB_API_KEY,
    NDB_TLS_DIRECTORY,
    PEERS_AUTHORITY,
    SQL_TLS_DIRECTORY,
    Names,
    NodeType,
)
from controller.ndb.plan.stored import Plan
from informers import Manifest

# NDB looks for a certificate and a key under a name that depends on the program.
_PROGRAMS = ("ndb-mgm-server", "ndb-data-node", "ndb-api")
# MySQL reloads only a certificate that its own list of authorities vouches for.
_SERVER_FILES = {"cert": "tls.crt", "key": "tls.key", "ca": "ca.crt"}


@dataclass(frozen=True)
class Access:
    """What to add to a pod, to its container and to the program's command line. It holds no text of the user's."""

    volumes: tuple[Manifest, ...] = ()
    mounts: tuple[Manifest, ...] = ()
    arguments: tuple[str, ...] = ()

    def __add__(self, other: "Access") -> "Access":
        return Access(
            self.volumes + other.volumes, self.mounts + other.mounts, self.arguments + other.arguments
        )


def for_ndb_tools(names: Names, plan: Plan) -> Access:
    """For ndb_restore, ndb_mgm and other NDB API programs."""
    if not plan.tls.certificate:
        return Access()
    files = {name: name for name in (NDB_API_CERTIFICATE, NDB_API_KEY)}
    return _ndb(plan, _secret(names.api_certificate_secret, files))


def for_sql_clients(names: Names, plan: Plan) -> Access:
    """For mysql, mysqldump and mysqlbinlog. They verify the server once every server has its certificate."""
    if not plan.has_sql_certificates:
        return Access()
    source = _secret(names.sql_authority_secret, {"ca.crt": "ca.crt"})
    return _sql(source, "--ssl-mode=VERIFY_CA", f"--ssl-ca={SQL_TLS_DIRECTORY}/ca.crt")


def for_node(names: Names, plan: Plan) -> Access:
    """For a node, its probes and its initializer. The entries never change, so a container restarts as it started."""
    tls = plan.tls
    if not tls.certificate:
        return Access()
    files = {f"{program}-cert": tls.bundle for program in _PROGRAMS}
    files |= {f"{program}-private-key": tls.key for program in _PROGRAMS}
    return _ndb(plan, _secret(names.certificates_secret, files))


def for_sql_port(names: Names, plan: Plan, node_type: NodeType) -> Access:
    """For a SQL server, and for a data pod's initializer, which logs in to one. The kubelet updates these files."""
    if not plan.tls.sql or node_type is NodeType.MANAGEMENT:
        return Access()
    if node_type is NodeType.DATA:
        return _sql(
            _secret(names.sql_certificate_secret, {PEERS_AUTHORITY: PEERS_AUTHORITY}) | {"optional": True}
        )
    files = (f"--ssl-{option}={SQL_TLS_DIRECTORY}/{file}" for option, file in _SERVER_FILES.items())
    demand = ("--require-secure-transport=ON",) if plan.spec.mysql_node.tls.required else ()
    return _sql({"secretName": names.sql_certificate_secret}, *files, *demand)


def _ndb(plan: Plan, source: Manifest) -> Access:
    # Otherwise a program falls back to plain text, and would take its configuration from an impostor.
    strict = ("--ndb-mgm-tls=strict",) if plan.tls.mode == "required" else ()
    arguments = (f"--ndb-tls-search-path={NDB_TLS_DIRECTORY}", *strict)
    return _access("ndb-tls-vol", NDB_TLS_DIRECTORY, source, arguments)


def _sql(source: Manifest, *arguments: str) -> Access:
    return _access("sql-tls-vol", SQL_TLS_DIRECTORY, source, arguments)


def _access(volume: str, path: str, source: Manifest, arguments: tuple[str, ...]) -> Access:
    return Access(({"name": volume, "secret": source},), ({"name": volume, "mountPath": path},), arguments)


def _secret(name: str, files: dict[str, str]) -> Manifest:
    return {"secretName": name, "items": [{"key": key, "path": path} for path, key in files.items()]}
