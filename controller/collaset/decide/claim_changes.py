"""Which claims an ID's next pod mounts, and when leaving a claim needs the user's consent.

Consent is an annotation on the set, whose value is a digest of the new claim templates and of the claims that
would be left. It is copied onto those claims before any pod moves, so it covers that one change and no other.
Where a new claim template takes the place of another volume, the pod stands in for the claim.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Pod, instance_id
from controller.collaset.decide import displacement
from controller.collaset.decide.displacement import Displaced
from controller.collaset.state.claims import Claim, best_for, is_large_enough, misfit, was_given_up_as
from controller.collaset.state.set_state import Member, World
from controller.collaset.templates import hashing
from controller.collaset.templates.revisions import ClaimTemplate

_TOKEN_LENGTH = 10

Templates = Mapping[str, ClaimTemplate]


class Left(NamedTuple):
    """A claim that the next pod would not mount."""

    claim: Claim
    #: The field of the spec that causes it.
    field: str
    #: False if it never held data, or if the pod returns to the claim that it had before.
    needs_consent: bool


class Exchange(NamedTuple):
    #: By template; None where a new, empty claim is made.
    mounts: dict[str, Claim | None]
    left: list[Left]


def of_pod(world: World, member: Member, pod: Pod, revision: str) -> Exchange:
    """What it means for the claims if this pod is updated to that revision."""
    before, after = _templates(world, pod.version.revision), _templates(world, revision)
    mounted = world.mounted(pod)
    mounts = {
        name: _choice(template, before.get(name), mounted.get(name), _named(world, member, name))
        for name, template in after.items()
    }
    returning = [claim for name, claim in mounts.items() if claim and claim is not mounted.get(name)]
    left = []
    for name, claim in mounted.items():
        if mounts.get(name) is not claim:
            others = [mounts[name]] if name in mounts else [] if None in mounts.values() else [*returning]
            undone = any(other and _came_before(other, claim) for other in others)
            left.append(Left(claim, _field(claim, name, after), not (undone or claim.blank)))
    for name in (name for name, claim in mounts.items() if claim is None):
        # The data may be on a claim that an earlier, failed exchange has already taken from the pod.
        if name not in mounted or mounted[name].blank:
            with_data = (claim for claim in _named(world, member, name) if not claim.blank)
            left += [Left(claim, _field(claim, name, after), True) for claim in with_data]
    return Exchange(mounts, left)


def of_empty(world: World, member: Member, revision: str) -> Exchange:
    """The same for an ID that has no pod."""
    after = _templates(world, revision)
    mounts = {
        name: best_for(template, _named(world, member, name), member.entry.mounted)
        for name, template in after.items()
    }
    filled = {name for name, claim in mounts.items() if claim and not claim.blank}
    left = [
        Left(claim, _field(claim, name, after), not claim.blank)
        for claim in (member.claims if mounts.keys() - filled else ())
        if not claim.terminating
        and (name := claim.template(world.name)) not in filled
        and claim is not mounts.get(name)
    ]
    return Exchange(mounts, left)


def of_member(world: World, member: Member, revision: str) -> Exchange:
    return of_pod(world, member, member.pod, revision) if member.pod else of_empty(world, member, revision)


def obstacle(world: World, member: Member, revision: str) -> Left | Displaced | None:
    """A claim or other volume that the ID may not leave for that revision until the user consents."""
    for left in of_member(world, member, revision).left if member.claims else ():
        claim = left.claim
        if not left.needs_consent or claim.name in world.consented:
            continue
        if claim.given_up_for != purpose(world, revision) and not _is_settled(world, member, claim):
            return left
    return held_volume(world, member, revision)


def held_volume(world: World, member: Member, revision: str) -> Displaced | None:
    displaced, pod = displacement.of_member(world, member, revision), member.pod
    if displaced is None or pod is None:
        return displaced
    given_up = pod.uid in world.consented or pod.annotations.get(names.GIVEN_UP_FOR) == purpose(
        world, revision
    )
    return None if given_up else displaced


def _is_idle(member: Member) -> bool:
    return member.pod is None and member.entry.fresh


def _is_settled(world: World, member: Member, claim: Claim) -> bool:
    """An idle ID does not ask about a claim given up for the newest templates, or one that it has moved on from."""
    if not (_is_idle(member) and claim.given_up_for):
        return False
    return claim.given_up_for == purpose(world, world.history.updated) or any(
        not (other.blank or other.given_up_for) and other.created > claim.created for other in member.claims
    )


def is_given_up(world: World, claim: Claim) -> bool:
    return bool(claim.given_up_for) or claim.name in world.consented


def purpose(world: World, revision: str) -> str:
    """What a claim is given up for: these claim templates, whatever their metadata."""
    specs = [
        [name, template.meaning["spec"]] for name, template in sorted(_templates(world, revision).items())
    ]
    return hashing.digest(specs)[:_TOKEN_LENGTH]


def at_stake(world: World) -> list[Claim]:
    """Every claim that the present templates take from its ID, in or out of the update's scope."""
    return [
        left.claim
        for member in world.holders_of_claims()
        for left in of_member(world, member, world.history.updated).left
        if left.needs_consent
    ]


