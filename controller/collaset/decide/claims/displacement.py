"""Finds displaced volumes: those that a new claim template of the same name would replace in a pod.

The set owns no claim on which to record the user's consent to that, so it is recorded on the pod.
"""

from typing import NamedTuple

from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.templates.revisions import Content


class Displaced(NamedTuple):
    instance_id: int
    volume: str

    @property
    def field(self) -> str:
        return f"volumeClaimTemplates[{self.volume}]"


def of_instance(state: SetState, instance: Instance, revision: str) -> Displaced | None:
    """A volume with data that the ID has now, and would not have on that revision."""
    if revision == instance.version.revision or not (after := state.content(revision)).claim_templates:
        return None
    before, pod = state.content(instance.version.revision), instance.pod
    volumes = before.lasting_volumes
    if pod is not None:
        # The revision does not list a claim that a decoration added, or that an included pod came with.
        volumes = volumes | (pod.claims.keys() - state.mounted(pod).keys())
    volume = min(volumes & _added(before, after), default=None)
    return None if volume is None else Displaced(instance.id, volume)


def between(before: Content, after: Content) -> frozenset[str]:
    """The volumes with data that claim templates displace from one revision to the other."""
    return before.lasting_volumes & _added(before, after)


def awaits_pods(state: SetState) -> bool:
    """Whether the update displaces a volume while there is no pod to hold, as in a set that is scaled to 0.

    The first pods then start on the current revision, and are held like any others.
    """
    before, after = state.content(state.history.current), state.content(state.history.updated)
    volumes = between(before, after)
    if (
        not volumes
        or state.left_out.count
        or any(instance.pod or not instance.entry.fresh for instance in state.counted)
    ):
        return False
    return bool(volumes - {claim.template(state.name) for claim in state.claims if not claim.blank})


def _added(before: Content, after: Content) -> set[str]:
    return after.claim_templates.keys() - before.claim_templates.keys()
