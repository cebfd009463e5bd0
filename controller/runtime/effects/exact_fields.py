"""The fields that `ctx.apply` is told to keep exact, which may hold nothing but what the manifest has.

A path has dots between its steps. One that leads through a list, as `spec.ports.port`, means that field of each item.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from controller.kube.jsondiff import missing_parts
from informers import Manifest


def surplus(wanted: Manifest, live: Manifest, paths: Iterable[str]) -> Manifest:
    """The merge patch that removes what only `live` has at these paths. A list that differs is replaced whole."""
    return _surplus(wanted, live, [path.split(".") for path in paths])


def first_unmet(wanted: Manifest, live: Manifest, paths: Iterable[str]) -> str:
    """The first field at these paths in which `live` lacks something that is wanted. Empty if none does."""
    for path in paths:
        steps = path.split(".")
        if field := next(missing_parts(_at(wanted, steps), _at(live, steps), path), ""):
            return field
    return ""


def _surplus(wanted: Manifest, live: Manifest, paths: Sequence[Sequence[str]]) -> Manifest:
    patch: Manifest = {}
    for name, have in live.items():
        below = [path[1:] for path in paths if not path or path[0] == name]
        if not below:
            continue
        want = wanted.get(name)
        if want is None and not all(below):
            patch[name] = None
        elif isinstance(have, dict) and (inner := _surplus(want or {}, have, below)):
            patch[name] = inner
        elif isinstance(have, list) and any(_at(want, path) != _at(have, path) for path in below):
            patch[name] = want
    return patch


def _at(value: Any, steps: Sequence[str]) -> Any:
    if not steps or value is None:
        return value
    if isinstance(value, list):
        return [_at(item, steps) for item in value]
    return _at(value.get(steps[0]), steps[1:])