def _displaced_pods(world: World) -> list[Pod]:
    return [
        member.pod
        for member in world.members.values()
        if member.pod and displacement.of_member(world, member, world.history.updated)
    ]


def _times_taken_back(pod: Pod) -> int:
    return instance_id(pod.annotations.get(names.TAKEN_BACK)) or 0


def token(world: World) -> str:
    """The value that the consenting annotation must have."""
    claims = sorted(f"{claim.name}/{claim.times_taken_back}" for claim in at_stake(world))
    pods = sorted(f"{pod.uid}/{_times_taken_back(pod)}" for pod in _displaced_pods(world))
    return hashing.digest([purpose(world, world.history.updated), *claims, *pods])[:_TOKEN_LENGTH]


def consented(world: World, given: str | None) -> list[Claim]:
    """The claims that the annotation's value `given` gives up."""
    return at_stake(world) if given and given == token(world) else []


def consented_pods(world: World, given: str | None) -> list[Pod]:
    """The pods that it lets leave a volume whose place a claim template takes."""
    return _displaced_pods(world) if given and given == token(world) else []


def pod_marks(world: World, given: str | None) -> Iterator[tuple[Pod, Json]]:
    """As `marks`, for those pods."""
    if pods := consented_pods(world, given):
        wanted = purpose(world, world.history.updated)
        for pod in (pod for pod in pods if pod.annotations.get(names.GIVEN_UP_FOR) != wanted):
            yield pod, {names.GIVEN_UP_FOR: wanted}
    for member in world.members.values():
        if member.pod is None or names.GIVEN_UP_FOR not in member.pod.annotations:
            continue
        if not displacement.of_member(world, member, world.history.updated):
            times = str(_times_taken_back(member.pod) + 1)
            yield member.pod, {names.GIVEN_UP_FOR: None, names.TAKEN_BACK: times}


def marks(world: World, given: str | None) -> Iterator[tuple[Claim, Json]]:
    """The annotations that record consent on claims, or withdraw it where the edit has been undone."""
    if claims := consented(world, given):
        wanted = purpose(world, world.history.updated)
        for claim in (claim for claim in claims if claim.given_up_for != wanted):
            kind = claim.given_up_as or _last_kind(world, claim)
            yield claim, {names.GIVEN_UP_FOR: wanted, names.GIVEN_UP_AS: kind}
    for member in world.holders_of_claims():
        for claim in (claim for claim in member.claims if claim.given_up_for):
            in_reach = claim.name in member.pod.claims.values() if member.pod else _is_idle(member)
            if in_reach and claim in of_member(world, member, world.history.updated).mounts.values():
                times = str(claim.times_taken_back + 1)
                yield claim, {names.GIVEN_UP_FOR: None, names.GIVEN_UP_AS: None, names.TAKEN_BACK: times}


def _last_kind(world: World, claim: Claim) -> str | None:
    """That of the latest template which the claim fits."""
    for revision in sorted(world.history.revisions.values(), key=lambda each: -each.number):
        template = revision.content.claim_templates.get(claim.template(world.name))
        if template and not misfit(claim, template):
            return template.kind_digest
    return None


def request_for_consent(world: World, left: Left | Displaced) -> str:
    if isinstance(left, Displaced):
        loss = (
            f"is new, so instance ID {left.instance} would run without the data on its volume {left.volume}"
        )
    else:
        loss = (
            f"changes, so instance ID {left.claim.id} would run without the data on claim {left.claim.name}"
        )
    return (
        f"{left.field} {loss}. Undo the edit, or consent to this one change: "
        f"kubectl annotate --overwrite collaset/{world.name} {names.GIVE_UP_CLAIMS}={token(world)}"
    )


def _choice(
    template: ClaimTemplate, before: ClaimTemplate | None, mounted: Claim | None, own: list[Claim]
) -> Claim | None:
    if mounted is None:
        return best_for(template, own, ())
    if template == before:
        return mounted
    if misfit(mounted, template):
        return best_for(template, own, ())
    # It fits, but the edit may be undoing the one that put the pod on it.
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
    inner = f".{misfit(claim, templates[name]) or 'spec'}" if name in templates else ""
    return f"volumeClaimTemplates[{name}]{inner}"


def _named(world: World, member: Member, template: str) -> list[Claim]:
    return [each for each in member.claims if not each.terminating and each.template(world.name) == template]


def _templates(world: World, revision: str) -> Templates:
    known = world.history.revisions.get(revision)
    return known.content.claim_templates if known else {}
