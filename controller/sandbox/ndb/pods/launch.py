"""Reads what a container is told to run, in the Go operator's pods and in ours."""

import posixpath
import re
import shlex
from dataclasses import dataclass, replace

from controller.kube.quantity import parse_quantity
from controller.sandbox.ndb.model.state import Host
from controller.sandbox.workload import Container, Manifest

CLUSTER_LABEL = "mysql.oracle.com/v1"

_SHELLS = ("/bin/bash", "bash")
_FILE_CONTENT = re.compile(r"\$\(cat ([^)]+)\)")
_DAEMONS = re.compile(r"\b(ndb_mgmd|ndbmtd|mysqld) -")
_USES_CONNECT_STRING = re.compile(r"ndb_mgm .*NDB_CONNECTSTRING")
_VERSION = re.compile(r":(\d+)\.(\d+)\.(\d+)[^/]*$")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0]) if self.words else ""

    @property
    def wrapped(self) -> "Command":
        """The command that a script was given to run."""
        return Command(self.words[1:])

    def option(self, *names: str) -> str | None:
        """The value of `--name=value` or `-n value`."""
        for word, following in zip(self.words, (*self.words[1:], ""), strict=True):
            name, equals, value = word.partition("=")
            if name in names:
                return value if equals else following
        return None

    def numbers(self, name: str) -> tuple[int, ...]:
        return tuple(int(word) for word in (self.option(name) or "").split(",") if word.isdecimal())


def is_ndb_pod(pod: Manifest) -> bool:
    commands = (" ".join(container.get("command", ())) for container in pod["spec"]["containers"])
    return CLUSTER_LABEL in pod["metadata"].get("labels", {}) and any(map(_DAEMONS.search, commands))


def command_of(container: Container) -> Command:
    """The container's command, without the shells and `exec` that wrap it."""
    words = list(container.argv)
    if len(words) == 3 and words[0] in _SHELLS and re.fullmatch(r"-\w*c\w*", words[1]):
        line = _FILE_CONTENT.sub(lambda match: text(container, match[1]) or "", words[2])
        shell = shlex.shlex(line, posix=True, punctuation_chars=";")
        shell.whitespace_split = True
        words = list(iter(lambda: shell.get_token() or ";", ";"))
    while words and words[0] in ("exec", *_SHELLS):
        words.pop(0)
    return Command(tuple(words))


def text(container: Container, path: str) -> str | None:
    content = container.files.read(path)
    return None if content is None else content.decode(errors="replace")


def host_of(container: Container) -> Host:
    spec = container.pod["spec"]
    name = f"{spec.get('hostname', container.pod_name)}.{spec.get('subdomain', '')}.{container.namespace}.svc"
    limit = container.spec.get("resources", {}).get("limits", {}).get("memory")
    host = Host(container.pod_name, name, container.pod_ip, memory_limit=limit and int(parse_quantity(limit)))
    if version := _VERSION.search(container.image):
        return replace(host, version=(int(version[1]), int(version[2]), int(version[3])))
    return host


def servers_in(connect_string: str | None) -> tuple[str, ...]:
    parts = (connect_string or "").split(",")
    return tuple(part.partition(":")[0] for part in parts if part and not part.startswith("nodeid="))


def has_probe_script(container: Container) -> bool:
    """False if the startup probe names a script that is not mounted, and so can never pass."""
    return all(container.files.read(script) is not None for script in _probe_scripts(container))


def probe_uses_connect_string(container: Container) -> bool:
    """Whether the startup probe gives ndb_mgm the whole connect string, and so hangs on a frozen first server."""
    return any(_USES_CONNECT_STRING.search(text(container, path) or "") for path in _probe_scripts(container))


def _probe_scripts(container: Container) -> list[str]:
    words = container.spec.get("startupProbe", {}).get("exec", {}).get("command", ())
    return [word for word in words if word.endswith(".sh")]


def has_stop_hook(container: Container) -> bool:
    words = container.spec.get("lifecycle", {}).get("preStop", {}).get("exec", {}).get("command", ())
    return any(word.endswith("mgmd-stop.sh") and container.files.read(word) is not None for word in words)


def is_on_a_claim(container: Container, path: str) -> bool:
    names = {mount["name"] for mount in container.spec.get("volumeMounts", ()) if mount["mountPath"] == path}
    volumes = container.pod["spec"].get("volumes", ())
    return any(volume["name"] in names and "persistentVolumeClaim" in volume for volume in volumes)
