"""Datadog's form of a tag, and the marker by which a forgotten SLO is found again."""

import re
from collections.abc import Iterable

REQUIRED_TAG = "generated:kubernetes"
OWNER_KEY = "kubestage_uid"
MAX_TAGS = 32

_MAX_LENGTH = 200
_MARKER = re.compile(rf"{OWNER_KEY}:([\w-]+)")


def normalized(tag: str) -> str:
    """What Datadog may make of a tag. Both sides of a comparison go through this."""
    from_first_letter = re.sub(r"^[\W\d_]+", "", tag.lower())
    return re.sub(r"(?:[^\w:./-]|_)+", "_", from_first_letter)[:_MAX_LENGTH].rstrip("_")


def owner_marker(uid: str) -> str:
    return f"{OWNER_KEY}:{uid}"


def owners(tags: Iterable[str] | None, description: str | None) -> set[str]:
    """The UIDs of the resources whose marker an SLO carries, as a tag or in its description."""
    tagged = (_MARKER.fullmatch(normalized(tag)) for tag in tags or ())
    return {match[1] for match in tagged if match} | set(_MARKER.findall(description or ""))
