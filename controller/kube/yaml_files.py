"""Reads YAML and JSON by kubectl's rules, for manifests, kubeconfigs and what credential plugins print.

The parser is libyaml, from which kubectl's was ported, so both allow tabs in the same places. Values are built
here from its events, because PyYAML's loaders have no limit on depth or on what aliases expand to.
"""

import base64
import codecs
import json
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import yaml

# A value takes up to a hundred bytes of memory and as few as two of input, so a limit on bytes is not enough.
MAX_VALUES = 1_000_000
# Far deeper than any Kubernetes object, and well within Python's limit on recursion.
MAX_DEPTH = 200

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
}
_INTEGER = re.compile(
    r"[-+]?(0x[0-9a-f]{1,16}|0b[01]{1,64}|0o[0-7]{1,22}|(?P<octal>0[0-7]{0,22})|[1-9][0-9]{0,19})"
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)(e[-+]?[0-9]++)?")
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    f"{_TAG}null": (type(None),),
    f"{_TAG}bool": (bool,),
    f"{_TAG}int": (int,),
    f"{_TAG}float": (int, float),
}
# The start of each key or value in JSON text.
_JSON_VALUE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s"\[\]{},:]++')
_QUOTE_IT = "quote a value that begins with * or !"


class YamlError(Exception):
    """A file that cannot be read. The message never quotes a line, which may hold a secret."""


class Budget:
    """What is left of the size limits of one input, however many files and documents it has.

    An alias counts as a copy of what it stands for.
    """

    def __init__(self, what: str, mebibytes: int) -> None:
        self.bytes = mebibytes * 2**20
        self.values = MAX_VALUES
        self._what = what
        self._mebibytes = mebibytes

    def spend(self, origin: str, size: int, values: int, *, alias: bool = False) -> None:
        self.bytes -= size
        self.values -= values
        if self.bytes < 0 or self.values < 0:
            limit = f"{self._mebibytes} MiB" if self.bytes < 0 else f"{MAX_VALUES:,} values"
            cause = f"the aliases of {origin} expand too far" if alias else f"{origin} is too large"
            raise YamlError(f"{cause}: the limit for {self._what} is {limit} in all")


def parse_values(content: bytes, origin: str, budget: Budget, *, most: int | None = None) -> list[Any]:
    """The documents of a file, or the first `most` of them, as JSON values. `origin` names the file in errors."""
    budget.spend(origin, len(content), 0)
    text = _decoded(content, origin)
    try:
        documents = _json_documents(text, origin, budget, most) or _yaml_documents(text, origin, budget, most)
        return [_checked_copy(document, MAX_DEPTH) for document in documents]
    except yaml.MarkedYAMLError as error:
        raise YamlError(_syntax_error(error, text, origin)) from None
    except yaml.YAMLError:
        raise YamlError(f"{origin} holds control characters, so it is not YAML or JSON") from None
    except RecursionError:
        raise YamlError(f"{origin} is nested too deeply: the limit is {MAX_DEPTH} levels") from None
    except ValueError:
        raise YamlError(f"{origin} holds a value that JSON has no form for") from None


def _decoded(content: bytes, origin: str) -> str:
    # A manifest begins with an ASCII character, which is all that this test for UTF-16 and UTF-32 needs.
    encoding = json.detect_encoding(content)
    try:
        text = codecs.decode(content, encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise YamlError(f"{origin}, line {line} is not UTF-8 or UTF-16: save it as UTF-8") from None
    # Files that were joined with `cat` can have a byte order mark at the start of any document.
    return text.replace("\n\ufeff", "\n")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, origin: str) -> str:
    mark = error.problem_mark
    assert mark is not None
    hint = "; indent with spaces" if text.startswith("\t", mark.index) else ""
    return f"{origin}, line {mark.line + 1} is not valid YAML or JSON: {error.problem}{hint}"


def _json_documents(text: str, origin: str, budget: Budget, most: int | None) -> list[Any]:
    """The values of a stream of JSON objects; none if the text is not one."""
    if not text.lstrip().startswith("{"):
        return []
    # Counted first, since the decoder cannot be stopped once it has begun.
    values = sum(1 for _ in islice(_JSON_VALUE.finditer(text), budget.values + 1))
    try:
        documents = list(islice(_json_values(text), most)) if values <= budget.values else []
    except json.JSONDecodeError:
        return []  # YAML has braces too
    budget.spend(origin, 0, values)
    return documents


