"""Label selectors, from text (`tier in (a, b), !legacy`) or from an object's `LabelSelector` field."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DOMAIN_PART}(?:\.{_DOMAIN_PART})*/)?{_NAME}")
_VALUE = re.compile(rf"(?:{_NAME})?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")

_WORD = r"[^\s!=<>(),]"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)
        (?: \s*+(?P<sign>==|=|!=|<|>)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<word>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_SPELLINGS: dict[str, Operator] = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class InvalidSelector(ValueError): ...


@dataclass(frozen=True, slots=True, order=True)
class Requirement:
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not _KEY.fullmatch(self.key):
            raise InvalidSelector(f"{self.key!r} is not a label key")
        for value in self.values:
            if not isinstance(value, str) or not _VALUE.fullmatch(value):
                raise InvalidSelector(f"{value!r} is not a label value")
        if self.operator in ("In", "NotIn") and not self.values:
            raise InvalidSelector(f"{self.operator} on {self.key!r} needs at least one value")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise InvalidSelector(f"{self.operator} on {self.key!r} takes no values")
        if self.operator in ("Gt", "Lt") and not _INTEGER.fullmatch(",".join(self.values)):
            raise InvalidSelector(f"{self.operator} on {self.key!r} needs one whole number")
        object.__setattr__(self, "values", tuple(sorted(set(self.values))))

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator == "In":
            return value in self.values
        if self.operator == "NotIn":
            return value not in self.values
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == "Gt" else int(value) < bound

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[self.operator]
            return f"{self.key}{sign}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


@dataclass(frozen=True, slots=True)
class Selector:
    """A label selector. With no requirements it selects everything. Equal selectors share an informer."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, selector: "SelectorLike") -> "Selector":
        """Makes a selector from text, from labels that must all match, or from None for everything."""
        if selector is None:
            return EVERYTHING
        if isinstance(selector, Selector):
            return selector
        if isinstance(selector, str):
            return cls.parse(selector)
        return cls.from_spec({"matchLabels": selector})

    @classmethod
    def parse(cls, text: str) -> "Selector":
        requirements = []
        position, more = 0, bool(text.strip())
        while more:
            term = _TERM.match(text, position)
            if term is None:
                raise InvalidSelector(f"cannot read the selector at {text[position : position + 40]!r}")
            requirements.append(_requirement_of(term))
            position, more = term.end(), bool(term["end"])
        return cls._sorted(requirements)

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> "Selector":
        """Makes a selector from `matchLabels` and `matchExpressions`."""
        requirements = [
            Requirement(key, "In", (value,)) for key, value in (spec.get("matchLabels") or {}).items()
        ]
        for expression in spec.get("matchExpressions") or ():
            operator = expression.get("operator")
            if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
                raise InvalidSelector(f"{operator!r} is not one of In, NotIn, Exists and DoesNotExist")
            values = tuple(expression.get("values") or ())
            requirements.append(Requirement(expression.get("key", ""), operator, values))
        return cls._sorted(requirements)

    @classmethod
    def _sorted(cls, requirements: Iterable[Requirement]) -> "Selector":
        return cls(tuple(sorted(set(requirements))))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


SelectorLike = Selector | str | Mapping[str, str] | None

EVERYTHING = Selector()


def _requirement_of(term: re.Match[str]) -> Requirement:
    if term["absent"]:
        return Requirement(term["absent"], "DoesNotExist")
    if term["sign"]:
        return Requirement(term["key"], _SPELLINGS[term["sign"]], (term["value"],))
    if term["word"]:
        values = tuple(value.strip() for value in term["values"].split(","))
        return Requirement(term["key"], _SPELLINGS[term["word"]], values)
    return Requirement(term["key"], "Exists")
