"""The controllers that a command can use: those that this program ships, and those that `--load` brings."""

import importlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from controller.runtime import Controller
    from controller.runtime.operator import Operator

# Each is a package under `controller`, imported when asked for.
NAMES = ("ndb", "collaset", "slo")


def operator(name: str) -> "Operator[Any]":
    found: Operator[Any] = importlib.import_module(f"controller.{name}").OPERATOR
    return found


def all_crds() -> list[dict[str, Any]]:
    return Registry().crds(NAMES)


class Registry:
    def __init__(self, sources: Sequence[str] = ()) -> None:
        self.sources = tuple(dict.fromkeys(sources))
        self.loaded: dict[str, Operator[Any]] = {}
        for source in self.sources:
            from kubestage.cli.loading import load  # imported late, to keep --help quick

            for name, found in load(source):
                if name in self.names:
                    raise click.ClickException(
                        f"{source}: another controller is called {name!r} too; rename one"
                    )
                self.loaded[name] = found

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.loaded, *NAMES)

    @property
    def default_names(self) -> tuple[str, ...]:
        """The controllers to use when `--controllers` names none."""
        return tuple(self.loaded) or NAMES

    def operator(self, name: str) -> "Operator[Any]":
        return self.loaded.get(name) or operator(name)

    def controllers(self, names: Iterable[str] | None = None) -> "list[Controller[Any]]":
        """These controllers, or all, with default settings. They are for the commands that change nothing."""
        operators = map(self.operator, self.names if names is None else names)
        return [controller for found in operators for controller in found.controllers(found.defaults)]

    def crds(self, names: Iterable[str]) -> list[dict[str, Any]]:
        crds = (crd for name in names for crd in self.operator(name).crds())
        return list({crd["metadata"]["name"]: crd for crd in crds}.values())


load_option = click.option(
    "--load",
    "registry",
    multiple=True,
    is_eager=True,  # --controllers needs the names
    callback=lambda context, option, sources: Registry(sources),
    metavar="FILE_OR_MODULE",
    help="Use the controllers at the top level of this Python module. It may be given several times.",
)


class ControllerNames(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    name = ",".join(NAMES)

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, ...]:
        names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
        known = ctx.params["registry"].names if ctx and "registry" in ctx.params else NAMES
        for name in names:
            if name not in known:
                self.fail(f"{name!r} is not one of {', '.join(known)}.", param, ctx)
        return tuple(dict.fromkeys(names))

    def get_metavar(self, param: click.Parameter, ctx: click.Context | None = None) -> str:
        return self.name
