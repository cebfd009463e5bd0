"""Records an update in the ID pool for a window of pods, and not for each pod.

An ID's entry must name the new version before its pod gets it, or a lost pod would come back on the old one. But
etcd stores the whole pool again at each write. So the entries of the next tenth of the set are written at once,
and marked `ahead`. That makes about ten writes for a rollout of any size.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile

from msgspec.structs import replace

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api.pods import Pod, Version
from controller.collaset.api.spec import Spec
from controller.collaset.decide.rollout import Change, Rollout, claim_templates_differ
from controller.collaset.decide.update_order import unheld_first
from controller.collaset.state.id_pool import Edits, Entry
from controller.collaset.state.set_state import SetState

_WINDOWS = 10


def turn_size(spec: Spec) -> int:
    """The most pods for which one sync begins an update or adds a surge pod."""
    return max(spec.max_unavailable + (spec.max_surge or 0), 1)


def in_line(rollout: Rollout, changes: Iterable[Change]) -> list[Change]:
    """The changes that wait only for `maxUnavailable`, in the order of their turns."""
    return unheld_first(rollout, [change for change in changes if change.drains and change.pod.serving])


def is_plain(state: SetState, change: Change) -> bool:
    """Whether the change needs nothing of the pool but the new version, and nothing of the claims."""
    return not (
        change.again or change.resize or claim_templates_differ(state, change.pod.version, change.target)
    )


def is_ahead(change: Change) -> bool:
    return change.instance.entry.ahead and change.instance.entry.version == change.target


def covers_next_turn(rollout: Rollout, line: list[Change]) -> bool:
    size = turn_size(rollout.state.spec)
    is_complete = len(line) >= size or not rollout.state.left_out.waiting.total()
    return bool(line) and is_complete and all(map(is_ahead, line[:size]))


def edits(rollout: Rollout, changes: Mapping[int, Change], begin: Collection[Change], exact: Edits) -> Edits:
    """The edits to store, given the `changes` that may go on. `exact` would leave no entry ahead of its pod."""
    state = rollout.state
    if state.spec.replicas < _WINDOWS:
        return exact
    line = in_line(rollout, changes.values())
    if covers_next_turn(rollout, line):
        return {key: entry for key, entry in exact.items() if not _may_stay(state, key, changes.get(key))}
    begun = {change.instance.id for change in begin}
    window = _window(state, [change for change in line if change.instance.id not in begun])
    entries = {key: exact.get(key) or change.instance.entry for key, change in changes.items()}
    if window:
        # The pods that are being recreated join it, so that their ends need no write of their own.
        window += [
            change for key, change in changes.items() if entries[key].recreating and is_plain(state, change)
        ]
    return exact | {change.instance.id: _ahead(entries[change.instance.id], change) for change in window}


def _ahead(entry: Entry, change: Change) -> Entry:
    recreating = change.method == "recreate" and change.target.revision != change.pod.version.revision
    return replace(entry, version=change.target, recreating=recreating, ahead=True)


def _may_stay(state: SetState, instance_id: int, change: Change | None) -> bool:
    """Whether an entry of the window is still right. The marks on those that are done go with the next write."""
    instance = state.instances.get(instance_id)
    if instance is None or instance.pod is None or not instance.entry.ahead:
        return False
    entry = instance.entry
    return entry == _ahead(entry, change) if change else entry.version == instance.pod.version


def _window(state: SetState, line: list[Change]) -> list[Change]:
    """It never has more pods than already serve on the new version, so a bad version is not stored ahead."""
    # A decoration's partition goes by the entries.
    if not line or any(decoration.partition for decoration in state.decorator.decorations.values()):
        return []
    target, turn = line[0].target, turn_size(state.spec)
    proven = state.left_out.idle[target]
    proven += sum(pod.version == target and state.is_stable(pod) for pod in state.pods)
    size = min(turn + state.spec.replicas // _WINDOWS, proven)
    alike = takewhile(lambda change: change.target == target and is_plain(state, change), line[:size])
    return list(alike) if size > turn else []


def for_lost_pods(state: SetState, leaving: Collection[Pod] = ()) -> Edits:
    """Makes the entry exact again where the window's ID has lost its pod, or is about to let it go."""
    found: Edits = {}
    for instance in state.instances.values():
        entry, pod = instance.entry, instance.pod
        if entry.ahead and (pod is None or pod in leaving):
            version = _last_version(state, entry, [pod] if pod else instance.others)
            if version is not None:
                found[instance.id] = replace(entry, version=version, recreating=False, ahead=False)
    return found


def _last_version(state: SetState, entry: Entry, lost: Sequence[Pod]) -> Version | None:
    """The version to come back on. None leaves the entry's: an update to it is under way, or may have been made."""
    history = state.history
    if not lost:
        is_undone = entry.version.revision != history.updated == history.current
        return entry.version._replace(revision=history.current) if is_undone else None
    last = max(lost, key=lambda pod: pod.created)
    return last.version if last.version == entry.version or not _has_begun(last) else None


def _has_begun(pod: Pod) -> bool:
    steps = pod.operations[ops.SET_ID] if pod.undergoing == ops.UPDATE else {}
    return ops.PRE_CHECKED in steps or ops.OPERATE in steps
