"""Finds the sets that a command names: as `collaset/NAME`, by labels, or in files."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click

from controller.collaset.api.names import COLLA_SETS
from controller.kube.client import Client
from informers import InvalidSelector, Object
from kubestage.cli.connection import Connection, connection_options
from kubestage.cli.plan.files import read_documents

_SPELLINGS = ("collaset", "collasets", "cls")
_OPTIONS = (
    click.argument("words", metavar="collaset/NAME ...", nargs=-1),
    click.option("-n", "--namespace", metavar="NS", help="Default: the context's."),
    click.option("-l", "--selector", metavar="LABELS", help="Choose the sets by their labels."),
    click.option(
        "-f", "--filename", "files", multiple=True, metavar="FILE", help="Choose the sets in this file."
    ),
    click.option("-R", "--recursive", is_flag=True, help="Also read the folders inside a folder of -f."),
)


@dataclass(frozen=True)
class Selection:
    words: tuple[str, ...]
    namespace: str | None
    selector: str | None
    files: tuple[str, ...]
    recursive: bool

    def sets(self, client: Client, default_namespace: str) -> list[Object]:
        namespace = self.namespace or default_namespace
        if bool(self.words) == bool(self.files):
            raise click.UsageError("name the sets, as in collaset/web, or give -f.")
        keys = (
            [*self._in_files(namespace)] if self.files else [(namespace, name) for name in _names(self.words)]
        )
        if keys and self.selector:
            raise click.UsageError("-l goes with the kind alone, as in `collaset -l app=web`.")
        try:
            found = [existing(client, *key) for key in dict.fromkeys(keys)]
            found = found if keys or self.files else client.list(COLLA_SETS, namespace, self.selector)
        except InvalidSelector as error:
            raise click.UsageError(f"-l: {error}") from None
        if not found:
            where = ", ".join(self.files) or f"namespace {namespace}"
            raise click.ClickException(f"no CollaSet found in {where}")
        return found

    def _in_files(self, namespace: str) -> Iterator[tuple[str, str]]:
        for origin, manifest in read_documents(self.files, recursive=self.recursive):
            if manifest["kind"] == COLLA_SETS.kind:
                metadata = manifest.get("metadata")
                if not isinstance(metadata, dict) or not metadata.get("name"):
                    raise click.ClickException(f"{origin} has no metadata.name")
                own = str(metadata.get("namespace") or namespace)
                if self.namespace and own != self.namespace:
                    raise click.ClickException(f"{origin} is in namespace {own!r}, not in that of -n")
                yield own, str(metadata["name"])


def _names(words: tuple[str, ...]) -> list[str]:
    """Parses `KIND`, `KIND NAME ...` or `KIND/NAME ...`."""
    if "/" in words[0]:
        kinds, names = zip(*(word.partition("/")[::2] for word in words), strict=True)
    else:
        kinds, names = words[:1], words[1:]
    for kind in kinds:
        if kind.lower().removesuffix(f".{COLLA_SETS.group}") not in _SPELLINGS:
            raise click.UsageError(
                f"{kind!r} is not collaset. Write collaset/NAME; built-in kinds are kubectl's."
            )
    if not all(name and "/" not in name for name in names):
        raise click.UsageError("write each set as collaset/NAME; the namespace goes after -n.")
    return [*names]


def existing(client: Client, namespace: str, name: str) -> Object:
    obj = client.get(COLLA_SETS, namespace, name)
    if obj is None:
        raise click.ClickException(f"there is no CollaSet {name!r} in namespace {namespace}")
    return obj


def for_each_set(command: Callable[..., None]) -> Callable[..., int]:
    """Adds the options that choose sets, and runs the command on each. As in kubectl, a failure stops no other."""

    @connection_options
    @functools.wraps(command)
    def on_each(connection: Connection, **options: Any) -> int:
        selection = Selection(**{name: options.pop(name) for name in Selection.__dataclass_fields__})
        exit_code = 0
        with connection.open() as cluster:
            for obj in selection.sets(cluster.client, cluster.config.namespace):
                try:
                    command(cluster.client, obj, **options)
                except click.ClickException as error:
                    error.show()
                    exit_code = 1
        return exit_code

    for option in reversed(_OPTIONS):
        option(on_each)
    return on_each
