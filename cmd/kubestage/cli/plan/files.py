"""Reads manifests as `kubectl apply -f` does."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import yaml

from informers import Manifest

MAX_FILE_BYTES = 32 * 2**20
# Aliases can make a few lines of YAML stand for billions of values.
_MAX_VALUES = 1_000_000
_SUFFIXES = (".json", ".yaml", ".yml")


class ManifestError(click.ClickException):
    """A manifest that cannot be used. The message never quotes the file, which may hold a Secret."""


class Document(NamedTuple):
    origin: str
    manifest: Manifest


class _Loader(yaml.SafeLoader):
    """Reads plain scalars as kubectl's library does: dates and `12:30` are text, `y` is true and `1e3` a number."""


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in (
    ("null", r"~|null|Null|NULL|"),
    ("merge", r"<<"),
    ("bool", r"[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF"),
    ("int", r"[-+]?(0x[0-9a-fA-F][0-9a-fA-F_]*|0b[01][01_]*|0[0-7_]*|[1-9][0-9_]*)"),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?"),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}


def read_documents(sources: Iterable[str], *, recursive: bool = False) -> list[Document]:
    found = [
        document
        for source in sources
        for origin, content in _contents(source, recursive)
        for document in parse_documents(content, origin)
    ]
    if not found:
        raise ManifestError(f"no manifest found in {', '.join(sources)}")
    return found


def parse_documents(content: bytes, origin: str) -> list[Document]:
    if len(content) > MAX_FILE_BYTES:
        raise ManifestError(f"{origin} is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        values = [_as_json(value, [_MAX_VALUES]) for value in _values(_decoded(content, origin))]
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ManifestError(f"{origin}{where} is not valid YAML or JSON: {_problem(error)}") from None
    except yaml.YAMLError:
        raise ManifestError(f"{origin} holds control characters, so it is no manifest") from None
    except (RecursionError, OverflowError):
        raise ManifestError(f"{origin} is nested too deeply, or its aliases expand too far") from None
    except (TypeError, ValueError, LookupError, AttributeError):  # PyYAML's, for a misused tag
        raise ManifestError(f"{origin} holds a value that JSON has no form for") from None
    manifests = [value for value in values if value is not None]
    return [
        document
        for number, value in enumerate(manifests, 1)
        for document in _flattened(value, origin, number)
    ]


def _problem(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    mark = error.problem_mark
    if mark and mark.buffer and mark.buffer[mark.pointer] == "\t":
        return f"{problem}; indent with spaces"
    # PyYAML quotes the alias or tag, which is often an unquoted password.
    return re.sub(r"(alias|tag|handle) ['\"].*", r"\1; quote a value that begins with * or !", problem)


def _contents(source: str, recursive: bool) -> Iterator[tuple[str, bytes]]:
    if source == "-":
        yield "standard input", sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        return
    if source.startswith(("http://", "https://")):
        raise ManifestError("a URL is not fetched: pipe it in, as in `curl -fsSL URL | kubestage plan -f -`")
    path = Path(source)
    try:
        inside = (path.rglob("*") if recursive else path.iterdir()) if path.is_dir() else None
        files = (
            [path] if inside is None else sorted(f for f in inside if f.suffix in _SUFFIXES and f.is_file())
        )
        for path in files:
            with path.open("rb") as file:
                yield str(path), file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ManifestError(f"cannot read {path}: {error.strerror}") from None


def _decoded(content: bytes, origin: str) -> str:
    # A manifest begins with an ASCII character, which is all that this test for UTF-16 and UTF-32 needs.
    encoding = json.detect_encoding(content)
    try:
        return codecs.decode(content, encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ManifestError(f"{origin}, line {line} is not UTF-8 or UTF-16: save it as UTF-8") from None


def _values(content: str) -> list[Any]:
    if content.lstrip().startswith("{"):
        try:
            return list(_json_values(content))
        except json.JSONDecodeError:
            pass  # YAML has braces too
    # Files that were joined with `cat` can have a byte order mark at the start of any document.
    return list(yaml.load_all(re.sub("(?m)^\ufeff", "", content), _Loader))


def _json_values(content: str) -> Iterator[Any]:
    decoder, filler, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (gap := filler.match(content, position)) and gap.end() < len(content):
        value, position = decoder.raw_decode(content, gap.end())
        yield value


def _as_json(value: Any, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0:
        raise OverflowError
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(key) for key in value)
        return {key: _as_json(inner, budget) for key, inner in zip(keys, value.values(), strict=True)}
    if isinstance(value, list):
        return [_as_json(item, budget) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        value.encode()  # half of a surrogate pair cannot be sent
    elif not isinstance(value, int | float | None):
        raise TypeError
    return value


def _flattened(value: Any, origin: str, number: int) -> Iterator[Document]:
    where = f"{origin}, document {number}"
    if not isinstance(value, dict):
        raise ManifestError(f"{where} is not a Kubernetes object")
    for field in ("apiVersion", "kind"):
        if not value.get(field) or not isinstance(value[field], str):
            raise ManifestError(f"{where} has no {field}")
    if value["kind"].endswith("List") and isinstance(value.get("items"), list):
        for item in value["items"]:
            yield from _flattened(item, origin, number)
    else:
        yield Document(where, value)
