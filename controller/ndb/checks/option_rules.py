"""The options of a `myCnf` that would undo what the operator, the probes or the Services rely on."""

from controller.ndb.api.names import DATA_DIRECTORY, NodeType
from controller.ndb.checks import paths
from controller.ndb.config.optionfile import Setting

_PORT = str(NodeType.SQL.port)

# Options that the operator sets, each with the values that a user may give because they change nothing.
_MANAGED = {
    "port": (_PORT,),
    "bind-address": ("*", "0.0.0.0", "::"),
    "datadir": (DATA_DIRECTORY, f"{DATA_DIRECTORY}/"),
    "user": ("mysql",),
    "chroot": (),
    "ndb-connectstring": (),
    "ndb-mgmd-host": (),
    "ndb-nodeid": (),
    "ndb-cluster-connection-pool": (),
    "ndb-cluster-connection-pool-nodeids": (),
}
# Options that must be off, each with the harm that it would do.
_MUST_BE_OFF = {
    name: effect
    for effect, names in {
        "would cut the server off from its Services": "skip-networking offline-mode",
        "would turn off the accounts and the network": "skip-grant-tables",
        "would keep the server from taking writes, the operator's included": (
            "super-read-only innodb-read-only transaction-read-only innodb-force-recovery"
        ),
        "would end the server's container as soon as it starts": (
            "daemonize initialize initialize-insecure validate-config help version "
            "keyring-migration-source keyring-migration-destination"
        ),
        "would let the passwords of the operator and the probes expire": "default-password-lifetime",
        "would keep the operator from setting root's password again": (
            "password-history password-reuse-interval"
        ),
        "would make tables that lose their rows when the cluster stops": (
            "ndb-table-no-logging ndb-table-temporary"
        ),
    }.items()
    for name in names.split()
}
_LOG_FILTERS = ("binlog-do-db", "binlog-ignore-db", "ndb-log-row-slice-count")
_ENGINES = ("ndbcluster", "ndbinfo")
_ENGINE_NAMES = {"ndb", "ndbcluster", "ndbinfo", "innodb"}
_DIRECTORIES = ("innodb-data-home-dir", "innodb-log-group-home-dir")
# The server creates these two.
_DIRECTORIES_MADE = ("innodb-doublewrite-dir", "innodb-undo-directory")
_LOGS = ("log-error", "general-log-file", "slow-query-log-file")
_FILES = ("log-bin", "log-bin-index", "relay-log", "relay-log-index", "log-tc", *_LOGS)


def problem(setting: Setting) -> str:
    """What is wrong with an option, if anything. The text follows the option's name, and never repeats its value."""
    name, value = setting.name, (setting.value or "").lower()
    if name.startswith("!"):
        return "reads options that cannot be checked; write them here"
    if name in _MANAGED and setting.value not in _MANAGED[name]:
        return "is set by the operator"
    if name in _MUST_BE_OFF and not setting.is_off:
        return _MUST_BE_OFF[name]
    if name in _ENGINES and setting.value is not None and value not in ("1", "on", "true", "force"):
        return "must stay on, since the probes and the operator use it"
    if name == "disabled-storage-engines" and _ENGINE_NAMES & {engine.strip() for engine in value.split(",")}:
        return "names an engine that the server needs"
    if name in ("admin-port", "mysqlx-port") and value == _PORT:
        return "takes the port of the server's Services"
    if name == "socket" and not value.startswith("/"):
        return "must be an absolute path, or the probe would not find it"
    if name == "ndb-mgm-tls" and value != "relaxed":
        return "is set by the operator; use spec.tls.enabled"
    return _path_problem(name, setting.value or "")


def archiving_problem(setting: Setting) -> str:
    """Like `problem`, for a cluster whose binary log is archived."""
    name = setting.name
    is_turned_off = name in ("log-bin", "ndb-log-bin", "server-id") and setting.is_off
    if is_turned_off or name in _LOG_FILTERS:
        return "would leave changes out of the log that backup.archiveLogs keeps"
    return ""


def _path_problem(name: str, value: str) -> str:
    if name == "innodb-data-file-path":
        named, deepest = [file.partition(":")[0] for file in value.split(";")], 1
    elif name in _FILES and not (name in _LOGS and value in ("/dev/stderr", "/dev/stdout")):
        named, deepest = [value], 1
    elif name in _DIRECTORIES + _DIRECTORIES_MADE:
        named, deepest = [value], int(name in _DIRECTORIES_MADE)
    else:
        return ""
    for depth in map(paths.depth_on_volume, named):
        if depth is None:
            return paths.OFF_THE_VOLUME
        if depth > deepest:
            return f"needs a directory below {DATA_DIRECTORY}, which a new volume lacks"
    return ""
