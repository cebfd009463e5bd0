"""The values that a parameter takes, spelt as the management server's parser wants them."""

import re
from dataclasses import dataclass

_LARGEST_32_BIT = 0xFFFFFEFF
_LARGEST_CPU = 65535
_SHIFTS = {"": 0, "k": 10, "K": 10, "M": 20, "G": 30}
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19})([kKMG]?)")
_CPUS = re.compile(r"[0-9]{1,5}(-[0-9]{1,5})?(, *[0-9]{1,5}(-[0-9]{1,5})?)*")
_BOOLEANS = dict.fromkeys(["true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "1"], "true")
_BOOLEANS |= dict.fromkeys(["false", "False", "FALSE", "no", "No", "NO", "n", "N", "0"], "false")


class BadValue(ValueError):
    """An invalid value. The message omits the subject, as in "is not a number"."""


def number(text: str) -> int:
    if match := _NUMBER.fullmatch(text):
        return int(match[1], 0) << _SHIFTS[match[2]]
    if match := re.fullmatch(r"([1-9][0-9]*) ?([kmg])i?b?", text, re.IGNORECASE | re.ASCII):
        raise BadValue(f"has a unit that NDB does not know; write {match[1]}{match[2].upper()}")
    if re.fullmatch(r"0[0-9]+[kKMG]?", text):
        raise BadValue("has a leading zero, which would make it octal")
    if text in _BOOLEANS:
        raise BadValue(f"is not a number; write {int(_BOOLEANS[text] == 'true')}")
    raise BadValue("is not a whole number of 0 or more, with K, M or G as its only possible unit")


def cpu_mask(text: str) -> int:
    """Parses a CPU list such as 0,2-5 into a mask with one bit for each CPU."""
    if not _CPUS.fullmatch(text) or max(map(int, re.findall("[0-9]+", text))) > _LARGEST_CPU:
        raise BadValue("is not a list of CPUs such as 0,2-5")
    cpus = 0
    for span in text.split(","):
        ends = [int(end) for end in span.split("-")]
        cpus |= (2 << max(ends)) - (1 << min(ends))
    return cpus


def _with_unit(value: int) -> str:
    for unit in "GMK":
        if value >= 8192 and value % (1 << _SHIFTS[unit]) == 0:
            return f"{value >> _SHIFTS[unit]}{unit}"
    return str(value)


@dataclass(frozen=True)
class Domain:
    """A parameter's allowed values, named as in the table: `bool`, `text`, `cpus`, `one|other` or `low..high`."""

    name: str

    @property
    def bounds(self) -> tuple[int, int] | None:
        low, dots, high = self.name.partition("..")
        return (number(low), number(high) if high else _LARGEST_32_BIT) if dots else None

    def canonical(self, text: str) -> str:
        """The standard spelling of a value. The range is not checked, since some defaults lie outside it."""
        if self.bounds:
            return str(number(text))
        if self.name == "bool":
            if text not in _BOOLEANS:
                raise BadValue("is neither true nor false")
            return _BOOLEANS[text]
        if self.name == "cpus":
            cpu_mask(text)
            return text.replace(" ", "")
        if self.name == "text":
            return text
        choices = {choice.lower(): choice for choice in self.name.split("|")}
        if text.lower() not in choices:
            raise BadValue(f"is not one of {', '.join(choices.values())}")
        return choices[text.lower()]

    def check(self, text: str) -> None:
        canonical = self.canonical(text)
        if self.bounds and not self.bounds[0] <= int(canonical) <= self.bounds[1]:
            raise BadValue(f"is outside the range {' to '.join(map(_with_unit, self.bounds))}")
