"""The controllers that this program ships. Each is a package under `controller`, imported when asked for."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from controller.runtime.operator import Operator

NAMES = ("ndb", "collaset", "slo")


def operator(name: str) -> "Operator[Any]":
    found: Operator[Any] = importlib.import_module(f"controller.{name}").OPERATOR
    return found


def all_crds(names: Iterable[str] = NAMES) -> list[dict[str, Any]]:
    return [crd for name in names for crd in operator(name).crds()]


class ControllerNames(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    name = ",".join(NAMES)

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, ...]:
        names = [name.strip() for name in value.split(",")] if isinstance(value, str) else value
        for name in names:
            if name not in NAMES:
                self.fail(f"{name!r} is not one of {', '.join(NAMES)}.", param, ctx)
        return tuple(dict.fromkeys(names))

    def get_metavar(self, param: click.Parameter, ctx: click.Context | None = None) -> str:
        return self.name
