"""Where init scripts come from. A name in `initScripts` is a ConfigMap's, or a Secret's if it begins with `secret/`.

A prefix needs no new field, so it also works under the Go operator's CRD.
"""

from collections.abc import Iterable, Mapping

from controller.kube.resources import CONFIG_MAPS, SECRETS
from informers import Manifest, Resource

_SECRET = "secret/"


def source(entry: str) -> tuple[Resource, str]:
    """The kind and name of the object that an entry of `initScripts` refers to."""
    return (SECRETS if entry.startswith(_SECRET) else CONFIG_MAPS), entry.removeprefix(_SECRET)


def names_of(resource: Resource, entries: Iterable[str]) -> list[str]:
    return [name for kind, name in map(source, entries) if kind == resource]


def projections(scripts: Mapping[str, tuple[str, ...]]) -> list[Manifest]:
    """The sources of the scripts' projected volume. Scripts run in file name order: by object, then by key."""
    result = []
    for entry, keys in sorted(scripts.items()):
        resource, name = source(entry)
        field, suffix = ("secret", "secret.sql") if resource == SECRETS else ("configMap", "sql")
        if items := [{"key": key, "path": f"{name}_{key}.{suffix}"} for key in keys]:
            result.append({field: {"name": name, "items": items}})
    return result


def from_projections(sources: Iterable[Manifest]) -> dict[str, tuple[str, ...]]:
    return {
        prefix + projection[field]["name"]: tuple(
            sorted(item["key"] for item in projection[field].get("items", ()))
        )
        for projection in sources
        for field, prefix in (("configMap", ""), ("secret", _SECRET))
        if field in projection
    }
