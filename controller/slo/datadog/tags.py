"""Datadog's form of a tag, and the markers that the operator puts on an SLO."""

import enum
import re
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from controller.slo.datadog.port import Definition

D = TypeVar("D", bound=Definition)

REQUIRED_TAG = "generated:kubernetes"
MAX_TAGS = 32

_MAX_LENGTH = 200


class Marker(enum.StrEnum):
    """The keys of our markers. A marker is a tag, or the end of the description if no tag slot is free."""

    #: The UID of the resource that manages the SLO.
    OWNER = "kubestage_uid"
    #: The token of the one POST that made the SLO. The first update drops it.
    CREATE = "kubestage_create"
    #: The UID of a restored resource that will take the SLO unless its owner removes this marker.
    SUCCESSOR = "kubestage_successor"

    def text(self, value: str) -> str:
        return f"{self}:{value}"

    def values(self, tags: Iterable[str] | None, description: str | None) -> set[str]:
        pattern = re.compile(rf"{self}:([\w-]+)")
        tagged = (pattern.fullmatch(normalized(tag)) for tag in tags or ())
        return {match[1] for match in tagged if match} | set(pattern.findall(description or ""))

    def on(self, slo: Definition) -> set[str]:
        return self.values(slo.tags, slo.description)

    def added(self, slo: D, value: str) -> D:
        tags = slo.tags or ()
        if len(tags) < MAX_TAGS:
            return replace(slo, tags=(*tags, self.text(value)))
        return replace(slo, description="\n\n".join(filter(None, (slo.description, self.text(value)))))

    def removed(self, slo: D, only: str = "") -> D:
        """The SLO without the markers of this key. With `only`, just the marker with that value is removed."""
        marker = rf"{self}:{re.escape(only)}(?![\w-])" if only else rf"{self}:[\w-]+"
        return replace(
            slo,
            tags=slo.tags and tuple(tag for tag in slo.tags if not re.fullmatch(marker, normalized(tag))),
            description=slo.description and re.sub(rf"(?:\n\n)?{marker}", "", slo.description),
        )


def normalized(tag: str) -> str:
    """A tag as Datadog may rewrite it. Both sides of a comparison go through this."""
    from_first_letter = re.sub(r"^[\W\d_]+", "", tag.lower())
    return re.sub(r"(?:[^\w:./-]|_)+", "_", from_first_letter)[:_MAX_LENGTH].rstrip("_")
