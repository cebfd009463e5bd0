"""Which SLOs with our owner tag are ours. A copy made in Datadog's UI carries the tag too."""

from collections.abc import Iterable, Mapping

from controller.slo.claim import Claim, Phase
from controller.slo.datadog import Slo

DUPLICATE = "Duplicate"


def to_adopt(hits: Iterable[Slo], creator: str, claim: Claim, reported: str) -> Slo | None:
    """The oldest hit that may be ours. `creator` made our last SLO; `reported` is the `Duplicate` message.

    Another creator's SLO is ours only if the keys changed hands and a POST is unaccounted for. Those that
    were reported before that POST cannot have come from it.
    """

    def may_be_ours(slo: Slo) -> bool:
        return creator in ("", slo.made_by) or (claim.in_doubt and slo.id not in reported)

    return min(filter(may_be_ours, hits), key=lambda slo: (slo.created_at, slo.id), default=None)


def reason_to_keep(extra: Slo, creator: str, claim: Claim, sweep: str) -> str | None:
    """None only for an extra that is proven to be our own duplicate, and that nothing depends on."""
    if not extra.made_by or extra.made_by != creator:
        return f"it was made by {extra.made_by or 'an unknown user'}"
    if claim.phase in (Phase.NEVER, Phase.ADOPTED):
        return "this operator did not create the resource's SLO, so it cannot tell its own from a copy"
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
