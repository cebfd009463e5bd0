"""Finds the sets that a command names: as `collaset/NAME`, by labels, in files or in a kustomization."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

from controller.collaset.api.names import COLLA_SETS
from controller.kube.client import Client
from informers import ApiError, InvalidSelector, Object, Selector, Unauthorized, Unreachable
from kubestage.cli.errors import explain
from kubestage.cli.plan.files import Document, manifest_budget, parse_documents, read_documents
from kubestage.cli.rollout import kubectl
from kubestage.cli.rollout.global_flags import connected

_SPELLINGS = ("collaset", "collasets", "cls")
_OPTIONS = (
    click.argument("words", metavar="collaset/NAME ...", nargs=-1),
    click.option("-n", "--namespace", metavar="NS", help="Default: the context's."),
    click.option("-l", "--selector", metavar="LABELS", help="Choose the sets by their labels."),
    click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        metavar="FILE",
        help="Choose the sets in this file, folder or URL; - is standard input.",
    ),
    click.option("-R", "--recursive", is_flag=True, help="Also read the folders inside a folder of -f."),
    click.option("-k", "--kustomize", metavar="DIR", help="Choose the sets in this kustomization."),
)


class Chosen:
    """The sets that a command acts on. As in kubectl, the failure of one stops no other."""

    def __init__(self) -> None:
        self.sets: list[Object] = []
        self.exit_code = 0

    def each(self, act: Callable[[Object], None]) -> None:
        for obj in self.sets:
            with self.reporting():
                act(obj)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Shows a failure that concerns one set, and goes on."""
        try:
            yield
        except (kubectl.KubectlError, Unauthorized, Unreachable):
            raise
        except (click.ClickException, ApiError) as error:
            (click.ClickException(explain(error) or "") if isinstance(error, ApiError) else error).show()
            self.exit_code = 1


@dataclass(frozen=True)
class Selection:
    words: tuple[str, ...]
    namespace: str | None
    selector: str | None
    files: tuple[str, ...]
    recursive: bool
    kustomize: str | None

    def find(self, client: Client, default_namespace: str) -> Chosen:
        namespace, selector, chosen = self.namespace or default_namespace, self._selector(), Chosen()
        keys = self._keys(namespace, selector)
        if self.words and not keys:
            chosen.sets = client.list(COLLA_SETS, namespace, selector)
        for key in dict.fromkeys(keys):
            with chosen.reporting():
                chosen.sets.append(existing(client, *key))
        if not (keys or chosen.sets):
            # To kubectl this is no failure.
            click.echo(f"No resources found in {namespace} namespace.", err=True)
        return chosen

    def _selector(self) -> Selector:
        try:
            return Selector.of(self.selector)
        except InvalidSelector as error:
            raise click.UsageError(f"-l: {error}") from None

    def _keys(self, namespace: str, selector: Selector) -> list[tuple[str, str]]:
        if self.kustomize and (self.files or self.recursive):
            raise click.UsageError("-k cannot be used with -f or -R.")
        if bool(self.words) == bool(self.files or self.kustomize):
            raise click.UsageError("name the sets, as in collaset/web, or give -f or -k.")
        if not self.words:
            return [*self._in_manifests(namespace, selector)]
        names = _names(self.words)
        if names and self.selector:
            raise click.UsageError("-l goes with the kind alone, as in `collaset -l app=web`.")
        return [(namespace, name) for name in names]

    def _in_manifests(self, namespace: str, selector: Selector) -> Iterator[tuple[str, str]]:
        sets = [each for each in self._documents() if each.manifest["kind"] == COLLA_SETS.kind]
        if not sets:
            raise click.ClickException(f"no CollaSet found in {self.kustomize or ', '.join(self.files)}")
        for origin, manifest in sets:
            metadata = manifest.get("metadata")
            if not isinstance(metadata, dict) or not metadata.get("name"):
                raise click.ClickException(f"{origin} has no metadata.name")
            own = str(metadata.get("namespace") or namespace)
            if self.namespace and own != self.namespace:
                raise click.ClickException(f"{origin} is in namespace {own!r}, not in that of -n")
            labels = metadata["labels"] if isinstance(metadata.get("labels"), dict) else {}
            if selector.matches({key: str(value) for key, value in labels.items()}):
                yield own, str(metadata["name"])

    def _documents(self) -> Iterator[Document]:
        budget = manifest_budget()
        if self.kustomize:
            yield from parse_documents(kubectl.kustomized(self.kustomize), self.kustomize, budget)
        urls = [source for source in self.files if source.startswith(("http://", "https://"))]
        if paths := [source for source in self.files if source not in urls]:
            yield from read_documents(paths, recursive=self.recursive)
        for url in urls:
            yield from parse_documents(kubectl.fetched(url), url, budget)


def _names(words: tuple[str, ...]) -> list[str]:
    """Parses `KIND`, `KIND NAME ...` or `KIND/NAME ...`."""
    if "/" in words[0]:
        kinds, names = zip(*(word.partition("/")[::2] for word in words), strict=True)
    else:
        kinds, names = words[:1], words[1:]
    for kind in kinds:
        if (
            kind.lower().removesuffix(f".{COLLA_SETS.group}").removesuffix(f".{COLLA_SETS.version}")
            not in _SPELLINGS
        ):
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


def with_chosen_sets(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options that choose a cluster and sets, and passes the command a `client` and the `chosen`."""

    @connected
    @functools.wraps(command)
    def with_sets(client: Client, default_namespace: str, **options: Any) -> int:
        selection = Selection(**{name: options.pop(name) for name in Selection.__dataclass_fields__})
        return command(client=client, chosen=selection.find(client, default_namespace), **options)

    for option in reversed(_OPTIONS):
        option(with_sets)
    return with_sets


def for_each_set(command: Callable[..., None]) -> Callable[..., int]:
    """Makes a command of a function for one set."""

    @with_chosen_sets
    @functools.wraps(command)
    def on_each(client: Client, chosen: Chosen, **options: Any) -> int:
        chosen.each(lambda obj: command(client, obj, **options))
        return chosen.exit_code

    return on_each
