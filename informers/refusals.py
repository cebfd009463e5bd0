"""Takes users' values out of the API server's messages, which end up in statuses, events and logs.

Any value may be a secret in the wrong place, as in an env entry with `name: KEY=secret`. The field and the
cause stay. Numbers and booleans stay too.
"""

import re
from collections.abc import Iterable

HIDDEN = "(hidden)"

_STRING = r'"(?:[^"\\]|\\.)*+"'
# A patch whose result does not decode is refused with that whole result, even if it is a Secret.
_PATCHED_OBJECT = re.compile(rf'(?: "" is invalid: )?\bpatch: Invalid value: {_STRING}')
# A server-side apply with a value of the wrong type is refused with that value.
_APPLIED_VALUE = re.compile(r", got &?(?:\{|value\.).*", re.DOTALL)
# A server-side apply names a list's entry by its key.
_APPLIED_VARIABLE = re.compile(r'\[name="(?:[^"\\=]|\\.)*+=(?:[^"\\]|\\.)*+"\]')
_BEFORE_VALUE = re.compile(r"\b(?:Invalid value|Unsupported value|Duplicate value|Not found): ")
# A string, or the start of a list, a map or a struct, as JSON or as Go prints it: `[]core.EnvVar{`.
_VALUE_START = re.compile(rf"({_STRING})|(?:interface \{{\}}|[\w.*&]|\[\w*\](?=[\w*\[]))*+[{{\[]")
_TOKEN = re.compile(rf"{_STRING}|[{{}}\[\]]")
# A CRD's rules report the value's type in its place.
_TYPES = {f'"{name}"' for name in ("", "object", "array", "string", "integer", "number", "boolean", "null")}
# A shorter value is too likely to be a word of the explanation.
_DISTINCTIVE_LENGTH = 8


def without_values(message: str, causes: Iterable[str] = ()) -> str:
    """Hides the values that `message` quotes. `causes` are the messages of the Status's causes, which it repeats."""
    for cause in causes:
        # The refusal of a pod's update goes on with a diff of the two specs.
        if "\n" in cause:
            message = message.replace(cause, cause.partition("\n")[0])
    message = _PATCHED_OBJECT.sub("the patched object is invalid", message)
    message = _APPLIED_VALUE.sub("", message)
    message = _APPLIED_VARIABLE.sub(f"[name={HIDDEN}]", message)
    kept, strings, place = [], set(), 0
    while before := _BEFORE_VALUE.search(message, place):
        kept.append(message[place : before.end()])
        place = before.end()
        value = _VALUE_START.match(message, place)
        if value and value[1] not in _TYPES:
            kept.append(HIDDEN)
            place = value.end() if value[1] else _end_of_brackets(message, value.end())
            strings |= {value[1][1:-1]} if value[1] else set()
    return _without_repeats("".join([*kept, message[place:]]), strings)


def _end_of_brackets(message: str, after_opening: int) -> int:
    depth = 1
    for token in _TOKEN.finditer(message, after_opening):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth == 0:
            return token.end()
    return len(message)


def _without_repeats(message: str, strings: set[str]) -> str:
    """Hides other occurrences of the values: the explanation may repeat one, or a field's path use it as a key."""
    for text in sorted(strings, key=len, reverse=True):
        message = message.replace(f': "{text}"', f": {HIDDEN}").replace(f"[{text}]", f"[{HIDDEN}]")
        if len(text) >= _DISTINCTIVE_LENGTH:
            message = re.sub(rf"(?<![\w.-]){re.escape(text)}(?![\w.\[-])", HIDDEN, message)
    return message
