"""Pods that will never run: when to delete them, so that their IDs get new ones, and how to explain them."""

from collections.abc import Iterator

from msgspec.structs import replace

from controller.collaset.api.pods import Pod
from controller.collaset.decide.pod import blockers
from controller.collaset.decide.pod.blockers import Blocker
from controller.collaset.state.claims import Claim
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.set_state import Instance, SetState

#: The reason of the `Stuck` condition while an ID's pods end one after another.
KEEP_FAILING = "PodsKeepFailing"

# Seconds from a dead pod's creation to its deletion. It doubles with each in a row, up to the kubelet's own limit.
_SHORTEST_LIFE = 5.0
_LONGEST_LIFE = 300.0
_MAX_DOUBLINGS = 6


def time_until_deletion(state: SetState, pod: Pod) -> float:
    instance = _retrying(state, pod)
    failures = min(instance.entry.failures, _MAX_DOUBLINGS) if instance else 0
    life: float = min(_SHORTEST_LIFE * 2**failures, _LONGEST_LIFE)
    return pod.created + life - state.now


def counted(state: SetState, pod: Pod) -> Edits:
    """The edit that counts this pod's failure. A next pod of another version starts the count again."""
    if instance := _retrying(state, pod):
        return {instance.id: replace(instance.entry, failures=instance.entry.failures + 1)}
    entry = None if pod.id is None else state.entries.get(pod.id)
    return {entry.id: replace(entry, failures=0)} if entry else {}


def _retrying(state: SetState, pod: Pod) -> Instance | None:
    """The pod's ID, if its next pod will be the same as this one."""
    instance = None if pod.id is None else state.instances.get(pod.id)
    if instance is None or instance.removed or instance.pod not in (None, pod):
        return None
    return instance if instance.entry.version == pod.version else None


def recovering(state: SetState) -> Iterator[tuple[Entry, float]]:
    """The IDs that serve again after failures, each with the seconds until those are forgotten."""
    for instance in state.instances.values():
        if instance.entry.failures and instance.pod and instance.pod.serving:
            yield instance.entry, state.time_until_stable(instance.pod)


def without_claims(state: SetState) -> Iterator[tuple[Pod, str]]:
    """Pods that have not started, each with a claim from a template that the set lacks or that is being deleted."""
    for pod in state.pods:
        if pod.claims and pod.live and not _has_started(pod):
            for volume in state.content(pod.version.revision).claim_templates.keys() & pod.claims.keys():
                claim = state.claims_by_name.get(pod.claims[volume])
                if claim is None or claim.terminating:
                    yield pod, pod.claims[volume]


def held_claims(state: SetState) -> Iterator[tuple[Claim, Pod]]:
    """Deleted claims that stay, with their data, only because a pod on a node still mounts them."""
    for claim in state.claims:
        if claim.terminating and claim.id in state.instances:
            pod = state.instances[claim.id].pod
            if pod and pod.node and claim.name in pod.claims.values():
                yield claim, pod


def blocker(state: SetState) -> Blocker | None:
    """A pod that has ended as its predecessor did, or that cannot start on a deleted claim."""
    for pod in state.pods:
        if pod.finished and (instance := _retrying(state, pod)) and instance.entry.failures:
            cause = (
                f"{blockers.ending(pod)}; the pods of instance ID {pod.id} keep ending, so retries slow down"
            )
            return Blocker(pod.name, KEEP_FAILING, cause, pod.created, definite=True)
    for claim, pod in held_claims(state):
        if not _has_started(pod):
            cause = f"its claim {claim.name} is being deleted; delete the pod to let it go and start on an empty one"
            return Blocker(pod.name, "ClaimDeleted", cause, pod.created)
    return None


def is_trying_again(state: SetState) -> bool:
    """Whether an ID whose pods kept ending has no pod that runs yet."""
    return any(
        instance.entry.failures and not instance.removed and not (instance.pod and _has_started(instance.pod))
        for instance in state.instances.values()
    )


def _has_started(pod: Pod) -> bool:
    return pod.status.phase != "Pending" or any(each.container_id for each in pod.status.all_containers)
