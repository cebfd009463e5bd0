"""Which claims an ID's next pod mounts, and when leaving a claim needs the user's consent.

Consent is an annotation on the set, whose value is a digest of the new claim templates and of the claims that
would be left. It is copied onto those claims before any pod moves, so it covers that one change and no other.
Where a new claim template displaces another volume, the consent is copied onto the pod instead.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, parse_number
from controller.collaset.decide.claims import displacement
from controller.collaset.decide.claims.displacement import Displaced
from controller.collaset.state.claims import (
    Claim,
    best_for,
    is_large_enough,
    mismatched_field,
    was_given_up_as,
)
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates import hashing
from controller.collaset.templates.revisions import ClaimTemplate

_TOKEN_LENGTH = 10

Templates = Mapping[str, ClaimTemplate]


class LeftClaim(NamedTuple):
    """A claim that the next pod would not mount."""

    claim: Claim
    #: The spec field whose change causes this.
    field: str
    #: False if it never held data, or if the pod returns to the claim that it had before.
    needs_consent: bool


class MountChange(NamedTuple):
    """The claims that an ID's next pod mounts, and those that it leaves."""

    #: The claim for each template name. None where a new, empty claim is made.
    mounts: dict[str, Claim | None]
    left: list[LeftClaim]


def of_pod(state: SetState, instance: Instance, pod: Pod, revision: str) -> MountChange:
    """How the pod's claims change if it is updated to that revision."""
    if returned := _undone(state, instance, revision):
        return returned
    before = state.content(pod.version.revision).claim_templates
    after = state.content(revision).claim_templates
    mounted = state.mounted(pod)
    mounts = {
        name: _choice(template, before.get(name), mounted.get(name), _named(state, instance, name))
        for name, template in after.items()
    }
    returning = [claim for name, claim in mounts.items() if claim and claim is not mounted.get(name)]
    left = []
    for name, claim in mounted.items():
        if mounts.get(name) is not claim:
            others = [mounts[name]] if name in mounts else [] if None in mounts.values() else [*returning]
            undone = any(other and _came_before(other, claim) for other in others)
            left.append(LeftClaim(claim, _field(claim, name, after), not (undone or claim.blank)))
    for name in (name for name, claim in mounts.items() if claim is None):
        # The data may be on a claim that the pod left in an earlier change, which then failed.
        if name not in mounted or mounted[name].blank:
            with_data = (claim for claim in _named(state, instance, name) if not claim.blank)
            left += [LeftClaim(claim, _field(claim, name, after), True) for claim in with_data]
    return MountChange(mounts, left)


def of_empty(state: SetState, instance: Instance, revision: str) -> MountChange:
    """How the claims of an ID without a pod change if its next pod has that revision."""
    if returned := _undone(state, instance, revision):
        return returned
    after = state.content(revision).claim_templates
    mounts = {
        name: best_for(template, _named(state, instance, name), instance.entry.mounted)
        for name, template in after.items()
    }
    filled = {name for name, claim in mounts.items() if claim and not claim.blank}
    left = [
        LeftClaim(claim, _field(claim, name, after), not claim.blank)
        for claim in (instance.claims if mounts.keys() - filled else ())
        if not claim.terminating
        and (name := claim.template(state.name)) not in filled
        and claim is not mounts.get(name)
    ]
    return MountChange(mounts, left)


def of_instance(state: SetState, instance: Instance, revision: str) -> MountChange:
    if instance.pod:
        return of_pod(state, instance, instance.pod, revision)
    return of_empty(state, instance, revision)


def former_claims(state: SetState, instance: Instance, revision: str) -> list[Claim]:
    """The claims of a replaced predecessor, if that revision undoes the edit for which it gave them up."""
    holder = instance if instance.origin_id is None else state.instances[instance.origin_id]
    prefix = _prefix(state, revision) if holder.entry.former else ""
    listed = [item.removeprefix(prefix) for item in holder.entry.former if item.startswith(prefix)]
    found = (state.claims_by_name.get(name) for name in listed)
    claims = [claim for claim in found if claim and not claim.terminating and claim.id != holder.id]
    return claims if len(claims) == len(listed) else []


