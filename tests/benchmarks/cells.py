"""A table, and how figures and verdicts are written in it."""

from typing import NamedTuple

TARGET_COLUMNS = ("Target: at most", "Met")


class Table(NamedTuple):
    title: str
    head: tuple[str, ...]
    lines: list[tuple[str, ...]]


def number(value):
    """Three digits at most: the runs differ by more than that."""
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.3g}" if abs(value) >= 9.95 else f"{value:.2g}"


def seconds(value):
    # What is added is a difference of two runs, which a small size or a busy machine can drown.
    return f"{number(value)} s" if value > 0 else "lost in the noise"


def milliseconds(value):
    return f"{number(value * 1000)} ms"


def kilobytes(value):
    return f"{number(value / 1000)} kB"


def mebibytes(value):
    return f"{number(value)} MiB"


def of_a_core(value):
    return f"{number(100 * value)}% of a core"


def times(ours, other):
    """Exact enough to be read against a target."""
    if min(ours, other) <= 0:
        return "unknown"
    ratio = ours / other
    return f"{ratio:.3g}x" if 1 <= ratio < 100 else f"{number(ratio)}x"


def verdict(condition):
    return "yes" if condition else "**no**"
