"""Joins a rollout's progress to the set: the counts that it needs, and the spec that the later stages follow."""

from msgspec.structs import replace

from controller.collaset.api import names
from controller.collaset.api.canary import Progress
from controller.collaset.api.spec import ByPartition, Spec
from controller.collaset.decide.canary.steps import Counts, pods_at
from controller.collaset.decide.claims import displacement
from controller.collaset.decide.pod import rewrites
from controller.collaset.state.set_state import SetState
from controller.collaset.templates.revisions import Revision


def counts_of(state: SetState) -> Counts:
    spec, revision = state.spec, state.history.updated
    pods = [instance.pod for instance in state.counted if instance.pod]
    updated = [pod for pod in pods if pod.version.revision == revision]
    undone = rewrites.undone(state, updated)
    at_rest = state.left_out.on(revision)
    allowed = max(spec.replicas - spec.partition, 0)
    if spec.by_label:
        labelled = (pod for pod in pods if names.UPDATE_INCLUDED in pod.labels)
        allowed = at_rest + len(updated) + sum(pod.version.revision != revision for pod in labelled)
    return Counts(
        serving=at_rest + sum(state.is_stable(pod) and pod.uid not in undone for pod in updated),
        allowed=allowed,
        complete=at_rest + len(updated) == state.size and not displacement.awaits_pods(state),
    )


def limited(spec: Spec, progress: Progress) -> Spec:
    """The spec with the partition that holds the rollout at its step, or where it has failed."""
    if progress.failed:
        return _with_partition(spec, spec.replicas)
    held = spec.replicas - pods_at(spec, progress.step)
    return _with_partition(spec, held) if held > spec.partition else spec


def reverted(spec: Spec, good: Revision) -> Spec:
    """The spec as if the last good templates had been applied again, for all pods."""
    template, claims = good.content.templates
    return replace(_with_partition(spec, 0), template=template, volume_claim_templates=tuple(claims))


def _with_partition(spec: Spec, partition: int) -> Spec:
    strategy = spec.update_strategy
    rolling = replace(strategy.rolling_update, by_partition=ByPartition(partition), by_label=None)
    return replace(spec, update_strategy=replace(strategy, rolling_update=rolling))
