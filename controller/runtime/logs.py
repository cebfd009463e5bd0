"""Log lines as text or JSON. A sync's lines carry its controller, key, stage and id."""

import json
import logging
import sys
import threading
import traceback
from contextvars import ContextVar
from datetime import UTC
from typing import TYPE_CHECKING, Literal, TextIO

from loguru import logger

if TYPE_CHECKING:
    from loguru import Message, Record

LogFormat = Literal["text", "json"]

# Read only when a line is written. Loguru's `contextualize` would cost more than an empty sync.
running_sync: ContextVar[tuple[str, str, int] | None] = ContextVar("running_sync", default=None)
running_stage: ContextVar[str] = ContextVar("running_stage", default="")


def configure_logs(level: str = "info", format: LogFormat = "text", stream: TextIO | None = None) -> None:
    """Sets up the process's logging. It replaces Loguru's tracebacks, which print variables and so Secrets."""
    render = _json_line if format == "json" else _text_line

    def write(message: "Message") -> None:
        target = stream or sys.stderr
        target.write(render(message.record) + "\n")
        target.flush()

    logger.remove()
    logger.configure(patcher=_add_running_sync)
    logger.add(write, level=level.upper(), format=lambda record: "", diagnose=False, backtrace=False)
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    threading.excepthook = _thread_died


def _add_running_sync(record: "Record") -> None:
    if running := running_sync.get():
        controller, key, number = running
        where = {"controller": controller, "key": key, "sync": f"{number:08x}", "stage": running_stage.get()}
        record["extra"] = where | record["extra"]


def _text_line(record: "Record") -> str:
    context = "".join(f" {name}={value}" for name, value in record["extra"].items() if value)
    line = f"{_time(record)} {record['level'].name:<7} {record['message']}{' |' if context else ''}{context}"
    trace = "".join(f"\n    {_escaped(part)}" for part in _trace(record).splitlines())
    return _escaped(line) + trace


def _escaped(text: str) -> str:
    """Escapes unprintable characters, so that users' text cannot forge a line, steer a terminal or hide letters."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _json_line(record: "Record") -> str:
    fields = {"time": _time(record), "level": record["level"].name.lower(), "message": record["message"]}
    trace = _trace(record)
    return json.dumps(
        {**fields, **record["extra"], **fields, **({"traceback": trace} if trace else {})}, default=str
    )


def _time(record: "Record") -> str:
    return record["time"].astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _trace(record: "Record") -> str:
    failure = record["exception"]
    return "".join(traceback.format_exception(failure.value)) if failure and failure.value else ""


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
        logger.log(level, "{}: {}", record.name, record.getMessage())


def _thread_died(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread.name if failure.thread else "?"
    logger.opt(exception=failure.exc_value).error("The thread {!r} has died", name)
