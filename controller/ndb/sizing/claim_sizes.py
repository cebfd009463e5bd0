"""How much disk a node needs, from its configuration."""

import re
from contextlib import suppress

from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import Spec
from controller.ndb.config import optionfile
from controller.ndb.config.optionfile import MAX_MY_CNF_BYTES
from controller.ndb.config.parameters import Values
from controller.ndb.sizing.memory import parse_size

GIB = 1 << 30

# Logs, the traces of up to 25 crashes, the file system's own share, and small tablespaces made through SQL.
_DATA_NODE_SPARE = 2 * GIB
# A new data directory takes 200 MiB. The rest is for binary logs, temporary tables and logs.
_SQL_SERVER = 4 * GIB

# A file in InitialLogFileGroup or InitialTablespace, such as `data1.dat:1G`.
_FILE_SIZE = re.compile(r":\s*([0-9]+[KMG]?)\s*(?:;|$)", re.IGNORECASE)


def needed(spec: Spec, node_type: NodeType) -> int:
    """The bytes of disk that a node needs, rounded up to whole GiB as many provisioners would round them."""
    exact = _data_node(spec) if node_type is NodeType.DATA else _sql_server(spec.mysql_node.my_cnf)
    return -(-exact // GIB) * GIB


def _data_node(spec: Spec) -> int:
    values = Values("ndbd", spec.data_node.config)
    number = values.number
    # Checkpoints keep up to two copies of the rows on disk, and a backup writes a third.
    rows = 3 * (number("DataMemory") + number("IndexMemory"))
    redo_log = number("NoOfFragmentLogParts") * number("NoOfFragmentLogFiles") * number("FragmentLogFileSize")
    files = f"{values.text('InitialLogfileGroup')};{values.text('InitialTablespace')}"
    disk_data = sum(map(parse_size, _FILE_SIZE.findall(files)))
    return rows + redo_log + disk_data + _DATA_NODE_SPARE


def _sql_server(my_cnf: str) -> int:
    settings = {}
    if len(my_cnf) <= MAX_MY_CNF_BYTES:
        with suppress(optionfile.OptionFileError):
            settings = {setting.name: setting.value for setting in optionfile.parse(my_cnf).settings}
    return _SQL_SERVER + parse_size(settings.get("innodb-redo-log-capacity") or "")