def former_after(state: SetState, origin: Instance, revision: str) -> tuple[str, ...]:
    """The value of `Entry.former` for the ID that replaces `origin` on that revision."""
    old, new = _prefix(state, origin.version.revision), _prefix(state, revision)
    own = {claim.name for claim in origin.claims}
    kept = [
        item for item in origin.entry.former if not item.startswith(old) and item.partition("/")[2] not in own
    ]
    mounted = origin.entry.mounted or sorted(own)
    if any(claim.given_up_for for claim in origin.claims if claim.name in mounted):
        kept += [old + name for name in mounted]
    return tuple(item for item in kept if not item.startswith(new))


def _prefix(state: SetState, revision: str) -> str:
    kinds = {name: template.kind_digest for name, template in state.content(revision).claim_templates.items()}
    return f"{hashing.digest(sorted(kinds.items()))[:_TOKEN_LENGTH]}/"


def _undone(state: SetState, instance: Instance, revision: str) -> MountChange | None:
    former = {claim.template(state.name): claim for claim in former_claims(state, instance, revision)}
    if not former:
        return None
    after = state.content(revision).claim_templates
    left = (claim for claim in instance.claims if claim not in former.values())
    return MountChange(
        {name: former.get(name) for name in after},
        [LeftClaim(claim, _field(claim, claim.template(state.name), after), False) for claim in left],
    )


def obstacle(state: SetState, instance: Instance, revision: str) -> LeftClaim | Displaced | None:
    """A claim or other volume that the ID may not leave for that revision until the user consents."""
    for left in of_instance(state, instance, revision).left if instance.claims else ():
        claim = left.claim
        if not left.needs_consent or claim.name in state.consented:
            continue
        given_up = claim.given_up_for == templates_digest(state, revision)
        if not given_up and not _is_settled(state, instance, claim):
            return left
    return held_volume(state, instance, revision)


def held_volume(state: SetState, instance: Instance, revision: str) -> Displaced | None:
    displaced, pod = displacement.of_instance(state, instance, revision), instance.pod
    if displaced is None or pod is None:
        return displaced
    given_up_for = pod.annotations.get(names.GIVEN_UP_FOR)
    given_up = pod.uid in state.consented or given_up_for == templates_digest(state, revision)
    return None if given_up else displaced


def _is_idle(instance: Instance) -> bool:
    return instance.pod is None and instance.entry.fresh


def _is_settled(state: SetState, instance: Instance, claim: Claim) -> bool:
    """Whether an idle ID may leave a given-up claim without new consent.

    It may if the claim was given up for the newest templates, or if the ID has a newer claim with data.
    """
    if not (_is_idle(instance) and claim.given_up_for):
        return False
    return claim.given_up_for == templates_digest(state, state.history.updated) or any(
        not (other.blank or other.given_up_for) and other.created > claim.created for other in instance.claims
    )


def is_given_up(state: SetState, claim: Claim) -> bool:
    return bool(claim.given_up_for) or claim.name in state.consented


def templates_digest(state: SetState, revision: str) -> str:
    """A digest of the revision's claim templates, without their metadata. Consent is recorded for it."""
    templates = state.content(revision).claim_templates
    specs = [[name, template.normalized["spec"]] for name, template in sorted(templates.items())]
    return hashing.digest(specs)[:_TOKEN_LENGTH]


def needing_consent(state: SetState) -> list[Claim]:
    """The claims that the newest templates would leave, in or out of the update's scope."""
    return [
        left.claim
        for instance in state.holders_of_claims()
        for left in of_instance(state, instance, state.history.updated).left
        if left.needs_consent
    ]


def _displaced_pods(state: SetState) -> list[Pod]:
    return [
        instance.pod
        for instance in state.instances.values()
        if instance.pod and displacement.of_instance(state, instance, state.history.updated)
    ]


def _times_taken_back(pod: Pod) -> int:
    return parse_number(pod.annotations.get(names.TAKEN_BACK)) or 0


def token(state: SetState) -> str:
    """The value that the consenting annotation must have."""
    claims = sorted(f"{claim.uid}/{claim.times_taken_back}" for claim in needing_consent(state))
    pods = sorted(f"{pod.uid}/{_times_taken_back(pod)}" for pod in _displaced_pods(state))
    return hashing.digest([templates_digest(state, state.history.updated), *claims, *pods])[:_TOKEN_LENGTH]


def consented(state: SetState, given: str | None) -> list[Claim]:
    """The claims that the consent annotation covers, if its value is `given`."""
    return needing_consent(state) if given and given == token(state) else []


