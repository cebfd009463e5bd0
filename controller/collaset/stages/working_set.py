"""Narrows a sync to the IDs that have changed or are under way. `decide/working_set.py` says why that is safe."""

import hashlib
from collections import Counter

from controller.collaset.api import names
from controller.collaset.api.pods import Version
from controller.collaset.batches import WRITES_LEFT
from controller.collaset.context import SetContext
from controller.collaset.decide import update_window, working_set
from controller.collaset.state.working_set import LeftOut, Start, WorkingSet, id_of
from controller.kube.resources import CONTROLLER_REVISIONS, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Continue, Outcome, Retry, StageResult, Terminal
from informers import View

_LAST = "working set"
# The next sync after this long walks the whole set, whatever has changed.
_LONGEST_SECONDS = 600.0
_LAST_STAGE = "await rollout"


class _Last(View, frozen=True):
    """What a sync leaves for the next one."""

    start: Start
    #: The version of the ID pool, with the sync's own edits.
    pool: str
    goal: str
    expires: float
    turn: int
    claims_each: int
    ids: tuple[int, ...]
    idle: tuple[tuple[Version, int], ...]
    waiting: tuple[tuple[Version, int], ...]
    window: tuple[tuple[int, Version], ...]
    last_progress: float

    @property
    def working_set(self) -> WorkingSet:
        idle, waiting = Counter(dict(self.idle)), Counter(dict(self.waiting))
        return WorkingSet(frozenset(self.ids), LeftOut(idle, waiting, dict(self.window), self.last_progress))


def choose_working_set(ctx: SetContext) -> StageResult:
    inputs, pods, claims = _inputs(ctx), ctx.marks(PODS), ctx.marks(PERSISTENT_VOLUME_CLAIMS)
    last = ctx.recall(_LAST, _Last)
    is_current = last is not None and (last.start.inputs, last.pool) == (inputs, _pool_version(ctx))
    if last and is_current and ctx.time < last.expires and _narrow(ctx, last):
        claim_count = last.start.claim_count
    else:
        ctx.walk_all()
        claim_count = len(ctx.owned(PERSISTENT_VOLUME_CLAIMS))
    ctx.start = Start(inputs, pods, claims, claim_count)
    return Continue()


def _inputs(ctx: SetContext) -> str:
    owner = ctx.object
    specs = [owner, *ctx.list(names.POD_TRANSITION_RULES), *ctx.list(names.POD_DECORATIONS)]
    inputs = (
        [(obj.uid, obj.resource_version) for obj in ctx.owned(CONTROLLER_REVISIONS)],
        [(obj.uid, obj.generation, obj.deleting) for obj in specs],
        [(each.current, each.updated, each.observed, bool(each.problem)) for each in ctx.decorations],
        [owner.annotations.get(key) for key in (names.GIVE_UP_CLAIMS, names.ADOPT_CLAIMS_OF)],
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _pool_version(ctx: SetContext) -> str:
    return ctx.pool_object.resource_version if ctx.pool_object else ""


def _narrow(ctx: SetContext, last: _Last) -> bool:
    """Sets the working set. False if the caches show that an ID which it leaves out has lost a pod or claim."""
    pods = ctx.changes(PODS, last.start.pods)
    claims = ctx.changes(PERSISTENT_VOLUME_CLAIMS, last.start.claims)
    if pods is None or claims is None or claims.total != last.start.claim_count:
        return False
    changed = [ctx.get(PODS, name) for name in pods.names]
    changed += [ctx.get(PERSISTENT_VOLUME_CLAIMS, name) for name in claims.names]
    ids = {instance_id for obj in changed if obj and (instance_id := id_of(obj)) is not None}
    ctx.working_set = working_set.grown(last.working_set, ids, ctx.pool.entries(ctx.name), last.turn)
    if ctx.working_set is None:
        return False
    count = ctx.left_out.count
    return (pods.total, claims.total) == (
        count + len(ctx.pods),
        count * last.claims_each + len(ctx.in_working_set(PERSISTENT_VOLUME_CLAIMS)),
    )


def check_working_set(ctx: SetContext) -> StageResult:
    """Goes on with the whole set if a rollout has taken another step, or if a decision needs all the pods."""
    last = ctx.recall(_LAST, _Last) if ctx.working_set else None
    if last and (last.goal != _goal(ctx) or not working_set.is_enough(ctx.rollout)):
        ctx.walk_all()
    return Continue()


def _goal(ctx: SetContext) -> str:
    """What the pods are to become. A judged rollout changes that with no change of the spec."""
    history = ctx.state.history
    return repr(
        (history.current, history.updated, [*history.rejected], ctx.spec.partition, ctx.spec.by_label)
    )


def remember_working_set(ctx: SetContext, outcome: Outcome) -> None:
    """Only a sync in which every stage did its work shows which IDs are at rest."""
    *runs, final = outcome.runs
    if (
        ctx.start is None
        or final.stage != _LAST_STAGE
        or any(isinstance(run.result, Retry | Terminal) for run in runs)
    ):
        ctx.remember(_LAST, None)
    elif all(run.result != WRITES_LEFT for run in runs):
        ctx.remember(_LAST, _for_next_sync(ctx, ctx.start))


def _for_next_sync(ctx: SetContext, start: Start) -> _Last | None:
    chosen = working_set.shrunk(ctx.rollout, ctx.working_set)
    if chosen is None or not chosen.left_out.count:
        return None
    last, left_out = ctx.recall(_LAST, _Last) if ctx.working_set else None, chosen.left_out
    return _Last(
        start=start,
        pool=_pool_version(ctx),
        goal=_goal(ctx),
        expires=last.expires if last else ctx.time + _LONGEST_SECONDS,
        turn=update_window.turn_size(ctx.spec),
        claims_each=len(ctx.spec.volume_claim_templates),
        ids=tuple(sorted(chosen.ids)),
        idle=tuple(left_out.idle.items()),
        waiting=tuple(left_out.waiting.items()),
        window=tuple(left_out.window.items()),
        last_progress=left_out.last_progress,
    )
