"""What a controller adds to `/metrics` about its resources, and how it keeps one of them out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from informers import Object

#: A resource with this label set to "true" has no series, and so raises no alert. Its owner reports for it.
UNMONITORED = "kubestage.io/unmonitored"


@dataclass(frozen=True)
class Gauge:
    """A metric that each scrape reads from each cached resource. `value` returns None for no series."""

    name: str
    description: str
    value: Callable[[Object], float | None]


@dataclass(frozen=True, slots=True)
class Sample:
    """One series of a gauge, for `ctx.export`. It also gets the labels `kind`, `namespace` and `name`."""

    name: str
    description: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


def is_monitored(labels: Mapping[str, str]) -> bool:
    return labels.get(UNMONITORED) != "true"
