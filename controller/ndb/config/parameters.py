"""Users' `config` maps: whether NDB would accept them, and which restart a change needs.

The parameter table describes one NDB version, so the user can overrule it by naming parameters as `unchecked`.
Those may have any value that config.ini can hold, and are applied by a rolling restart. It is still an initial
restart if the parameter determines the files' layout, since a node would not start on its old files.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from controller.ndb.api.names import UNCHECKED_PARAMETERS
from controller.ndb.config import parameter_table as table
from controller.ndb.config.parameter_values import BadValue, Domain

Section = Literal["ndbd", "ndb_mgmd"]
Config = Mapping[str, object]

# More than twice as many as exist.
MAX_PARAMETERS = 500
# The management server reads lines of 1024 bytes.
MAX_VALUE_BYTES = 900

# Finding a similar name takes 2 ms, so only the first few unknown names get one.
_SUGGESTIONS = 20

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
_MANAGED = {
    "noofreplicas": "is set by spec.redundancyLevel",
    "encryptedfilesystem": "is set by spec.tdeSecretName",
} | dict.fromkeys(
    ["nodeid", "hostname", "serverport", "executeoncomputer", "nodegroup", "portnumber", "datadir"],
    "is set by the operator",
)


class RestartKind(IntEnum):
    """The kind of restart that a change needs, from the mildest to the most disruptive."""

    NODE = 1
    INITIAL_NODE = 2  # one node at a time, each wiped and rebuilt from its partner
    SYSTEM = 3  # all data nodes down at once
    INITIAL_SYSTEM = 4  # all down and wiped: the data is lost


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Domain
    default: str | None
    restart: RestartKind


@dataclass(frozen=True)
class Problem:
    """What is wrong with one parameter. `message` follows its name, as in "is given twice"."""

    name: str
    message: str

    def __str__(self) -> str:
        return f"{self.name} {self.message}"


@dataclass(frozen=True)
class Change:
    name: str
    restart: RestartKind


def _index(groups: Mapping[RestartKind, Mapping[str, str]]) -> dict[str, Parameter]:
    parameters = {}
    for restart, group in groups.items():
        for domain, entries in zip(map(Domain, group), group.values(), strict=True):
            for name, _, default in (entry.partition("=") for entry in entries.split()):
                canonical = domain.canonical(default) if default else None
                parameters[name.lower()] = Parameter(name, domain, canonical, restart)
    return parameters


PARAMETERS: Mapping[Section, Mapping[str, Parameter]] = {
    "ndbd": _index(
        {
            RestartKind.NODE: table.ROLLING,
            RestartKind.INITIAL_NODE: table.ROLLING_WITH_WIPE,
            RestartKind.SYSTEM: table.ALL_DOWN,
            RestartKind.INITIAL_SYSTEM: table.ALL_DOWN_WITH_WIPE,
        }
    ),
    "ndb_mgmd": _index({RestartKind.NODE: table.MANAGEMENT}),
}
"""The known parameters, by section and lower-case name."""


def render(value: object) -> str:
    """The value as it is written in config.ini."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip(" \t")


def check(section: Section, config: Config, unchecked: Collection[str] = ()) -> list[Problem]:
    """Checks each entry by itself. `checks.parameter_rules` checks them in combination."""
    if len(config) > MAX_PARAMETERS:
        return [Problem("config", f"has {len(config)} entries; the limit is {MAX_PARAMETERS}")]
    exempt = {name.lower() for name in unchecked}
    problems = []
    spellings: dict[str, str] = {}
    for name in sorted(config):
        first = spellings.setdefault(name.lower(), name)
        if not _NAME.fullmatch(name):
            problems.append(Problem(_shown(name), "is not a parameter name"))
        elif first != name:
            problems.append(Problem(name, f"is given twice, also as {first}"))
        elif cause := _MANAGED.get(name.lower()) or _unfit_for_ini(config[name]):
            problems.append(Problem(name, cause))
        elif name.lower() not in exempt:
            suggests = len(problems) < _SUGGESTIONS
            if cause := _against_table(section, name, render(config[name]), suggests=suggests):
                problems.append(Problem(name, cause))
    return problems


