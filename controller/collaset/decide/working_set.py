"""Which IDs a sync may leave out, so that its cost follows what has changed and not the size of the set.

A sync that has found nothing to do for an ID will find nothing again, until that ID's pod or claims change, its
turn in an update comes, or something changes for the whole set. Whenever in doubt, the sync walks the whole set.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import islice, takewhile

from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.decide import stalls, update_window
from controller.collaset.decide.rollout import Change, Rollout, claim_templates_differ
from controller.collaset.state.id_pool import Entry
from controller.collaset.state.set_state import Instance, SetState
from controller.collaset.state.working_set import LeftOut, WorkingSet

# A stage has something to do, or to wait for, while a pod has one of these.
_BUSY_ANNOTATIONS = frozenset(
    {
        *(names.LAST_POD_STATUS, names.LAST_CONTAINERS, names.RESIZING, names.FAILED_DELETION),
        *(names.SUCCESSOR, names.GIVEN_UP_FOR, names.REWRITTEN),
    }
)


def grown(
    last: WorkingSet, changed: Collection[int], entries: Mapping[int, Entry], turn: int
) -> WorkingSet | None:
    """Adds the IDs that have changed, and the `turn` that are next in line. None if only a full walk can tell."""
    idle, waiting = last.left_out.idle.copy(), last.left_out.waiting.copy()
    window = dict(last.left_out.window)
    for instance_id in (each for each in changed if each in entries and each not in last.ids):
        version = window.pop(instance_id, None)
        if version is None:
            version = entries[instance_id].version
            if idle[version] and waiting[version]:
                return None  # as under a partition: it may have been either
            (idle if idle[version] else waiting)[version] -= 1
        else:
            waiting[version] -= 1
    next_in_line = list(islice(window, turn))
    waiting.subtract(window.pop(instance_id) for instance_id in next_in_line)
    if len(next_in_line) < turn and waiting.total():
        return None
    left_out = LeftOut(+idle, +waiting, window, last.left_out.last_progress)
    return WorkingSet(last.ids.union(changed, next_in_line), left_out, frozenset(next_in_line))


def is_enough(rollout: Rollout) -> bool:
    """Whether the decisions that are due come out the same on the working set as on the whole set."""
    state = rollout.state
    if state.size != state.spec.replicas or state.unassigned_pods or rollout.undone:
        return False
    if not all(_concerns_no_other_id(state, instance) for instance in state.instances.values()):
        return False
    has_window = state.left_out.waiting.total() or any(entry.ahead for entry in state.entries.values())
    line = update_window.in_line(rollout, rollout.changes.values()) if has_window else []
    return not has_window or update_window.covers_next_turn(rollout, line)


def _concerns_no_other_id(state: SetState, instance: Instance) -> bool:
    entry, pod = instance.entry, instance.pod
    if entry.fresh or entry.scaling_in or entry.discarded or entry.former:
        return False
    if entry.origin is not None or entry.replacement is not None:
        return False
    if pod is None:
        return len(instance.claims) == len(state.spec.volume_claim_templates)
    return not (pod.to_replace or pod.pair_labelled or any(other.live for other in instance.others))


def shrunk(rollout: Rollout, present: WorkingSet | None) -> WorkingSet | None:
    """The working set for the next sync, less the IDs that are at rest. `present` is None after a full walk."""
    state, before = rollout.state, rollout.state.left_out
    # Which pods such a decoration reaches depends on the pods of other sets.
    if any(decoration.partition for decoration in state.decorator.decorations.values()):
        return None
    if state.size != state.spec.replicas:
        return None
    at_rest = {key: instance for key, instance in state.instances.items() if _is_at_rest(rollout, instance)}
    idle = [instance for key, instance in at_rest.items() if key not in rollout.changes]
    # Of the other waiting pods, a short sync cannot tell whether they come before those that it left out.
    ranked = at_rest.keys() & (present.next_in_line if present else at_rest)
    window, later = _waiting(rollout, [change for key, change in rollout.changes.items() if key in ranked])
    leaving = [*idle, *(change.instance for change in (*window, *later))]
    pods = [instance.pod for instance in leaving if instance.pod]
    left_out = LeftOut(
        before.idle + Counter(instance.version for instance in idle),
        before.waiting + Counter(change.pod.version for change in (*window, *later)),
        {**{change.instance.id: change.pod.version for change in window}, **before.window},
        max(before.last_progress, stalls.last_progress(pods, state.now)),
    )
    seen = {*state.instances, *state.claims_by_id, *(pod.id for pod in state.unassigned_pods)}
    staying = seen.difference(instance.id for instance in leaving)
    return WorkingSet(frozenset(key for key in staying if key is not None), left_out)


def _waiting(rollout: Rollout, changes: list[Change]) -> tuple[list[Change], list[Change]]:
    """The changes that may be left out: those in the pool's window, in order, and those after it."""
    line = update_window.in_line(rollout, changes)
    alike = [change for change in line if change.target == line[0].target]
    window = list(takewhile(update_window.is_ahead, alike))
    return window, [change for change in alike[len(window) :] if not change.instance.entry.ahead]


def _is_at_rest(rollout: Rollout, instance: Instance) -> bool:
    """Whether no stage has anything to do for the ID, unless it is to give the pod its turn in an update."""
    state, pod, entry = rollout.state, instance.pod, instance.entry
    if pod is None or instance.others or not _only_serves(rollout, pod):
        return False
    change = rollout.changes.get(instance.id)
    if change and not (change.drains and update_window.is_plain(state, change)):
        return False
    is_ahead = change is not None and update_window.is_ahead(change)
    plain = Entry(instance.id, entry.version if is_ahead else pod.version)
    if entry != (replace(plain, ahead=True, recreating=entry.recreating) if entry.ahead else plain):
        return False
    # The scope under a partition is worked out from the counts, which assume this.
    if state.spec.partition and not state.spec.by_label and not rollout.in_scope(instance):
        return (
            not change
            and pod.version.revision != state.history.updated
            and _has_its_claims(state, instance, pod)
        )
    return _has_its_claims(state, instance, pod)


def _only_serves(rollout: Rollout, pod: Pod) -> bool:
    state = rollout.state
    is_wanted_gone = state.named_for_deletion(pod) or state.asked_to_exclude(pod) or pod.to_replace
    is_marked = pod.pair_labelled or pod.replace_update is not None or names.UPDATE_INCLUDED in pod.labels
    return (
        state.is_stable(pod)
        and pod.scheduled
        and not (is_wanted_gone or is_marked or pod.uid in rollout.undone)
        and _BUSY_ANNOTATIONS.isdisjoint(pod.annotations)
    )


def _has_its_claims(state: SetState, instance: Instance, pod: Pod) -> bool:
    """Whether the pod mounts one claim for each of the newest templates, and the ID has no other."""
    if claim_templates_differ(state, pod.version, pod.version._replace(revision=state.history.updated)):
        return False
    return len(instance.claims) == len(state.spec.volume_claim_templates) and all(
        claim.name in pod.claims.values() and not (claim.terminating or claim.given_up_for)
        for claim in instance.claims
    )
