"""Recovers, during a replay, the texts that a controller generates in hidden fields, such as a fixed command.

The journal cannot tell these from a user's texts, so it records pseudonyms. A replay trusts that they stand for
what the current code generates, and so cannot see such a text change. A controller avoids this by keeping its own
texts readable with `Privacy.stand_in`.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from controller.runtime.journal.pseudonyms import PSEUDONYM
from informers import Object

# A pseudonym as it is, or in base64 as in a ConfigMap's `binaryData`.
_HIDDEN = re.compile(f"{PSEUDONYM.pattern}|{base64.b64encode(b'hidden').decode()}[A-Za-z0-9+/]{{23}}=")
_HIDDEN_STRING = re.compile(rf'(?<!\\)"({_HIDDEN.pattern})"'.encode())

#: Texts by pseudonym.
OwnTexts = dict[str, str]


def matches(recorded: Any, sent: Any) -> Iterator[tuple[str, str]]:
    """Each pseudonym in `recorded`, with the text that `sent` has in its place."""
    if isinstance(recorded, str) and isinstance(sent, str):
        if _HIDDEN.fullmatch(recorded) and not _HIDDEN.fullmatch(sent):
            yield recorded, sent
    elif isinstance(recorded, dict) and isinstance(sent, dict):
        for name in sorted(recorded.keys() & sent.keys()):
            yield from matches(recorded[name], sent[name])
    elif isinstance(recorded, list) and isinstance(sent, list):
        for pair in zip(recorded, sent, strict=False):
            yield from matches(*pair)
    elif isinstance(recorded, dict) and isinstance(sent, list):  # an object, and a JSON patch of it
        for operation in sent:
            if isinstance(operation, dict) and "path" in operation:
                yield from matches(_at(recorded, operation["path"]), operation.get("value"))


def extended(known: OwnTexts, found: Iterable[tuple[str, str]], given: Iterable[Object]) -> OwnTexts:
    """Adds `found` to `known`. Skips pseudonyms in the `given` objects (a user's texts) and texts already known."""
    users = {name.decode() for obj in given for name in _HIDDEN_STRING.findall(_encoded(obj))}
    result, texts = dict(known), set(known.values())
    for pseudonym, text in found:
        if pseudonym not in users and pseudonym not in result and text not in texts:
            result[pseudonym] = text
            texts.add(text)
    return result


def restored(value: Any, known: OwnTexts) -> Any:
    """A JSON value with the known texts in place of their pseudonyms."""

    def text_for(found: re.Match[bytes]) -> bytes:
        return msgspec.json.encode(known.get(found[1].decode(), found[1].decode()))

    return msgspec.json.decode(_HIDDEN_STRING.sub(text_for, msgspec.json.encode(value))) if known else value


def _encoded(obj: Object) -> bytes:
    return msgspec.json.encode(obj.to_dict())


def _at(value: Any, path: str) -> Any:
    for step in path.split("/")[1:]:
        if isinstance(value, list):
            value = value[int(step)] if step.isdecimal() and int(step) < len(value) else None
        elif isinstance(value, dict):
            value = value.get(step.replace("~1", "/").replace("~0", "~"))
    return value
