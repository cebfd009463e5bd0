"""The parameters that the management server of MySQL 9.6 knows, and how it reads their values."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

Value = int | str

_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]+)([kKMG]?)")
_MULTIPLIERS = {"": 1, "k": 1 << 10, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_TRUE = {"Y", "y", "Yes", "YES", "yes", "True", "TRUE", "true", "1"}
_FALSE = {"N", "n", "No", "NO", "no", "False", "FALSE", "false", "0"}


@dataclass(frozen=True)
class Parameter:
    name: str
    id: int | None  # the key in the binary configuration
    kind: str  # u32, u64, bool, text or choice
    accepts: str  # "low..high", or the choices joined by "|"
    default: str

    def read(self, text: str) -> Value:
        """Parse `text` as a value of this parameter. Raises ValueError if it is invalid."""
        if self.kind == "text":
            return text
        if self.kind == "choice":
            return self.accepts.lower().split("|").index(text.lower())
        if self.kind == "bool":
            if text not in _TRUE | _FALSE:
                raise ValueError(text)
            return int(text in _TRUE)
        match = _INTEGER.fullmatch(text)
        if not match:
            raise ValueError(text)
        base = 16 if "x" in match[1].lower() else 8 if text.startswith("0") else 10
        number = int(match[1], base) * _MULTIPLIERS[match[2]]
        low, high = self.accepts.split("..")
        if not int(low) <= number <= int(high):
            raise ValueError(text)
        return number


@cache
def parameters(section: str) -> dict[str, Parameter]:
    """One section's parameters, by lower-case name."""
    with Path(__file__).with_name("parameters.csv").open(encoding="ascii") as table:
        return {
            name.lower(): Parameter(name, int(key) if key else None, kind, accepts, default)
            for of, key, name, kind, accepts, default in csv.reader(table)
            if of == section
        }


@cache
def defaults(section: str) -> dict[str, Value]:
    """The built-in values, by name. Some lie below the minimum that a user may set."""
    return {
        p.name: int(p.default) if p.kind in ("u32", "u64") else p.read(p.default)
        for p in parameters(section).values()
        if p.default
    }