def _json_values(text: str) -> Iterator[Any]:
    decoder, filler, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (gap := filler.match(text, position)) and gap.end() < len(text):
        if text[gap.end()] != "{":  # `000` would be three values that were counted as one
            raise json.JSONDecodeError("not an object", text, gap.end())
        value, position = decoder.raw_decode(text, gap.end())
        yield value


def _yaml_documents(text: str, origin: str, budget: Budget, most: int | None) -> list[Any]:
    events = yaml.parse(text, yaml.CSafeLoader)
    starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
    return [_Builder(events, origin, budget).value(next(events), MAX_DEPTH) for _ in islice(starts, most)]


class _Anchored(NamedTuple):
    value: Any
    size: int
    values: int


class _Builder:
    """Builds one document. An alias is charged in full but shares its value, so a refusal needs no expanding."""

    def __init__(self, events: Iterator[Any], origin: str, budget: Budget) -> None:
        self._events = events
        self._origin = origin
        self._budget = budget
        self._anchors: dict[str, _Anchored | None] = {}  # None while the value is being built
        self._size = 0  # of the text so far, with aliases expanded

    def value(self, event: Any, depth_left: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.anchor is None:
            return self._build(event, depth_left)
        size, values = self._size, self._budget.values
        self._anchors[event.anchor] = None
        value = self._build(event, depth_left)
        self._anchors[event.anchor] = _Anchored(value, self._size - size, values - self._budget.values)
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _invalid(event, f"found an undefined alias; {_QUOTE_IT}")
        anchored = self._anchors[event.anchor]
        if anchored is None:
            raise RecursionError
        self._budget.spend(self._origin, anchored.size, anchored.values, alias=True)
        self._size += anchored.size
        return anchored.value

    def _build(self, event: Any, depth_left: int) -> Any:
        self._budget.spend(self._origin, 0, 1)
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value.encode())
            return _scalar(event)
        if depth_left == 0:
            raise RecursionError
        if event.tag not in (None, "!", f"{_TAG}seq", f"{_TAG}map"):
            raise _invalid(event, f"found an unknown tag; {_QUOTE_IT}")
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(depth_left - 1)
        items = []
        while not isinstance(inner := next(self._events), yaml.SequenceEndEvent):
            items.append(self.value(inner, depth_left - 1))
        return items

    def _mapping(self, depth_left: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self.value(event, depth_left), self.value(next(self._events), depth_left)
            if isinstance(key, list | dict):
                raise _invalid(event, "found a list or a mapping as a key, as in an unfilled {{ template }}")
            if key != "<<" or getattr(event, "style", None):
                mapping[key if isinstance(key, str) else json.dumps(key)] = value
                continue
            # Unlike the YAML standard, kubectl lets merged keys replace those that stand above the `<<`.
            for merged in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _invalid(event, "only mappings can be merged with <<")
                mapping |= merged
        return mapping


def _invalid(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _scalar(event: Any) -> Any:
    if event.tag is None:
        return event.value if event.style else _plain(event.value)
    if event.tag == f"{_TAG}binary":
        return base64.b64decode(event.value).decode()
    if event.tag in _TAGGED_TYPES:
        if type(value := _plain(event.value)) not in _TAGGED_TYPES[event.tag]:
            raise _invalid(event, "found a value that does not fit its tag")
        return value
    if not (event.value or event.style or event.tag.startswith(_TAG)):
        # kubectl would read an unquoted password such as `!abc` as empty text.
        raise _invalid(event, f"found an unknown tag; {_QUOTE_IT}")
    return event.value


def _plain(text: str) -> Any:
    """An unquoted value as kubectl reads it: dates and `12:30` are text, `y` is true and `1e3` is a number."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "").lower()
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer["octal"] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def _checked_copy(value: Any, depth_left: int) -> Any:
    """A copy that shares nothing between aliases, and holds only what can be sent as JSON."""
    if isinstance(value, dict | list) and depth_left == 0:
        raise RecursionError
    if isinstance(value, dict):
        return {_checked_copy(key, 0): _checked_copy(inner, depth_left - 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [_checked_copy(item, depth_left - 1) for item in value]
    if isinstance(value, str):
        value.encode()  # half of a surrogate pair cannot be sent
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError
        if value.is_integer() and abs(value) < 2**63:
            return int(value)
    return value
