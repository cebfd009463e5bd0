"""Finds the decorations that the API server rejects, and reports those that the set refuses."""

from collections.abc import Collection

from controller.collaset.api.pods import Version
from controller.collaset.context import SetContext
from controller.collaset.decide.rollout import Rollout
from controller.collaset.stages.updates.dry_runs import DryRunResult, dry_run_version
from controller.collaset.state.decoration_choice import with_decoration
from controller.collaset.state.decoration_scope import REFUSED_BY_SET
from controller.collaset.state.set_state import SetState
from controller.collaset.templates.decoration_clashes import Clash
from controller.runtime import Continue, Retry, StageResult, Terminal

_ACCEPTED = "accepted decorations"


def screen_decorations(ctx: SetContext) -> StageResult:
    """Dry-runs new decorations before any pod is created, so that pods can start without a rejected one."""
    if not ctx.decorations:
        return Continue()
    if rejected := rejected_decorations(ctx, ctx.rollout):
        ctx.reject_decorations(rejected)
    found = refusals(ctx.rollout)
    if not found:
        return Continue()
    message = "; ".join(map(str, found))
    ctx.event(REFUSED_BY_SET, message, warning=True, once=True)
    # No watch tells when an admission policy changes.
    return Retry(REFUSED_BY_SET, message, stalled=True) if rejected else Terminal(REFUSED_BY_SET, message)


def refusals(rollout: Rollout) -> list[Clash]:
    state = rollout.state
    if not state.decorator.decorations:
        return []
    found = {clash for instance in rollout.staying for clash in rollout.choice(instance).refusals}
    labels = (state.checked.template_labels, *(pod.labels for pod in state.pods))
    in_use = {name for version in state.versions_in_use for name, _ in version.decorations}
    for name, decoration in state.decorator.decorations.items():
        if decoration.problem and (name in in_use or any(map(decoration.selects, labels))):
            found.add(Clash(name, decoration.problem))
    return sorted(found)


def rejected_decorations(ctx: SetContext, rollout: Rollout) -> dict[str, str]:
    """The API server's message for each decoration revision that it rejects and that no pod has yet."""
    state = rollout.state
    moves = {(change.pod.version, change.target) for change in rollout.changes.values()}
    in_use = {pair for version in state.versions_in_use for pair in version.decorations} if moves else set()
    known = ctx.recall(_ACCEPTED, list[Version]) or ()
    accepted: set[Version] = set()
    rejected: dict[str, str] = {}
    for had, target in sorted(moves):
        new = [name for name, revision in target.decorations if (name, revision) not in in_use]
        if not new or target in accepted:
            continue
        answer = "" if target in known else _answer(ctx, state, target)
        if answer:
            revisions = dict(target.decorations)
            rejected |= {revisions[name]: answer for name in _causes(ctx, state, had, target, new)}
        else:
            accepted.add(target)
    ctx.remember(_ACCEPTED, sorted(accepted) or None)
    return rejected


def _causes(ctx: SetContext, state: SetState, had: Version, target: Version, new: list[str]) -> list[str]:
    """Which of the `new` decorations make the API server reject `target`: none, if the set's template does."""

    def passes_without(names: Collection[str]) -> bool:
        version = target
        for name in names:
            version = with_decoration(version, name, dict(had.decorations).get(name, ""))
        return state.recipe(version) is not None and not _answer(ctx, state, version)

    if not passes_without(new):
        return []
    return [name for name in new if len(new) > 1 and passes_without([name])] or new


def _answer(ctx: SetContext, state: SetState, version: Version) -> str:
    dry_run = DryRunResult()
    if state.recipe(version) is not None:
        dry_run_version(ctx, state, version, dry_run)
    return dry_run.refusals.get(version, "")
