"""The NDB test image: MySQL's server and clients and NDB's programs, all unchanged, laid out as Oracle's are."""

import shutil

from tests.e2e.images import layers, ndb_programs
from tests.e2e.images.build import import_from_buildah, load, scratch
from tests.e2e.images.oci import Layer

NDB_IMAGE = "localhost/ndb:e2e"

NDB_PROGRAMS = ("usr/sbin/ndb_mgmd", "usr/sbin/ndbmtd", "usr/bin/ndb_mgm", "usr/bin/ndb_restore")
# The whole PATH. Oracle's image is known to have these, so a script that calls anything else fails here.
ON_PATH = {
    **{name: f"/usr/bin/{name}" for name in ("bash", "getent", "awk", "sed", "grep", "cat", "rm")},
    **{name: f"/usr/bin/{name}" for name in ("ndb_mgm", "ndb_restore")},
    **{name: f"/opt/mysql/bin/{name}" for name in layers.MYSQL_PROGRAMS},
}
MY_CNF = """\
[mysqld]
host-cache-size=0
skip-name-resolve
datadir=/var/lib/mysql
socket=/var/lib/mysql/mysql.sock
secure-file-priv=/var/lib/mysql-files
user=mysql
pid-file=/var/run/mysqld/mysqld.pid
"""
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nmysql:x:27:27::/var/lib/mysql:/bin/false\n",
    "etc/group": "root:x:0:\nmysql:x:27:\n",
    "etc/my.cnf": MY_CNF,
}
FOLDERS_OF_MYSQL = ("var/lib/mysql", "var/lib/mysql-files", "var/run/mysqld")


def load_built_image(node):
    folder = scratch(node)
    root = folder / "root"
    for name in ("etc", "usr/sbin", "usr/bin", "opt/bin", *FOLDERS_OF_MYSQL):
        (root / name).mkdir(parents=True)
    for name in FOLDERS_OF_MYSQL:
        shutil.chown(root / name, 27, 27)
    for path, text in FILES.items():
        (root / path).write_text(text)
    for path in NDB_PROGRAMS:
        shutil.copy(ndb_programs.programs() / path.rpartition("/")[2], root / path)
    for name, target in ON_PATH.items():
        (root / "opt/bin" / name).symlink_to(target)
    contents = [
        Layer(layers.base() / "layer.tar"),
        layers.mysql(),
        Layer.pack(root, folder / "layer.tar", "--mode=a+rX"),
    ]
    # Oracle's programs are compiled with this socket as their default.
    load(node, NDB_IMAGE, contents, Env=["PATH=/opt/bin", "MYSQL_UNIX_PORT=/var/lib/mysql/mysql.sock"])


def load_saved_image(node, archive):
    """An image that `docker save` wrote, such as Oracle's. The node has no network to pull one."""
    # Copied, since the node hides some of the host's folders.
    copy = shutil.copy(archive, scratch(node) / "saved.tar")
    image_id = node.run("buildah", "pull", "--quiet", f"docker-archive:{copy}").strip()
    import_from_buildah(node, image_id, NDB_IMAGE)
