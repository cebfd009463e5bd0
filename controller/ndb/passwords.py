"""The operator's copies of passwords and encryption keys, and how it names them.

A copy lets it restore a deleted Secret rather than invent a password, notice a changed one without storing a
digest of it, and start a data node with the key that its files were written with.
"""

import base64
from collections.abc import Mapping

from controller.runtime import Sensitive
from informers import Object, View

Values = dict[str, Sensitive]

OPERATOR = "operator"
GENERATED_ROOT = "generated-root"
#: Root's password. It is present only while every server is known to have it.
APPLIED_ROOT = "root"

#: The suffix for the user's original text of a key that the Go operator's shell altered.
GIVEN = ".given"

# What ndbmtd accepts on its standard input.
_MAX_KEY_LENGTH = 256


class _Secret(View, frozen=True):
    data: dict[str, bytes] | None = None


def values_of(secret: Object | None) -> Values:
    data = secret.decode(_Secret).data if secret else None
    return {name: Sensitive(value.decode(errors="surrogateescape")) for name, value in (data or {}).items()}


def encoded(value: Sensitive) -> str:
    return base64.b64encode(value.reveal().encode(errors="surrogateescape")).decode()


def key_number(name: str) -> int:
    """The number in a key's name, such as 2 for `key-2`. 0 for any other name."""
    prefix, _, number = name.removesuffix(GIVEN).partition("-")
    return int(number) if prefix == "key" and number.isdecimal() else 0


def name_for(key: Sensitive, copies: Mapping[str, Sensitive], last_number: int) -> str:
    """The name under which this key is stored, or else a name that has never been used."""
    for name in sorted(filter(key_number, copies), key=key_number, reverse=True):
        if copies[name] == key:
            return name.removesuffix(GIVEN)
    return f"key-{max(last_number, *map(key_number, copies), 0) + 1}"


def key_problem(key: Sensitive) -> str:
    # A file that was read into a Secret ends in a newline, which the start script drops.
    text = key.reveal().rstrip("\n")
    if not text or len(text) > _MAX_KEY_LENGTH or not (text.isascii() and text.isprintable()):
        return f"must be one line of 1 to {_MAX_KEY_LENGTH} printable ASCII characters"
    return ""
