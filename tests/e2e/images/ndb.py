"""The NDB test image: MySQL's real server and clients, and stand-ins for the cluster's own programs."""

import shutil

from tests.e2e.images import layers
from tests.e2e.images.build import load, scratch
from tests.e2e.images.oci import Layer

NDB_IMAGE = "localhost/ndb:e2e"

# The whole PATH. Oracle's image is known to have these, so a script that calls anything else fails here.
ON_PATH = {
    **{name: f"/usr/bin/{name}" for name in ("bash", "getent", "awk", "sed", "grep", "cat", "rm", "ndb_mgm")},
    **{name: f"/opt/mysql/bin/{name}" for name in ("mysql", "mysqladmin", "mysql_tzinfo_to_sql")},
    "mysqld": "/usr/sbin/mysqld",
}
STAND_INS = ("usr/sbin/ndb_mgmd", "usr/sbin/ndbmtd", "usr/sbin/mysqld", "usr/bin/ndb_mgm")
MODULES = ("controller/sandbox/ndb", "tests/e2e/images/stand_ins")
LAUNCHER = """\
#!/usr/bin/python3 -IS
import sys
sys.path.append("/opt/stand-ins")
from tests.e2e.images.stand_ins.{name} import main
main()
"""
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nmysql:x:27:27::/var/lib/mysql:/bin/false\n",
    "etc/group": "root:x:0:\nmysql:x:27:\n",
    "etc/engine.sql": (
        "SET sql_log_bin = 0;\n"
        "CREATE USER IF NOT EXISTS engine@localhost;\n"
        "GRANT REPLICATION_SLAVE_ADMIN ON *.* TO engine@localhost;\n"
    ),
    "var/lib/mysql-files/.keep": "",
}


def load_ndb_image(node):
    folder = scratch(node)
    root = folder / "root"
    launchers = {path: LAUNCHER.format(name=path.rpartition("/")[2]) for path in STAND_INS}
    for path, text in (FILES | launchers).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
        (root / path).chmod(0o755 if path in launchers else 0o644)
    for module in MODULES:
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(layers.REPOSITORY / module, root / "opt/stand-ins" / module, ignore=skipped)
    (root / "opt/bin").mkdir()
    for name, target in ON_PATH.items():
        (root / "opt/bin" / name).symlink_to(target)
    contents = [
        Layer(layers.base() / "layer.tar"),
        layers.mysql(),
        Layer.pack(root, folder / "layer.tar", "--mode=a+rX"),
    ]
    load(node, NDB_IMAGE, contents, Env=["PATH=/opt/bin"])
