"""Bounds on the nesting of JSON. The API server stores 10,000 levels, and Python's stack ends at about 1,000."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

# Controllers get no deeper value, so they may walk values recursively. A pod has about 15 levels.
MAX_DEPTH = 100
# What is kept of a document that cannot be decoded at all. It is still too deep for a view.
_KEPT_DEPTH = 400
_TEXT_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_AS_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NO_QUOTE_OR_BRACKET = bytes(set(range(256)) - set(b'"[]{}'))
# A message names only the start of a deep path.
_STEPS_NAMED = 5


def is_too_deep(document: bytes) -> bool:
    """Whether valid JSON has more than `MAX_DEPTH` levels. It runs for every view, so it has no loop over tokens."""
    if document.count(b"{") + document.count(b"[") <= MAX_DEPTH:
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_AS_SQUARE_BRACKETS, _NO_QUOTE_OR_BRACKET)
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # removes the innermost level
        if not brackets:
            return False
    return True


def deepest_path(value: Any) -> str:
    """The start of the path to the deepest part of a decoded value, such as `spec.template.spec`."""
    level: list[tuple[tuple[str, ...], Any]] = [((), value)]
    while True:
        below = [
            ((*path, step)[:_STEPS_NAMED], member) for path, item in level for step, member in _members(item)
        ]
        if not below:
            return "".join(level[0][0]).removeprefix(".")
        level = below


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f".{name}", member) for name, member in value.items())
    elif isinstance(value, list):
        yield from ((f"[{index}]", member) for index, member in enumerate(value))


def at_any_depth(decode: Callable[[bytes], T], document: bytes) -> T:
    """Decodes a document. If it is too deep for that, its deepest parts are dropped."""
    try:
        return decode(document)
    except RecursionError:
        return decode(cut_below(document, _KEPT_DEPTH))


def cut_below(document: bytes, depth: int) -> bytes:
    """The document with a string in place of each list or map below that many levels."""
    kept = []
    level = kept_from = 0
    for token in _TEXT_OR_BRACKET.finditer(document):
        if token[0] in (b"[", b"{"):
            level += 1
            if level == depth + 1:
                kept.append(document[kept_from : token.start()] + b'"nested too deeply"')
        elif token[0] in (b"]", b"}"):
            if level == depth + 1:
                kept_from = token.end()
            level -= 1
    if level <= depth:
        kept.append(document[kept_from:])
    return b"".join(kept)
