"""Whether the sets have rolled a decoration out, and if not, why."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from controller.collaset.api.pods import Pod
from controller.collaset.state.decoration_scope import REFUSED_BY_SET, Decoration
from controller.collaset.templates.decoration_clashes import clashes
from controller.collaset.templates.revisions import Revision
from controller.runtime.conditions import SYNCED, find_condition, stored_status
from informers import Object

_REASONS_TO_QUOTE = (REFUSED_BY_SET, "UpdateFailed", "ScaleOutFailed", "InvalidSpec", "Paused")


class SetSummary(NamedTuple):
    """The parts of a set's status that matter to a decoration."""

    updated_revision: str
    #: The message of the set's Synced condition, if it explains why its pods do not change.
    obstacle: str
    cannot_make_pods: bool


def summary_of(obj: Object) -> SetSummary:
    status = stored_status(obj)
    synced, scale = (find_condition(status, kind) or {} for kind in (SYNCED, "Scale"))
    obstacle = synced.get("message", "") if synced.get("reason") in _REASONS_TO_QUOTE else ""
    return SetSummary(status.get("updatedRevision", ""), obstacle, scale.get("reason") == "ScaleOutFailed")


def problems_in(
    decoration: Decoration, pods: Sequence[Pod], set_revision: str, revision: Callable[[str], Revision | None]
) -> Iterator[str]:
    """The clashes that one set's selected `pods` would have, once both they and the decoration are updated."""
    base = revision(set_revision)
    for had in sorted({pod.version.decorations for pod in pods}):
        wanted = sorted({**dict(had), decoration.name: decoration.updated}.items())
        applied = tuple((name, found) for name, revision_name in wanted if (found := revision(revision_name)))
        for clash in clashes(base, applied) if base else ():
            if decoration.name in (clash.decoration, clash.other):
                yield clash.as_refusal_of(decoration.name).problem


def outdated(decoration: Decoration, pods: Sequence[Pod]) -> list[Pod]:
    """The `pods` that match the rollout's selector but lack the decoration's updated revision."""
    return [
        pod
        for pod in pods
        if (decoration.name, decoration.updated) not in pod.version.decorations
        and (decoration.rollout is None or decoration.rollout.matches(pod.labels))
    ]
