"""Everything that a store holds of one cluster's backups, good or not."""

from collections import Counter
from dataclasses import dataclass, field

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.manifest import BACKUPS, BackupManifest
from controller.ndb.backup.stored.store import Store


@dataclass
class Inventory:
    #: Oldest first.
    manifests: list[BackupManifest] = field(default_factory=list)
    #: The ids of those whose files are all there, with the right sizes. No file is read.
    intact: set[str] = field(default_factory=set)
    #: Folders without a manifest.
    unfinished: list[str] = field(default_factory=list)
    #: Why a manifest cannot be read, by id.
    unreadable: dict[str, str] = field(default_factory=dict)
    #: The bytes in each folder.
    sizes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, store: Store) -> "Inventory":
        found = cls()
        for id in catalog.backup_ids(store):
            found._read(store, id)
        # A manifest is written last, so this later listing has every file of each one that was read.
        files = store.files(BACKUPS)
        for path, size in files.items():
            found.sizes[path.split("/")[1]] += size
        for manifest in found.manifests:
            folder = catalog.folder_of(manifest.id)
            if all(files.get(f"{folder}/{file.path}") == file.size for file in manifest.files):
                found.intact.add(manifest.id)
        return found

    def _read(self, store: Store, id: str) -> None:
        try:
            manifest = catalog.read_manifest(store, id)
        except Failure as failure:
            if failure.reason not in ("BackupDamaged", "NewerFormat"):
                raise
            self.unreadable[id] = failure.message
            return
        if manifest is None:
            self.unfinished.append(id)
        else:
            self.manifests.append(manifest)