def normalized(section: Section, config: Config) -> dict[str, str]:
    """A form that is equal for configs that differ only in order, case or units. Unknown names are lower-cased."""
    result = {}
    for name, value in config.items():
        parameter = PARAMETERS[section].get(name.lower())
        if parameter is None:
            result[name.lower()] = render(value)
            continue
        try:
            result[parameter.name] = parameter.domain.canonical(render(value))
        except BadValue:
            result[parameter.name] = render(value)
    return dict(sorted(result.items()))


class Values:
    """A node's effective values: its `config` over NDB's defaults. A value that NDB cannot read counts as unset."""

    def __init__(self, section: Section, config: Config) -> None:
        self._table = PARAMETERS[section]
        self._given: dict[str, str] = {}
        for name, value in config.items():
            if (parameter := self._table.get(name.lower())) and not _unfit_for_ini(value):
                with suppress(BadValue):
                    self._given[parameter.name] = parameter.domain.canonical(render(value))

    def is_given(self, name: str) -> bool:
        return name in self._given

    def is_default(self, name: str) -> bool:
        return self.text(name) == (self._table[name.lower()].default or "")

    def text(self, name: str) -> str:
        """The parameter's value, or empty if it is unset and has no default."""
        return self._given.get(name, self._table[name.lower()].default or "")

    def number(self, name: str) -> int:
        return int(self.text(name) or 0)

    def is_on(self, name: str) -> bool:
        return self.text(name) == "true"


def changes(section: Section, old: Config, new: Config, unchecked: Collection[str] = ()) -> list[Change]:
    """The parameters that were set, removed or given another value, by name."""
    before, after = normalized(section, old), normalized(section, new)
    exempt = {name.lower() for name in unchecked}
    result = []
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) == after.get(name):
            continue
        known = PARAMETERS[section].get(name.lower())
        if known is None or (name.lower() in exempt and known.restart >= RestartKind.SYSTEM):
            restart = RestartKind.NODE
        elif before.get(name, known.default) == after.get(name, known.default):
            # Spelling out the default wipes nothing. It is still applied: other versions have other defaults.
            restart = RestartKind.NODE
        else:
            restart = known.restart
        result.append(Change(name, restart))
    return result


def _unfit_for_ini(value: object) -> str:
    if isinstance(value, float):
        return f"is {value}, which is not a whole number"
    if not isinstance(value, int | str):
        return "must be a number, a string, true or false"
    text = render(value)
    if len(text) > MAX_VALUE_BYTES or len(text.encode(errors="replace")) > MAX_VALUE_BYTES:
        return f"is longer than {MAX_VALUE_BYTES} bytes"
    if "\n" in text or "\r" in text:
        return "holds a newline, which would end its line in config.ini"
    if not text.replace("\t", " ").isprintable():
        return "holds a control character"
    if "#" in text:
        return "holds a #, which would begin a comment in config.ini"
    return "" if text else "is empty"


def _against_table(section: Section, name: str, text: str, *, suggests: bool) -> str:
    parameter = PARAMETERS[section].get(name.lower())
    if parameter is None:
        return _unknown(section, name, suggests=suggests)
    try:
        parameter.domain.check(text)
    except BadValue as error:
        return f"is {_shown(text)}, which {error}"
    return ""


def _unknown(section: Section, name: str, *, suggests: bool) -> str:
    kinds: dict[Section, str] = {"ndbd": "data node", "ndb_mgmd": "management node"}
    for other, kind in kinds.items():
        if name.lower() in PARAMETERS[other]:
            return f"is a {kind} parameter, not a {kinds[section]} parameter"
    cause = f"is not a {kinds[section]} parameter of NDB {table.NDB_VERSION}"
    if not suggests:
        return cause
    near = difflib.get_close_matches(name.lower(), PARAMETERS[section], n=1, cutoff=0.7)
    if near:
        return f"{cause}; did you mean {PARAMETERS[section][near[0]].name}?"
    return f"{cause} (if your version has it, name it in the annotation {UNCHECKED_PARAMETERS})"


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
