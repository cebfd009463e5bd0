"""Hides the values of a `myCnf` for the journal, keeping its options, groups and syntax errors on the same lines."""

import json
import re

from controller.ndb.checks import option_rules
from controller.ndb.config import optionfile
from controller.ndb.config.optionfile import MAX_MY_CNF_BYTES, OptionFileError, Setting
from controller.runtime import Hider

_SWITCHES = ("0", "1", "on", "off")
# The controller sizes memory and claims from these values, so they stay readable.
_READ = ("innodb-buffer-pool-size", "innodb-redo-log-capacity")
_OPERATORS_COMMENT = re.compile(r"# (ConfigVersion=\d+|Written by kubestage from the NdbCluster\.)")
# A replacement line for each syntax error that a line can have. `{}` takes a pseudonym.
_FAULTY_LINES = ("?{}", "-{}", "[{}", "[ {}]", "!{}", "\0{}", "{}" + "?" * optionfile.MAX_LINE_BYTES)


def hidden_file(text: str, hider: Hider) -> str:
    if len(text.encode()) > MAX_MY_CNF_BYTES:
        return f"# {hider.pseudonym(text)}".ljust(len(text.encode()), "\n")
    body = text.lstrip("\ufeff")
    lines = []
    for raw in body.split("\n"):
        line = raw.rstrip("\r")
        lines.append(_line(line, hider) + raw[len(line) :])
    return text.removesuffix(body) + "\n".join(lines)


def hidden_normalized(normalized: str, hider: Hider) -> str:
    """The normalized form of the hidden file, given that of the real one."""
    entries = json.loads(normalized)
    return json.dumps([[name, _value(name, value, hider), *rest] for name, value, *rest in entries])


def _line(line: str, hider: Hider) -> str:
    """Hides one line. Different lines stay different, since any edit gives the file a new key in the ConfigMap."""
    if not line.strip(" \t") or _OPERATORS_COMMENT.fullmatch(line):
        return line
    mark = hider.pseudonym(line)
    if fault := _fault(line):
        stand_ins = (pattern.format(mark) for pattern in _FAULTY_LINES)
        return next((stand_in for stand_in in stand_ins if _fault(stand_in) == fault), f"?{mark}")
    options = optionfile.parse(line).options
    if not options:
        group, bracket, rest = line.partition("]")
        if not line.lstrip().startswith("["):
            return f"# {mark}"
        return group + bracket + (f" # {mark}" if rest else "")
    name, value = options[0].name, options[0].value
    if name.startswith("!"):
        return f"{name} {_value(name, value, hider)}"
    shown = _value(name, value, hider)
    if shown == value and "#" not in line:
        return line
    if line == f"{name}={value}":
        return f"{name}={shown}"
    return f"{name} # {mark}" if shown is None else f"{name}={json.dumps(shown, ensure_ascii=False)} # {mark}"


def _value(name: str, value: str | None, hider: Hider) -> str | None:
    """Hides a value, unless the controller would then judge the option differently."""
    if value is None or value.lower() in _SWITCHES:
        return value
    hidden = hider.pseudonym(value)
    if name.startswith("!"):
        return hidden
    option = optionfile.parse(f"{name}=").settings[0].name
    verdicts = {option_rules.problem(Setting(option, candidate)) for candidate in (value, hidden)}
    return value if option in _READ or len(verdicts) > 1 else hidden


def _fault(line: str) -> str:
    try:
        optionfile.parse(line)
    except OptionFileError as error:
        return str(error)
    return ""
