"""Reads manifests as `kubectl apply -f` does."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from controller.kube.yaml_files import YamlError, parse_values
from informers import Manifest

MAX_FILE_BYTES = 32 * 2**20
_SUFFIXES = (".json", ".yaml", ".yml")


class ManifestError(click.ClickException):
    """A manifest that cannot be used. The message never quotes the file, which may hold a Secret."""


class Document(NamedTuple):
    origin: str
    manifest: Manifest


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
        values = parse_values(content, origin)
    except YamlError as error:
        raise ManifestError(str(error)) from None
    manifests = [value for value in values if value is not None]
    return [
        document
        for number, value in enumerate(manifests, 1)
        for document in _flattened(value, origin, number)
    ]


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
