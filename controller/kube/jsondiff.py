"""Comparing JSON values, and merge patches (RFC 7386). No function here changes its arguments."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec


def round_trip(value: object, shape: Any = Any) -> Any:
    """A copy of the value as JSON gives it back, decoded as `shape`. Structs become dicts, and tuples lists."""
    return msgspec.json.decode(msgspec.json.encode(value), type=shape)


def differences(
    old: Any, new: Any, path: str = "", *, absent: object = None, by_name: bool = False
) -> Iterator[tuple[str, Any, Any]]:
    """The path and both values of each field that differs, in the order of the paths.

    A missing field has the value `absent`. Lists of different lengths differ as a whole. With `by_name`, a path
    shows a list item's name, if it has one, in place of its index.
    """
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            was, now = old.get(key, absent), new.get(key, absent)
            yield from differences(was, now, f"{path}.{key}", absent=absent, by_name=by_name)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (was, now) in enumerate(zip(old, new, strict=True)):
            place = was.get("name", index) if by_name and isinstance(was, dict) else index
            yield from differences(was, now, f"{path}[{place}]", absent=absent, by_name=by_name)
    else:
        yield path, old, new


def first_difference(old: Any, new: Any, path: str) -> str:
    """The path of the first field that differs, with list items by name; empty if none does."""
    return next((found for found, _, _ in differences(old, new, path, by_name=True)), "")


def includes(whole: Any, part: Any, *, any_order: bool = False) -> bool:
    """Whether `whole` equals `part`, apart from fields that only `whole` has, such as a server's defaults.

    Lists must be equally long. Their items are compared by position, or with `any_order` as exact members.
    """
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(includes(whole.get(key), value, any_order=any_order) for key, value in part.items())
    if isinstance(whole, list) and isinstance(part, list) and len(whole) == len(part):
        return all(item in whole for item in part) if any_order else all(map(includes, whole, part))
    return bool(whole == part)


def missing_parts(wanted: Any, stored: Any, path: str = "") -> Iterator[str]:
    """The path of each field in which `stored` lacks something that is wanted. More fields or items do not count."""

    def is_within(part: Any, whole: Any) -> bool:
        if isinstance(part, list) and isinstance(whole, list):
            return all(any(includes(item, each) for item in whole) for each in part)
        return part is None or (whole is None and part in ({}, []))  # the API server drops what is empty

    return (found for found, part, whole in differences(wanted, stored, path) if not is_within(part, whole))


def merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The merge patch that turns `old` into `new`; empty if they are the same. None means absent."""
    patch: dict[str, Any] = {
        name: None for name, value in old.items() if value is not None and new.get(name) is None
    }
    for name, value in new.items():
        before = old.get(name)
        if value is None or value == before:
            continue
        if not (isinstance(value, Mapping) and isinstance(before, Mapping)):
            patch[name] = value
        elif inner := merge_patch(before, value):
            patch[name] = inner
    return patch


def extra_differences(base: Any, one: Any, other: Any, path: str = "") -> Iterator[str]:
    """The path of each field in which `one` differs from `base`, and `other` does not."""
    shared = {found for found, _, _ in differences(base, other, path)}
    return (found for found, _, _ in differences(base, one, path) if found not in shared)


def unapplied(patch: Mapping[str, Any], old: Any, new: Any, path: str = "") -> Iterator[str]:
    """The path of each field that a merge patch would change in `old`, but that `new` has as it was."""
    for name, value in patch.items():
        was, now = (side.get(name) if isinstance(side, Mapping) else None for side in (old, new))
        if isinstance(value, Mapping):
            yield from unapplied(value, was, now, f"{path}{name}.")
        elif value != was == now:
            yield f"{path}{name}"


def patched(target: Any, patch: Any) -> Any:
    """`target` with a merge patch applied."""
    if not isinstance(patch, Mapping):
        return patch
    result = dict(target) if isinstance(target, Mapping) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = patched(result.get(name), value)
    return result
