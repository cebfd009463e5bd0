"""`prune`: removes the backups that a schedule no longer keeps, and the logs that only those needed."""

from datetime import timedelta

from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.logs.retention import remove_unneeded
from controller.ndb.backup.schedule import retention
from controller.ndb.backup.schedule.retention import Pruned, PruneRequest
from controller.ndb.backup.stored import catalog
from controller.ndb.backup.stored.inventory import Inventory
from controller.ndb.backup.stored.manifest import new_id

_EXAMPLES = 10
# The deadlines of a backup's phases cannot add up to this, so no pod still writes to such a folder.
_ABANDONED_AFTER = timedelta(days=30)


def run(env: Environment) -> Pruned:
    request, store = env.request(PruneRequest), env.store()
    found = Inventory.of(store)
    newest = next((each for each in found.manifests if each.id == request.newest), None)
    if newest is None or newest.id not in found.intact or newest.schedule != request.schedule:
        problem = f"{store.url} does not hold all of the newest backup, {request.newest}"
        raise Failure("BackupDamaged", f"{problem}, so nothing was removed")
    choice = retention.choose(found.manifests, found.intact, request)
    abandoned = [id for id in found.unfinished if id < new_id(newest.start_time - _ABANDONED_AFTER, "")]
    removed = [*(each.id for each in choice.removed), *abandoned]
    for id in removed:
        catalog.delete_backup(store, id)
        print(f"Removed {store.url}/{catalog.folder_of(id)}", flush=True)
    # What a backup with an unreadable manifest needs is not known.
    logs = {} if found.unreadable else remove_unneeded(store, [*choice.kept, *choice.left_alone])
    remaining = {each.id for each in found.manifests}.union(found.unreadable) - set(removed)
    return Pruned(
        kept=len(choice.kept),
        removed=len(removed),
        removed_bytes=sum(found.sizes[id] for id in removed) + sum(logs.values()),
        left_alone=len(choice.left_alone) + len(found.unreadable),
        examples=tuple(removed[:_EXAMPLES]),
        log_files=len(logs),
        gone=tuple(id for id in request.recorded if id not in remaining),
    )
