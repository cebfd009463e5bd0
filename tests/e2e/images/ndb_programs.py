"""NDB's own programs, built once from Debian's source package. No package of them exists for the base image."""

import re
import shutil
import subprocess
import sys
from collections import deque

from tests.e2e import debian
from tests.e2e.cache import cached
from tests.e2e.node.machine import NodeError, check_machine
from tests.e2e.shell import CommandFailed, run

SOURCE_PACKAGE = "mysql-9.7"
PROGRAMS = ("ndb_mgmd", "ndbmtd", "ndb_mgm", "ndb_config", "ndb_restore")
BUILD_PACKAGES = (
    *("g++", "cmake", "ninja-build", "bison", "pkg-config", "rpcsvc-proto"),
    *("libssl-dev", "libncurses-dev", "libtirpc-dev", "zlib1g-dev"),
)
LEFT_OUT = (
    *("NDB_JAVA", "NDB_TEST", "NDBAPI_EXAMPLES", "UNIT_TESTS", "ROUTER", "MYSQLX"),
    *("AUTHENTICATION_CLIENT_PLUGINS", "LTO"),
)
# Unoptimised, ndb_mgmd can take half a minute to read config.ini. Higher levels only lengthen the build.
COMPILER_FLAGS = "-O1 -DNDEBUG"
CMAKE_OPTIONS = (
    *("-GNinja", "-DCMAKE_C_COMPILER=gcc", "-DCMAKE_CXX_COMPILER=g++", "-DCMAKE_BUILD_TYPE=Release"),
    *(f"-DCMAKE_{language}_FLAGS_RELEASE={COMPILER_FLAGS}" for language in ("C", "CXX")),
    *("-DWITH_NDB=ON", "-DWITH_CURL=0", "-DWITH_FIDO=none"),
    *(f"-DWITH_{part}=OFF" for part in LEFT_OUT),
)


def programs():
    """The folder that holds the programs."""
    return cached("ndb-programs", (SOURCE_PACKAGE, PROGRAMS, CMAKE_OPTIONS), _build)


def _build(folder):
    work = folder / "work"
    source, build = work / "source", work / "build"
    source.mkdir(parents=True)
    _report(f"downloading Debian's source package {SOURCE_PACKAGE} (430 MB) and the build tools")
    archive = debian.download_source(SOURCE_PACKAGE, work)
    tools = debian.host_tools(BUILD_PACKAGES)
    _report(f"configuring {archive.name}")
    run("tar", "--extract", "--file", archive, "--strip-components=1", "--directory", source)
    run(*_with_tools(tools), "cmake", "-S", source, "-B", build, *CMAKE_OPTIONS)
    _compile([*_with_tools(tools), "ninja", "-C", build, *PROGRAMS])
    for name in PROGRAMS:
        run(*_with_tools(tools), "strip", "-o", folder / name, build / "runtime_output_directory" / name)
    shutil.rmtree(work)


def _with_tools(tools):
    """A command prefix under which /usr also holds the tools, so that nothing is installed on the host."""
    script = 'mount -n -t overlay overlay -o "lowerdir=/usr:$1/usr" /usr && shift && exec "$@"'
    return ["unshare", "--mount", "env", "PATH=/usr/sbin:/usr/bin", "sh", "-c", script, "with-tools", tools]


def _compile(argv):
    last_lines = deque(maxlen=40)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, text=True, errors="replace", **streams) as ninja:
        for line in ninja.stdout:
            last_lines.append(line)
            if (step := re.match(r"\[(\d+)/(\d+)\]", line)) and int(step[1]) % 25 == 1:
                _report(f"compiling, step {step[1]} of {step[2]}")
    if ninja.returncode:
        raise CommandFailed(f"building NDB failed:\n{''.join(last_lines)}")


def _report(text):
    print(f"NDB: {text}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        check_machine()
        programs()
    except (NodeError, CommandFailed) as error:
        sys.exit(str(error))
