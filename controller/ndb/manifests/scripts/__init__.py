"""The scripts that run in a cluster's pods.

They may use bash's builtins and the few programs that Oracle's image is known to have: `awk`, `getent`, `rm`
and the MySQL and NDB clients.

A line such as `source management.bash` is replaced by that file. Scripts are refreshed under running pods, which
mount only the files that their template named, so each script must be self-contained.
"""

import re
from functools import cache
from importlib.resources import files

_INCLUDE = re.compile(r"^source (\w+\.bash)\n", re.MULTILINE)


def load() -> dict[str, str]:
    """Each script's text by its file name, which begins with the node type that mounts it."""
    return dict(_read())


def whole(name: str) -> str:
    """One script with its includes. A Job's script ends in `.bash`, which keeps it out of the ConfigMap."""
    return _INCLUDE.sub(lambda line: whole(line[1]), (files(__name__) / name).read_text("utf-8"))


@cache
def _read() -> tuple[tuple[str, str], ...]:
    names = sorted(file.name for file in files(__name__).iterdir() if file.name.endswith(".sh"))
    return tuple((name, whole(name)) for name in names)
