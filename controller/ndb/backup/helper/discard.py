"""`discard`: removes one backup from the store, whether it is complete or not. The request is its id."""

from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.stored import catalog


def run(env: Environment) -> None:
    catalog.delete_backup(env.store(), env.request(str))
