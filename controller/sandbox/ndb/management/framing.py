"""Parses management protocol requests from a byte stream, and classifies the malformed ones."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_ARGUMENT = re.compile(r"([^:=]*)[:=](.*)")
_NUMBER = re.compile(r"\s*[-+]?\d+")


@dataclass(frozen=True)
class Syntax:
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    required: tuple[str, ...] = ()


@dataclass
class Request:
    command: str
    numbers: dict[str, int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.numbers or name in self.texts


@dataclass(frozen=True)
class Malformed:
    kind: str
    token: str


class Reader:
    """Parses requests incrementally. After a bad line, it reads the request's remaining lines as commands."""

    def __init__(self, commands: Mapping[str, Syntax]) -> None:
        self._commands = commands
        self._buffer = b""
        self._request: Request | None = None

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> Request | Malformed | None:
        while b"\n" in self._buffer:
            raw, _, self._buffer = self._buffer.partition(b"\n")
            if result := self._take(raw.decode("latin-1").strip()):
                self._request = None
                return result
        return None

    def _take(self, line: str) -> Request | Malformed | None:
        request = self._request
        if request is None:
            if line in self._commands:
                self._request = Request(line)
            return Malformed("Unknown command", line) if line and line not in self._commands else None
        syntax = self._commands[request.command]
        if line:
            return _add_argument(request, syntax, line)
        return (
            request if all(name in request for name in syntax.required) else Malformed("Missing arg.", "\n")
        )


def _add_argument(request: Request, syntax: Syntax, line: str) -> Malformed | None:
    match = _ARGUMENT.fullmatch(line)
    if not match:
        return Malformed("Unknown argument", line)
    name, value = match[1].strip(), match[2].strip().strip('"')
    if name in request:
        return Malformed("Argument given twice", name)
    if name in syntax.texts:
        request.texts[name] = value
    elif name not in syntax.numbers:
        return Malformed("Unknown argument", name)
    elif number := _NUMBER.match(value):
        request.numbers[name] = int(number[0])
    else:
        return Malformed("Type mismatch", name)
    return None
