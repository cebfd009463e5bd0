"""Downloads and base layers, kept between runs. Nothing here depends on kubestage's source."""

import fcntl
import hashlib
import shutil

from controller.sandbox.servers import cache_directory


def cached(name, inputs, fill):
    """The folder that `fill(folder)` made for these inputs. One that was left half made is made again."""
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    folder = cache_directory() / "e2e" / f"{name}-{digest}"
    complete = folder / ".complete"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
