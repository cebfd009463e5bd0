"""The script of a restore, whose own SQL server would need the NDB engine. It loads what `fetch` has left."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pymysql
from pymysql.cursors import Cursor

from controller.sandbox.ndb.model.state import Database
from controller.sandbox.ndb.servers import backup_files
from controller.sandbox.ndb.servers.sql import SqlServers

_STATEMENT_END = "$kubestage$"
_ESCAPES = {"n": "\n", "t": "\t", "0": "\0"}


class _Step(NamedTuple):
    """One line of a server's definitions."""

    kind: str
    name: str
    step: str
    sql: str


def restore(servers: SqlServers, database: Database, scratch: Path, memory: Path) -> dict[str, object]:
    """Returns the script's result."""
    chosen = scratch / "chosen.json"
    with servers.attached(database) as session:
        if session.execute("SELECT 1 FROM ndbinfo.dictionary_tables"):
            return {"ending": "DataKept"}
        if not chosen.exists():
            return {"ending": "StartedEmpty"}
        session.execute("SET GLOBAL event_scheduler = OFF")
        steps = _steps(scratch)
        _run(session, (step for step in steps if step.kind == "DATABASE"))
        id, *nodes = map(int, (scratch / "parts").read_text().split())
        password = "".join(file.read_text().strip() for file in memory.glob("ndb-password"))
        folders = {node: scratch / f"backup/ndb/{node}" for node in nodes}
        backup_files.load(session, id, password, folders, len(database.groups))
        left = [step for step in steps if step.step == "create" and step.kind != "DATABASE"]
        # A view can be made only after the views and functions that it uses.
        while left != (failed := _run(session, left)):
            left = failed
        _run(session, (step for step in steps if step.step != "create"))
    database.init_scripts.add("script of a restored backup")
    return {"ending": "Restored", "backup": json.loads(chosen.read_text()), "notCreated": len(left)}


def _steps(scratch: Path) -> list[_Step]:
    """Each once, though every server of the backup has listed the same."""
    files = sorted(scratch.glob("backup/definitions/*.tsv"))
    lines = dict.fromkeys(
        line for file in files for line in file.read_text(encoding="utf-8").split("\n") if line
    )
    return [_Step(*line.split("\t", 3)) for line in lines]


def _run(session: Cursor, steps: Iterable[_Step]) -> list[_Step]:
    """Returns those that failed."""
    failed = list(steps)
    for step in failed.copy():
        with suppress(pymysql.MySQLError):
            sql = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), step.sql)
            for statement in sql.split(_STATEMENT_END):
                session.execute(statement)
            failed.remove(step)
    return failed