def consented_pods(state: SetState, given: str | None) -> list[Pod]:
    """The pods that the consent annotation allows to leave a displaced volume."""
    return _displaced_pods(state) if given and given == token(state) else []


def pod_marks(state: SetState, given: str | None) -> Iterator[tuple[Pod, Json]]:
    """The annotations that record consent on pods with a displaced volume, or withdraw it."""
    if pods := consented_pods(state, given):
        wanted = templates_digest(state, state.history.updated)
        for pod in (pod for pod in pods if pod.annotations.get(names.GIVEN_UP_FOR) != wanted):
            yield pod, {names.GIVEN_UP_FOR: wanted}
    for instance in state.instances.values():
        if instance.pod is None or names.GIVEN_UP_FOR not in instance.pod.annotations:
            continue
        if not displacement.of_instance(state, instance, state.history.updated):
            times = str(_times_taken_back(instance.pod) + 1)
            yield instance.pod, {names.GIVEN_UP_FOR: None, names.TAKEN_BACK: times}


def marks(state: SetState, given: str | None) -> Iterator[tuple[Claim, Json]]:
    """The annotations that record consent on claims, or withdraw it where the edit has been undone."""
    if claims := consented(state, given):
        wanted = templates_digest(state, state.history.updated)
        for claim in (claim for claim in claims if claim.given_up_for != wanted):
            kind = claim.given_up_as or _last_kind(state, claim)
            yield claim, {names.GIVEN_UP_FOR: wanted, names.GIVEN_UP_AS: kind}
    for instance in state.holders_of_claims():
        for claim in (claim for claim in instance.claims if claim.given_up_for):
            in_reach = claim.name in instance.pod.claims.values() if instance.pod else _is_idle(instance)
            if in_reach and claim in of_instance(state, instance, state.history.updated).mounts.values():
                times = str(claim.times_taken_back + 1)
                yield claim, {names.GIVEN_UP_FOR: None, names.GIVEN_UP_AS: None, names.TAKEN_BACK: times}


def _last_kind(state: SetState, claim: Claim) -> str | None:
    """The `kind_digest` of the latest template that the claim fits."""
    for revision in sorted(state.history.revisions.values(), key=lambda revision: -revision.number):
        template = revision.content.claim_templates.get(claim.template(state.name))
        if template and not mismatched_field(claim, template):
            return template.kind_digest
    return None


def request_for_consent(state: SetState, left: LeftClaim | Displaced) -> str:
    if isinstance(left, Displaced):
        loss = f"is new, so instance ID {left.instance_id} would run without the data on its volume {left.volume}"
    else:
        loss = (
            f"changes, so instance ID {left.claim.id} would run without the data on claim {left.claim.name}"
        )
    return (
        f"{left.field} {loss}. Undo the edit, or consent to this one change: "
        f"kubectl annotate --overwrite collaset/{state.name} {names.GIVE_UP_CLAIMS}={token(state)}"
    )


def _choice(
    template: ClaimTemplate, before: ClaimTemplate | None, mounted: Claim | None, own: list[Claim]
) -> Claim | None:
    if mounted is None:
        return best_for(template, own, ())
    if template == before:
        return mounted
    if mismatched_field(mounted, template):
        return best_for(template, own, ())
    # The mounted claim fits, but this edit may undo the one that moved the pod onto it.
    same_kind = before is not None and template.kind_of_volume == before.kind_of_volume
    if same_kind and is_large_enough(mounted, template):
        return mounted
    originals = [
        claim
        for claim in own
        if (claim.hash == template.hash or (not same_kind and was_given_up_as(claim, template)))
        and _came_before(claim, mounted)
    ]
    return best_for(template, originals, ()) or mounted


def _came_before(claim: Claim, other: Claim) -> bool:
    if bool(claim.given_up_for) != bool(other.given_up_for):
        return bool(claim.given_up_for)
    return claim.created < other.created


def _field(claim: Claim, name: str, templates: Templates) -> str:
    inner = f".{mismatched_field(claim, templates[name]) or 'spec'}" if name in templates else ""
    return f"volumeClaimTemplates[{name}]{inner}"


def _named(state: SetState, instance: Instance, template: str) -> list[Claim]:
    return [
        claim for claim in instance.claims if not claim.terminating and claim.template(state.name) == template
    ]
