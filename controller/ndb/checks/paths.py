"""Where a user's path leads in a pod. Only the data directory is on a volume that outlasts the container."""

from pathlib import PurePosixPath

from controller.ndb.api.names import DATA_DIRECTORY

OFF_THE_VOLUME = f"is not on the pod's volume, {DATA_DIRECTORY}"


def depth_on_volume(path: str) -> int | None:
    """How many levels below the data directory a path lies, or None if it may lie elsewhere.

    A relative path starts at the data directory. One with `..` is never followed, since it may pass a link.
    """
    whole = PurePosixPath(DATA_DIRECTORY, path)
    if path.startswith("~") or ".." in whole.parts or not whole.is_relative_to(DATA_DIRECTORY):
        return None
    return len(whole.relative_to(DATA_DIRECTORY).parts)
