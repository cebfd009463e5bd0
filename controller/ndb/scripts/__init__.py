"""The scripts that run in a cluster's pods.

They may use bash's builtins and the few programs that Oracle's image is known to have: `awk`, `getent`, `rm`
and the MySQL and NDB clients.
"""

from functools import cache
from importlib.resources import files


def load() -> dict[str, str]:
    """Each script's text by its file name, which begins with the node type that mounts it."""
    return dict(_read())


@cache
def _read() -> tuple[tuple[str, str], ...]:
    scripts = (file for file in files(__name__).iterdir() if file.name.endswith(".sh"))
    return tuple(sorted((file.name, file.read_text(encoding="utf-8")) for file in scripts))
