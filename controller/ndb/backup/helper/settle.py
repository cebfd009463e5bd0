"""`settle`: after a failure, removes what a backup has left in the store. The request is its id.

If the manifest is there, only the news of the success was lost. The backup then stays, and is reported.
"""

from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.jobs.taking_contract import Summary
from controller.ndb.backup.stored import catalog


def run(env: Environment) -> Summary | None:
    store, id = env.store(), env.request(str)
    if manifest := catalog.read_manifest(store, id):
        return Summary.of(manifest)
    store.delete_folder(catalog.folder_of(id))
    return None
