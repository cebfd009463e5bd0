"""A `myCnf`, read by the rules of mysqld's own option file reader."""

import functools
import json
import re
from dataclasses import dataclass

MAX_BYTES = 256 << 10
# mysqld reads a longer line in pieces, and takes each piece for a line.
MAX_LINE_BYTES = 4093

MAX_MY_CNF_BYTES = 64 * 1024

_SPACE = " \t\r\v\f"
_SERVER_GROUP = re.compile(r"mysqld|server|mysql_cluster", re.IGNORECASE | re.ASCII)
_VERSION_GROUP = re.compile(r"mysqld-[0-9]+\.[0-9]+", re.IGNORECASE | re.ASCII)
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_INCLUDE = re.compile(r"!\s*(include(?:dir)?)\s+(\S.*)", re.ASCII)
# Text up to a `#` outside quotes. Within quotes a backslash protects the next character; they may stay open.
_BEFORE_COMMENT = re.compile(r"""(?:[^#'"]|'(?:\\.?|[^'\\])*'?|"(?:\\.?|[^"\\])*"?)*""")
_PREFIXES = ("loose", "skip", "disable", "enable")
# Options in their own right, not the negation of another.
_NAMED_SKIP = ("skip-networking", "skip-grant-tables", "skip-name-resolve", "skip-show-database")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "s": " ", '"': '"', "'": "'", "\\": "\\"}


class OptionFileError(ValueError):
    """An invalid option file. The message gives the line's number but not its text, which may hold a password."""


@dataclass(frozen=True)
class Option:
    """An option, or a directive such as `!include`, which belongs to no group."""

    group: str
    name: str
    value: str | None


@dataclass(frozen=True)
class Setting:
    """What an option asks of mysqld, with prefixes such as `loose-` and `skip-` resolved."""

    name: str
    value: str | None

    @property
    def is_off(self) -> bool:
        return (self.value or "").lower() in ("0", "off", "false")


@dataclass(frozen=True)
class OptionFile:
    text: str
    """The file to give to mysqld: the user's text with a header, plain line ends and no byte order mark."""
    options: tuple[Option, ...]

    @property
    def normalized(self) -> str:
        """A normalized form, equal for files that differ only in comments, spacing, quoting or other programs' groups.

        Empty if mysqld takes nothing from the file. Order counts, because later options can undo earlier ones.
        """
        entries = []
        for option in self.options:
            name = option.name.replace("_", "-")
            if _SERVER_GROUP.fullmatch(option.group) or option.name.startswith("!"):
                entries.append([name, option.value])
            elif _VERSION_GROUP.fullmatch(option.group):
                entries.append([name, option.value, option.group.lower()])
        return json.dumps(entries) if entries else ""

    @property
    def settings(self) -> list[Setting]:
        """The directives, and the options that some version of mysqld takes."""
        return [
            _setting(option)
            for option in self.options
            if option.name.startswith("!")
            or _SERVER_GROUP.fullmatch(option.group)
            or _VERSION_GROUP.fullmatch(option.group)
        ]


# One sync reads the same file several times, and the largest takes a tenth of a second.
@functools.lru_cache(maxsize=8)
def parse(text: str) -> OptionFile:
    """Parses an option file. Options before any group header belong to `[mysqld]`."""
    lines = _lines(text)
    options = []
    group: str | None = None
    needs_header = False
    for number, raw in enumerate(lines, start=1):
        line = raw.strip(_SPACE)
        if not line or line[0] in "#;":
            continue
        if line[0] == "[":
            group = _group(line, number)
        elif line[0] == "!":
            options.append(_directive(line, number))
        else:
            needs_header |= group is None
            options.append(_option("mysqld" if group is None else group, line, number))
    if needs_header:
        lines.insert(0, "[mysqld]")
    return OptionFile("".join(f"{line}\n" for line in lines), tuple(options))


def _setting(option: Option) -> Setting:
    words = option.name.replace("_", "-").split("-")
    start, value = 0, option.value
    # Prefixes can be stacked. The last one that is not `loose-` decides, and a value of 0 inverts it.
    while words[start] in _PREFIXES and words[start + 1 :] and "-".join(words[start:]) not in _NAMED_SKIP:
        if words[start] != "loose":
            value = "1" if (words[start] == "enable") != (option.value == "0") else "0"
        start += 1
    return Setting("-".join(words[start:]), value)


def _lines(text: str) -> list[str]:
    if len(text) > MAX_BYTES or _size(text) > MAX_BYTES:
        raise OptionFileError(f"it is larger than {MAX_BYTES >> 10} KiB")
    lines = [line.rstrip("\r") for line in text.lstrip("\ufeff").split("\n")]
    if not lines[-1]:
        lines.pop()
    for number, line in enumerate(lines, start=1):
        if _size(line) > MAX_LINE_BYTES:
            raise OptionFileError(f"line {number}: longer than the {MAX_LINE_BYTES} bytes that mysqld reads")
        if "\0" in line:
            raise OptionFileError(f"line {number}: holds a NUL character; save the text as UTF-8")
    return lines


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _group(line: str, number: int) -> str:
    name, bracket, _ = line[1:].partition("]")
    if not bracket:
        raise OptionFileError(f"line {number}: the group's name lacks its closing ]")
    if name != name.lstrip(_SPACE):
        raise OptionFileError(f"line {number}: with a space after [, mysqld would ignore the whole group")
    return name.rstrip(_SPACE)


def _directive(line: str, number: int) -> Option:
    match = _INCLUDE.fullmatch(line)
    if not match:
        raise OptionFileError(f"line {number}: expected '!include FILE' or '!includedir DIRECTORY'")
    return Option("", f"!{match[1]}", match[2])


def _option(group: str, line: str, number: int) -> Option:
    uncommented = _BEFORE_COMMENT.match(line)
    assert uncommented  # the pattern matches the empty string
    name, equals, value = uncommented[0].partition("=")
    name = name.rstrip(_SPACE)
    if not _NAME.fullmatch(name):
        hint = " (without the leading dashes)" if name.startswith("-") else ""
        raise OptionFileError(f"line {number}: expected 'option' or 'option=value'{hint}")
    return Option(group, name, _value(value.strip(_SPACE)) if equals else None)


def _value(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)
