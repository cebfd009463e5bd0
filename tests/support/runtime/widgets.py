"""A toy resource for the runtime's tests."""

from controller.kube.resources import CONFIG_MAPS
from controller.runtime import Continue, Controller, Port, effect, owns, query
from informers import Resource, View

WIDGETS = Resource("example.com", "v1", "widgets", "Widget")
OURS = {"app": "widget"}


class Spec(View, frozen=True):
    size: int = 1
    secret: str = ""


class Widget(View, frozen=True):
    spec: Spec


def widget(name="a", **spec):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}


def config_map(name, labels=OURS, **data):
    return {"kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": data}


def keep_parts(ctx):
    """One ConfigMap for each unit of size."""
    wanted = [f"{ctx.name}-{number}" for number in range(ctx.object.view(Widget).spec.size)]
    for name in wanted:
        ctx.ensure(CONFIG_MAPS, config_map(name))
    for part in ctx.owned(CONFIG_MAPS):
        if part.name not in wanted:
            ctx.delete(part)
    return Continue()


def widgets(*stages, **options):
    options.setdefault("watches", [owns(CONFIG_MAPS, OURS)])
    return Controller(name="widget", resource=WIDGETS, stages=stages or [keep_parts], **options)


class Registry(Port):
    @query
    def entries(self) -> list[str]: ...

    @effect
    def add(self, name: str) -> None: ...

    @effect
    def remove(self, name: str) -> None: ...


class FakeRegistry(Registry):
    def __init__(self):
        self.names = []

    def entries(self):
        return list(self.names)

    def add(self, name):
        self.names.append(name)

    def remove(self, name):
        self.names = [other for other in self.names if other != name]
