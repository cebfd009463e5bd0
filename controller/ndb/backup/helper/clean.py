"""`clean`: after a failure, stops NDB's backup and removes its files from one data node's volume."""

from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.helper.native import NativeBackup
from controller.ndb.backup.helper.node_files import NodeFiles
from controller.ndb.backup.jobs.taking_contract import DATA, NodeRequest


def run(env: Environment) -> None:
    request = env.request(NodeRequest)
    NativeBackup(env, request.native).abort()
    NodeFiles(env.path(DATA), request.folder, request.native.id).remove(request.native.id, keep_mark=True)
