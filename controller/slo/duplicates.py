"""Which SLOs with our owner tag are ours. A copy made in Datadog's UI carries the tag too."""

from collections.abc import Iterable, Mapping

from controller.slo.claim import Claim
from controller.slo.datadog import Slo

DUPLICATE = "Duplicate"

_MAYBE_A_COPY = "this operator did not create the resource's SLO, so it cannot tell its own from a copy"


def to_adopt(hits: Iterable[Slo], creator: str, claim: Claim, reported: str) -> Slo | None:
    """The oldest hit that may be ours. `creator` made our last SLO; `reported` is the `Duplicate` message.

    Another creator's SLO is ours only if the keys changed hands and a POST is unaccounted for. One that
    was reported as kept may be somebody's own work by now.
    """

    def may_be_ours(slo: Slo) -> bool:
        return slo.id not in reported and (creator in ("", slo.made_by) or claim.in_doubt)

    return min(filter(may_be_ours, hits), key=lambda slo: (slo.created_at, slo.id), default=None)


def reason_to_keep(extra: Slo, creator: str, claim: Claim, sweep: str, reported: str) -> str | None:
    """None only for an extra that is proven to be our own duplicate, and that nothing depends on."""
    if not extra.made_by or extra.made_by != creator:
        return f"it was made by {extra.made_by or 'an unknown user'}"
    # That we have made an SLO since then says nothing of those that were there before.
    if claim.never_created or report_of({extra.id: _MAYBE_A_COPY}) in reported:
        return _MAYBE_A_COPY
    if extra.configured_alert_ids:
        return "alerts are built on it"
    if sweep == "report":
        return "the sweep is set to report only"
    return None


def report_of(kept: Mapping[str, str]) -> str:
    return "; ".join(
        f"SLO {slo_id} has this resource's owner tag and is kept: {reason}"
        for slo_id, reason in sorted(kept.items())
    )
