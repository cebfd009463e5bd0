"""The large parts of the images. They hold nothing of kubestage, so they are cached."""

import configparser
import inspect
import shutil
import sys
import tomllib
from pathlib import Path

from controller.sandbox.servers import Bundle, fetch
from tests.e2e import debian
from tests.e2e.cache import cached
from tests.e2e.images.oci import Layer
from tests.e2e.shell import run

REPOSITORY = Path(__file__).resolve().parents[3]
BASE_PACKAGES = (
    *("base-files", "bash", "dash", "coreutils", "grep", "sed", "mawk", "findutils", "libc-bin", "tzdata"),
    *("python3", "python3-venv", "python3-pip", "busybox-static", "libstdc++6"),
)
MYSQL = Bundle(
    "e2e-mysql", "MySQL's server and clients", ("mysql-server 9.*", "mysql-client 9.*"), ("mysqld", "mysql")
)
MYSQL_PROGRAMS = ("mysqld", "mysql", "mysqladmin", "mysqldump", "mysqlbinlog", "mysql_tzinfo_to_sql")


def base():
    """Debian with Python and pip: what `python:3-slim` is to users. The folder has layer.tar and busybox."""
    return cached("base", (BASE_PACKAGES, inspect.getsource(_fill_base)), _fill_base)


def _fill_base(folder):
    root = folder / "root"
    debian.unpack(BASE_PACKAGES, root, beside_host=False)
    # What the packages' installation scripts, which are not run, would have made.
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    (root / "usr/bin/awk").symlink_to("mawk")
    # Every new MySQL server loads all the time zones that it finds; two continents show that it does.
    for region in (root / "usr/share/zoneinfo").iterdir():
        if region.is_dir() and region.name not in ("Etc", "Europe", "Australia"):
            shutil.rmtree(region)
    run("find", root / "usr/share/zoneinfo", "-xtype", "l", "-delete")
    library = next(root.glob("usr/lib/python3.*")).relative_to(root)
    run(
        "chroot",
        root,
        "/usr/bin/python3",
        "-m",
        "compileall",
        "-q",
        f"/{library}",
        "/usr/lib/python3/dist-packages",
    )
    # The node has no network, so its pip finds the wheels that were downloaded beforehand.
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    (folder / "python-version").write_text(library.name.removeprefix("python"))
    (root / "usr/bin/busybox").rename(folder / "busybox")
    Layer.pack(root, folder / "layer.tar")
    shutil.rmtree(root)


def wheels(source=REPOSITORY):
    """What building and installing that kubestage needs, for the base image's Python."""
    setup = configparser.ConfigParser()
    setup.read(source / "setup.cfg")
    build = tomllib.loads((source / "pyproject.toml").read_text())["build-system"]["requires"]
    requirements = [*setup["options"]["install_requires"].strip().splitlines(), *build]
    python = (base() / "python-version").read_text()

    def download(folder):
        target = [f"--python-version={python}", "--only-binary=:all:", f"--dest={folder}"]
        run(sys.executable, "-m", "pip", "download", "--quiet", *target, *requirements)

    return cached("wheels", (python, requirements), download)


def mysql():
    """The real server and clients, under /opt/mysql."""
    inputs = (MYSQL, MYSQL_PROGRAMS, inspect.getsource(_fill_mysql))
    return Layer(cached("mysql", inputs, _fill_mysql) / "layer.tar")


def _fill_mysql(folder):
    prefix = fetch(MYSQL)
    programs = [f"bin/{name}" for name in MYSQL_PROGRAMS]
    # The packages hold several hundred megabytes that these programs never open.
    linked = run("ldd", *(prefix / program for program in programs)).split()
    libraries = {
        f"lib/{Path(word).name}" for word in linked if word.startswith(str(prefix)) and ".so" in word
    }
    components = [
        path.relative_to(prefix)
        for path in prefix.glob("lib/plugin/component_*.so")
        if "test" not in path.name
    ]
    target = folder / "root/opt/mysql"
    for name in (*programs, *libraries, *components):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(prefix / name, target / name)
    shutil.copytree(prefix / "share/mysql", target / "share/mysql")
    Layer.pack(folder / "root", folder / "layer.tar", "--mode=a+rX")
    shutil.rmtree(folder / "root")
