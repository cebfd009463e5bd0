"""A data node's memory use, and the exit codes and termination messages of its failures."""

from controller.sandbox.ndb.model.config import NodeConfig
from controller.sandbox.ndb.model.state import Exit

OUT_OF_MEMORY = Exit(137, "[ndbd] INFO     -- Started thread, index = 20", reason="OOMKilled")
FAILED_CHECK = 2341
DATA_DOES_NOT_FIT = Exit(
    255,
    "restore.cpp",
    error=FAILED_CHECK,
    logged="(1)tab(13,0),row(5,62) crash, error: 827",
)

_POOLS = (
    "DataMemory",
    "SharedGlobalMemory",
    "DiskPageBufferMemory",
    "LongMessageBuffer",
    "BackupLogBufferSize",
)
# Fitted to two real nodes, of 393 and 848 MiB.
_FIXED_BYTES = 285 << 20
_BYTES_PER_OPERATION = 2048
_MESSAGES = {
    2305: "Node lost connection to other nodes and can not form a unpartitioned cluster",
    FAILED_CHECK: "Internal program error (failed ndbrequire)",
    2350: "Invalid configuration received from Management Server",
    2353: "Insufficent nodes for system restart",
    2815: "File not found",
}


def error_exit(error: int, data: str) -> Exit:
    return Exit(255, data, error=error)


def resident_bytes(node: NodeConfig) -> int:
    values = node.values
    redo = int(values["RedoBuffer"]) * int(values["NoOfFragmentLogParts"])
    operations = int(values["MaxNoOfConcurrentOperations"]) * _BYTES_PER_OPERATION
    return _FIXED_BYTES + redo + operations + sum(int(values[name]) for name in _POOLS)


def termination_message(outcome: Exit, *, from_error_log: bool) -> str:
    """The container's termination message.

    Our start script passes on the node's error log. Without it the kubelet has only the end of the output.
    """
    if not outcome.error:
        return outcome.message
    if from_error_log:
        entry = [
            f"Message: {_MESSAGES[outcome.error]}",
            f"Error: {outcome.error}",
            f"Error data: {outcome.message}",
        ]
        return "\n".join(entry)
    info = "2030-01-01 00:00:00 [ndbd] INFO     -- "
    return "\n".join(
        [
            *([info + outcome.logged] if outcome.logged else []),
            "stack_bottom = 0 thread_stack 0x0",
            *(f" #{frame} 0x55d0c0de{frame:04x} <unknown>" for frame in range(8)),
            info + outcome.message,
            info + "NDBCNTR (Line: 300) 0x00000002",
            info + "Error handler shutting down system",
            info + "Error handler shutdown completed - exiting",
        ]
    )
