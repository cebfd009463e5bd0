"""Reads YAML and JSON by kubectl's rules, for manifests and kubeconfigs."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

# Aliases can make a few lines of YAML stand for billions of values.
_MAX_VALUES = 1_000_000


class YamlError(Exception):
    """A file that cannot be read. The message never quotes a line, which may hold a secret."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class _Loader(yaml.SafeLoader):
    """Reads plain scalars as kubectl's library does: dates and `12:30` are text, `y` is true and `1e3` a number."""


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in (
    ("null", r"~|null|Null|NULL|"),
    ("merge", r"<<"),
    ("bool", r"[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF"),
    ("int", r"[-+]?(0x[0-9a-fA-F][0-9a-fA-F_]*|0b[01][01_]*|0[0-7_]*|[1-9][0-9_]*)"),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?"),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.bool_values = {**yaml.SafeLoader.bool_values, "y": True, "n": False}


def parse_values(content: bytes, origin: str) -> list[Any]:
    """The documents of a file, as JSON values. `origin` names the file in errors."""
    try:
        return [_as_json(value, [_MAX_VALUES]) for value in _values(_decoded(content, origin))]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        where = f", line {line}" if line else ""
        raise YamlError(f"{origin}{where} is not valid YAML or JSON: {_problem(error)}", line) from None
    except yaml.YAMLError:
        raise YamlError(f"{origin} holds control characters, so it is no manifest") from None
    except (RecursionError, OverflowError):
        raise YamlError(f"{origin} is nested too deeply, or its aliases expand too far") from None
    except (TypeError, ValueError, LookupError, AttributeError):  # PyYAML's, for a misused tag
        raise YamlError(f"{origin} holds a value that JSON has no form for") from None


def _problem(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    mark = error.problem_mark
    if mark and mark.buffer and mark.buffer[mark.pointer] == "\t":
        return f"{problem}; indent with spaces"
    # PyYAML quotes the alias or tag, which is often an unquoted password.
    return re.sub(r"(alias|tag|handle) ['\"].*", r"\1; quote a value that begins with * or !", problem)


def _decoded(content: bytes, origin: str) -> str:
    # A manifest begins with an ASCII character, which is all that this test for UTF-16 and UTF-32 needs.
    encoding = json.detect_encoding(content)
    try:
        return codecs.decode(content, encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise YamlError(f"{origin}, line {line} is not UTF-8 or UTF-16: save it as UTF-8", line) from None


def _values(content: str) -> list[Any]:
    if content.lstrip().startswith("{"):
        try:
            return list(_json_values(content))
        except json.JSONDecodeError:
            pass  # YAML has braces too
    # Files that were joined with `cat` can have a byte order mark at the start of any document.
    return list(yaml.load_all(re.sub("(?m)^\ufeff", "", content), _Loader))


def _json_values(content: str) -> Iterator[Any]:
    decoder, filler, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (gap := filler.match(content, position)) and gap.end() < len(content):
        value, position = decoder.raw_decode(content, gap.end())
        yield value


def _as_json(value: Any, budget: list[int]) -> Any:
    budget[0] -= 1
    if budget[0] < 0:
        raise OverflowError
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(key) for key in value)
        return {key: _as_json(inner, budget) for key, inner in zip(keys, value.values(), strict=True)}
    if isinstance(value, list):
        return [_as_json(item, budget) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        value.encode()  # half of a surrogate pair cannot be sent
    elif not isinstance(value, int | float | None):
        raise TypeError
    return value
