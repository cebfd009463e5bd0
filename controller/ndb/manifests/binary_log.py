"""What a SQL server and its scripts are told when the cluster's log is archived."""

from controller.kube.quantity import parse_quantity
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import Spec
from controller.ndb.config import optionfile

_FILE_BYTES = 32 << 20
_ROOM_WITHOUT_CLAIM = 1 << 30
_FEWEST_FILES = 2
# The archiver reads only events that have a checksum and are not compressed.
_READABLE = (
    "--ndb-log-bin=ON",
    "--binlog-checksum=CRC32",
    "--ndb-log-transaction-compression=OFF",
    "--binlog-transaction-compression=OFF",
)
# Small files can be removed soon. The index serves only replicas, and makes removing them slow.
_SHORT_LIVED = (f"--max-binlog-size={_FILE_BYTES}", "--ndb-log-binlog-index=OFF")


def is_ours(spec: Spec) -> bool:
    """A user whose myCnf turns the log on has other readers, and decides how long its files are kept."""
    settings = optionfile.parse(spec.mysql_node.my_cnf).settings
    return all(setting.name != "ndb-log-bin" for setting in settings)


def options(spec: Spec) -> tuple[str, ...]:
    if not spec.archives_logs:
        return ()
    return _READABLE + (_SHORT_LIVED if is_ours(spec) else ())


def probe_arguments(spec: Spec) -> tuple[str, ...]:
    """The most files that the server keeps, archived or not: a quarter of its claim."""
    if not spec.archives_logs or not is_ours(spec):
        return ()
    claim = spec.claim(NodeType.SQL)
    room = (
        int(parse_quantity(claim["resources"]["requests"]["storage"])) // 4 if claim else _ROOM_WITHOUT_CLAIM
    )
    return (str(max(room // _FILE_BYTES, _FEWEST_FILES)),)


def stop_arguments(spec: Spec) -> tuple[str, ...]:
    return ("fence",) if spec.archives_logs else ()
