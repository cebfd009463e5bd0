"""Parses the `KIND/NAME` argument of `status` and `replay`."""

from typing import Any, NamedTuple

import click

from controller.runtime import Controller
from informers import Object, Resource
from kubestage.cli.registry import Registry


class Target(NamedTuple):
    resource: Resource | None = None
    name: str = ""

    def covers(self, obj: Object) -> bool:
        return self.resource in (None, obj.resource) and self.name in ("", obj.name)


def parse_target(words: tuple[str, ...], controllers: list[Controller[Any]], registry: Registry) -> Target:
    """Parses nothing, `KIND`, `KIND/NAME` or `KIND NAME`. A kind may be spelt as for kubectl."""
    if not words:
        return Target()
    kind, _, name = "/".join(words).partition("/")
    if "/" in name:
        raise click.UsageError("give one resource, as KIND/NAME; the namespace goes after -n.")
    short_names = {
        crd["spec"]["names"]["kind"]: crd["spec"]["names"].get("shortNames", ())
        for crd in registry.crds(registry.names)
    }
    for resource in (controller.resource for controller in controllers):
        spellings = (resource.kind.lower(), resource.plural, *short_names.get(resource.kind, ()))
        if kind.lower().removesuffix(f".{resource.group}") in spellings:
            return Target(resource, name)
    kinds = ", ".join(controller.resource.kind.lower() for controller in controllers)
    raise click.UsageError(f"{kind!r} is not one of {kinds}. Write KIND/NAME, such as ndb/{name or kind}.")
