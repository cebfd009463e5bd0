"""Reads manifests as `kubectl apply -f` does."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from controller.kube.yaml_files import Budget, YamlError, parse_values
from informers import Manifest

_MAX_MEBIBYTES = 32
_SUFFIXES = (".json", ".yaml", ".yml")


class ManifestError(click.ClickException):
    """A manifest that cannot be used. The message never quotes the file, which may hold a Secret."""


class Document(NamedTuple):
    origin: str
    manifest: Manifest


def manifest_budget() -> Budget:
    return Budget("manifests", _MAX_MEBIBYTES)


def read_documents(sources: Iterable[str], *, recursive: bool = False) -> list[Document]:
    budget = manifest_budget()
    found = [
        document
        for source in sources
        for origin, content in _contents(source, recursive, budget)
        for document in parse_documents(content, origin, budget)
    ]
    if not found:
        raise ManifestError(f"no manifest found in {', '.join(sources)}")
    return found


def parse_documents(content: bytes, origin: str, budget: Budget) -> list[Document]:
    try:
        values = parse_values(content, origin, budget)
    except YamlError as error:
        raise ManifestError(str(error)) from None
    manifests = [value for value in values if value is not None]
    return [
        document
        for number, value in enumerate(manifests, 1)
        for document in _flattened(value, origin, number)
    ]


def _contents(source: str, recursive: bool, budget: Budget) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. A file is read only far enough to show that it is over the budget."""
    if source == "-":
        yield "standard input", sys.stdin.buffer.read(budget.bytes + 1)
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
                yield str(path), file.read(budget.bytes + 1)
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
