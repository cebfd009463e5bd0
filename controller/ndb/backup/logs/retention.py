"""Which of the archived logs no kept backup needs."""

from collections.abc import Collection, Mapping, Sequence

from controller.ndb.backup.logs import archive, windows
from controller.ndb.backup.logs.archive import Head
from controller.ndb.backup.stored.manifest import BackupManifest
from controller.ndb.backup.stored.store import Store


def unneeded(
    incarnation: str, head: Head, paths: Collection[str], kept: Sequence[BackupManifest]
) -> list[str]:
    """Those of one incarnation's `paths` that may go, oldest first."""
    if not kept:
        return []
    own = [backup for backup in kept if backup.incarnation == incarnation]
    since = min(map(windows.needed_since, own or kept))
    if not own:
        # A later incarnation may be running, and its first backup may be under way.
        return sorted(paths) if head.spans and head.through < since else []
    listed = archive.segments_in(paths)
    needed = archive.segments_since(head, listed, since)
    return sorted(each.path for each in listed if needed and each.after < needed[0].after)


def remove_unneeded(store: Store, kept: Sequence[BackupManifest]) -> Mapping[str, int]:
    """Returns the size of each file that it has removed."""
    removed = {}
    for incarnation in store.folders(archive.LOGS):
        # Read before the listing, which then has every segment that it names.
        if head := archive.read_head(store, incarnation):
            sizes = store.files(archive.folder_of(incarnation))
            for path in unneeded(incarnation, head, sizes, kept):
                store.delete(path)
                removed[path] = sizes[path]
    return removed
