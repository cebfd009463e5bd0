"""Decides whether a data node can start on its files, and whether a stopped cluster can start."""

from collections.abc import Collection

from controller.sandbox.ndb.model.config import DATA, NO_GROUP, Config, NodeConfig
from controller.sandbox.ndb.model.failures import FAILED_CHECK, error_exit
from controller.sandbox.ndb.model.state import Database, DataNode, Exit, Files

# Changing one of these makes a node's files unusable. A real node tolerates a changed
# NoOfFragmentLogFiles while its log is nearly empty, but nobody should rely on that.
_LAYOUT = (
    "BackupDataDir",
    "DataDir",
    "Diskless",
    "EncryptedFileSystem",
    "FileSystemPath",
    "FileSystemPathDD",
    "FileSystemPathDataFiles",
    "FileSystemPathUndoFiles",
    "FragmentLogFileSize",
    "InitFragmentLogFiles",
    "NoOfFragmentLogFiles",
    "NoOfFragmentLogParts",
    "NoOfReplicas",
)


def write_files(database: Database, config: NodeConfig, password: str | None) -> Files:
    layout = {name: config.values.get(name, "") for name in _LAYOUT}
    return Files(database, config.id, layout, password if layout["EncryptedFileSystem"] else None)


def unreadable(files: Files, config: NodeConfig, password: str | None) -> Exit | None:
    """The exit of a node that cannot read `files` with this configuration and password, or None if it can."""
    if files.node_id != config.id:
        return error_exit(FAILED_CHECK, f"the file system is that of node {files.node_id}")
    wanted = write_files(files.database, config, password)
    for name, value in wanted.layout.items():
        if files.layout[name] != value:
            return error_exit(2350, f"{name} has changed, which needs an initial restart of the node")
    if files.password != wanted.password:
        return error_exit(2815, "the file system cannot be decrypted with this password")
    return None


class StartFailedError(Exception):
    """A cold start has failed. Every waiting node exits with error 2353 and this message."""


def cold_start(waiting: Collection[DataNode], config: Config, *, timed_out: bool) -> Database | None:
    """The database that the waiting nodes start with, or None while they wait for others."""
    present = {node.node_id for node in waiting}
    found = {node.node_id: node.volume.files.database for node in waiting if node.volume.files}
    if not found:
        groups = {node.id: node.group for node in config.of_type(DATA) if node.group != NO_GROUP}
        return Database(config.replicas, groups) if groups and present >= set(groups) else None
    database = found[min(found)]
    if any(other is not database for other in found.values()):
        raise StartFailedError("the nodes' files belong to different clusters")
    if not present >= set(database.groups) and not timed_out:
        return None
    for group in sorted(set(database.groups.values())):
        if found.keys().isdisjoint(database.members(group)):
            raise StartFailedError(f"no node of node group {group} is here with its files")
    return database if _cannot_be_split(database, present) or _may_start_split(config) else None


def _cannot_be_split(database: Database, present: set[int]) -> bool:
    """Whether the absent nodes could not be running as a cluster of their own."""
    has_a_whole_group = any(present >= set(database.members(group)) for group in database.groups.values())
    return has_a_whole_group or 2 * len(present & database.groups.keys()) > len(database.groups)


def _may_start_split(config: Config) -> bool:
    """Whether half of a cluster may start alone. By default it waits for the other half for ever."""
    return bool(config.of_type(DATA)[0].values["StartPartitionedTimeout"])
