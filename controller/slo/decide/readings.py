"""Which SLI readings rollouts have asked for, and what Datadog's answer to one means."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from controller.kube.times import epoch_seconds, timestamp
from controller.slo.api.spec import SLI_REQUEST_PREFIX, Reading
from controller.slo.datadog.port import Sli

# Readings stay after their rollout, for a person to look at.
_MOST_ENDED = 10


def requested(annotations: Mapping[str, str]) -> Iterator[Reading]:
    """A reading without its answer for each request. One that is not two Kubernetes times in order is ignored."""
    for key, window in sorted(annotations.items()):
        if key.startswith(SLI_REQUEST_PREFIX):
            try:
                start, end = map(epoch_seconds, window.split("/"))
                texts = timestamp(start), timestamp(end)
            except (ValueError, OverflowError):
                continue
            if 0 < start < end and window == "/".join(texts):
                yield Reading(key.removeprefix(SLI_REQUEST_PREFIX), *texts)


def unanswered(requests: Sequence[Reading], stored: Sequence[Reading]) -> list[Reading]:
    """The requests that are still open, oldest first. Each is answered once, so a forgotten one costs nothing."""
    answered = {Reading(each.reader, each.start, each.end) for each in stored}
    return sorted((each for each in requests if each not in answered), key=lambda each: each.end)


def answer(request: Reading, found: Sli | None, target: float) -> Reading:
    if found is None:
        return replace(request, problem="Datadog does not know the SLO")
    if found.value is None:
        return replace(request, problem="Datadog has no data for it in this window")
    rate = (100 - found.value) / (100 - target)
    return replace(
        request, data_until=timestamp(found.data_until), sli=round(found.value, 6), burn_rate=round(rate, 3)
    )


def with_answer(stored: Sequence[Reading], new: Reading, requests: Sequence[Reading]) -> list[Reading]:
    readers = {request.reader for request in requests}
    readings = [*(each for each in stored if each.reader != new.reader), new]
    ended = [each for each in readings if each.reader not in readers][-_MOST_ENDED:]
    return [each for each in readings if each.reader in readers or each in ended]
