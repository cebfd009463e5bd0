"""The entry point of `ndb-backup-helper`. It runs one command, and leaves a report for the operator."""

import os
import signal
import sys
import traceback
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from controller.ndb.api.backup_spec import Cause
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.helper.environment import Environment
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.jobs.contract import Report

# Each command's module under `controller.ndb.backup`. Its `run(env)` returns a small result, or raises `Failure`.
COMMANDS = {
    "archive": "logs.archiver",
    "prune": "helper.prune",
    "take": "helper.take",
    "serve": "helper.serve",
    "clean": "helper.clean",
    "settle": "helper.settle",
    "discard": "helper.discard",
    "fetch": "restore.fetch",
    "replay": "restore.replay",
}
# JSON can take six bytes for a character.
_LONGEST_MESSAGE = 600


def main() -> NoReturn:
    if len(sys.argv) != 2 or sys.argv[1] not in COMMANDS:
        sys.exit(f"Usage: {contract.HELPER} {'|'.join(COMMANDS)}\nkubestage runs it in the Jobs of backups.")
    # As process 1 it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, _interrupt)
    # Pods with other user ids share the files on a claim through its group.
    os.umask(0o007)
    code = run(sys.argv[1], os.environ)
    sys.stdout.flush()
    os._exit(code)  # A thread that is stuck in a transfer must not keep the pod.


def run(command: str, variables: Mapping[str, str]) -> int:
    report = _attempt(command, Environment(variables))
    if report.failure:
        print(f"{report.failure.reason}: {report.failure.message}", file=sys.stderr)
    if path := variables.get(contract.REPORT):
        Path(path).write_bytes(msgspec.json.encode(report))
    return 1 if report.failure else 0


def _attempt(command: str, env: Environment) -> Report[Any]:
    try:
        report: Report[Any] = Report(import_module(f"controller.ndb.backup.{COMMANDS[command]}").run(env))
        if len(msgspec.json.encode(report)) > contract.MOST_REPORT_BYTES:
            raise ValueError(f"the result of {command} does not fit into a termination message")
        return report
    except Failure as failure:
        cause = Cause(failure.reason, failure.message[:_LONGEST_MESSAGE])
    except OSError as error:
        cause = Cause("SystemError", str(error)[:_LONGEST_MESSAGE])
    except Exception as error:  # the boundary of the process
        traceback.print_exc()
        # Not the error's text, which may quote a secret.
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = Cause(
            "InternalError", f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        )
    return Report(failure=cause)


def _interrupt(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Failure("Interrupted", "the pod was told to stop")
