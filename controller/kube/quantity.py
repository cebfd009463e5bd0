"""Kubernetes quantities ("512Mi", "99900m", "1e3") as exact decimals, and the API server's spelling of them.

The `kubernetes` package cannot give that spelling, which revision hashes need. Its parser does not round, and
accepts text that the API server refuses, such as "NaN", "1K" and "1_000".
"""

import re
from decimal import ROUND_UP, Context, Decimal

_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SUFFIX = r"[KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+"
#: Valid in Python and in a CRD's schema.
PATTERN = rf"^({_NUMBER})({_SUFFIX})?$"

_DECIMAL_SUFFIXES = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SUFFIX_OF_EXPONENT = {exponent: suffix for suffix, exponent in _DECIMAL_SUFFIXES.items()}

# Far above any real quantity; they keep "1e999999999" from taking all the memory.
_MAX_LENGTH = 64
_MAX_EXPONENT = 100
_EXACT = Context(prec=2 * (_MAX_LENGTH + _MAX_EXPONENT))
_NANO = Decimal("1e-9")


class QuantityError(ValueError):
    """The text is not a Kubernetes quantity."""


def parse_quantity(quantity: str | int | float) -> Decimal:
    """The value of a quantity. As in Kubernetes, anything finer than 10^-9 rounds away from zero."""
    number, suffix = _split(quantity)
    if suffix.endswith("i"):
        value = _EXACT.multiply(number, 1024 ** _BINARY_SUFFIXES.index(suffix))
    else:
        exponent = _DECIMAL_SUFFIXES[suffix] if suffix in _DECIMAL_SUFFIXES else int(suffix[1:])
        if abs(exponent) > _MAX_EXPONENT:
            raise QuantityError(f"the exponent of {quantity!r} is beyond {_MAX_EXPONENT}")
        value = number.scaleb(exponent, _EXACT)
    value = value.quantize(_NANO, ROUND_UP, _EXACT)
    return Decimal(int(value)) if value == int(value) else value.normalize(_EXACT)


def canonical_quantity(quantity: str | int | float) -> str:
    """The spelling that the API server stores: "0.5" is "500m", "1024Mi" is "1Gi", "1000" is "1k"."""
    suffix = _split(quantity)[1]
    value = parse_quantity(quantity)
    if suffix.endswith("i") or suffix in _DECIMAL_SUFFIXES:
        return format_quantity(value, binary=suffix.endswith("i"))
    mantissa, exponent = _engineering(value)
    return f"{mantissa}e{exponent}" if exponent else str(mantissa)


def format_quantity(value: Decimal | int, *, binary: bool = False) -> str:
    """The shortest exact spelling; with `binary`, in Ki, Mi and so on where the value allows."""
    if binary and value == int(value) and abs(int(value)) >= 1024:
        mantissa, power = int(value), 0
        while mantissa % 1024 == 0 and power < len(_BINARY_SUFFIXES) - 1:
            mantissa, power = mantissa // 1024, power + 1
        return f"{mantissa}{_BINARY_SUFFIXES[power]}"
    mantissa, exponent = _engineering(Decimal(value))
    return f"{mantissa}{_SUFFIX_OF_EXPONENT.get(exponent, f'e{exponent}')}"


def _split(quantity: str | int | float) -> tuple[Decimal, str]:
    text = str(quantity)
    match = re.fullmatch(PATTERN, text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise QuantityError(f'{text[:_MAX_LENGTH]!r} is not a quantity such as "99.9", "500m" or "2Gi"')
    return Decimal(match[1]), match[2] or ""


def _engineering(value: Decimal) -> tuple[int, int]:
    """A whole mantissa and the largest multiple of three that serves as its power of ten."""
    mantissa, exponent = int(value.quantize(_NANO, ROUND_UP, _EXACT).scaleb(9, _EXACT)), -9
    if mantissa == 0:
        return 0, 0
    while mantissa % 1000 == 0:
        mantissa, exponent = mantissa // 1000, exponent + 3
    return mantissa, exponent
