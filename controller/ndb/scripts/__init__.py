"""The scripts that run in a cluster's pods.

They may use bash's builtins and the few programs that Oracle's image is known to have: `awk`, `getent`, `rm`
and the MySQL and NDB clients.

A line `source management.bash` is replaced by that file. Scripts are refreshed under running pods, which
mount only the files that their template named, so each script must be whole in itself.
"""

from functools import cache
from importlib.resources import files


def load() -> dict[str, str]:
    """Each script's text by its file name, which begins with the node type that mounts it."""
    return dict(_read())


@cache
def _read() -> tuple[tuple[str, str], ...]:
    folder = files(__name__)
    shared = (folder / "management.bash").read_text(encoding="utf-8")
    texts = ((file.name, file.read_text("utf-8")) for file in folder.iterdir() if file.name.endswith(".sh"))
    return tuple(sorted((name, text.replace("source management.bash\n", shared)) for name, text in texts))
