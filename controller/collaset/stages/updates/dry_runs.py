"""Dry runs: whether the API server accepts a version's pod and claims, and how admission treats its metadata."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from controller.collaset.actions import resizes
from controller.collaset.actions.pod_manifests import pod_manifest
from controller.collaset.actions.pod_writes import not_changed
from controller.collaset.admitted import ChangedByAdmission, metadata_fault
from controller.collaset.api import names
from controller.collaset.api.fields import Json
from controller.collaset.api.pods import Version
from controller.collaset.context import SetContext
from controller.collaset.decide import quotas, scaling, template_checks
from controller.collaset.decide.pod import metadata_restarts, rewrites
from controller.collaset.decide.rollout import Rollout
from controller.collaset.state.claims import best_for, claim_manifest
from controller.collaset.state.set_state import SetState
from controller.collaset.templates import render
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import Continue, StageResult
from informers import AlreadyExists, BadRequest, Forbidden, Invalid, Manifest, NotFound, Object, Resource

_COMPARED = "compared versions"
_RETRY_AFTER = 30.0

Pair = tuple[Version, Version]


@dataclass
class DryRunResult:
    """The API server's objections to dry runs of pods and claims."""

    refusals: dict[Version, str] = field(default_factory=dict)
    #: The first message of a quota for each version whose pod or claims it refuses.
    over_quota: dict[Version, str] = field(default_factory=dict)
    #: The same for the pod alone.
    pods_over_quota: dict[Version, str] = field(default_factory=dict)
    #: The quota's message for each refused claim, by version and template name.
    claims_over_quota: dict[tuple[Version, str], str] = field(default_factory=dict)
    #: The pod of each version, as admission left it.
    admitted: dict[Version, Object] = field(default_factory=dict)

    @property
    def quota_is_full(self) -> bool:
        return bool(self.over_quota)


def dry_run_target(ctx: SetContext, rollout: Rollout, version: Version, dry_run: DryRunResult) -> bool:
    """Dry-runs a version that pods are updated to. It also counts as refused if admission spoils its pods."""
    accepted = dry_run_version(ctx, rollout.state, version, dry_run)
    if (admitted := dry_run.admitted.get(version)) and (error := _spoilt(rollout, version, admitted)):
        dry_run.refusals[version] = str(error)
        return False
    return accepted


def _spoilt(rollout: Rollout, version: Version, admitted: Object) -> ChangedByAdmission | None:
    """The error for a new pod that would not belong to the set, or would get an old image."""
    state = rollout.state
    changes = [change for change in rollout.changes.values() if change.target == version]
    if any(change.method in ("recreate", "replace") for change in changes):
        sent = pod_manifest(state, version, 0, {})["metadata"]["labels"]
        needed = (*scaling.unselected_labels(state, admitted.labels), names.CONTROL, names.REVISION)
        if fault := metadata_fault({"labels": {key: sent.get(key) for key in needed}}, admitted):
            return ChangedByAdmission.of("new pods", fault)
    for pod in {(change.pod.version, change.pod.containers): change.pod for change in changes}.values():
        if kept := rewrites.kept_on_creation(state, pod, version, admitted.to_dict()):
            return not_changed("new pods", kept)
    return None


def short_of_room(ctx: SetContext, rollout: Rollout, dry_run: DryRunResult) -> dict[int, str]:
    """The IDs whose next pod or claim a quota would refuse even with the old pod gone, each with the message."""
    state, short = rollout.state, {}
    for instance_id, change in rollout.changes.items() if dry_run.quota_is_full else ():
        if change.method != "recreate":
            continue
        answer = dry_run.pods_over_quota.get(change.target)
        if answer and quotas.stays_full(answer, ctx.object_of(change.pod).to_dict()):
            short[instance_id] = f"no pod is deleted while its successor would not fit: {answer}"
        for name, template in state.content(change.target.revision).claim_templates.items():
            own = (claim for claim in change.instance.claims if claim.template(state.name) == name)
            if (answer := dry_run.claims_over_quota.get((change.target, name))) and not best_for(
                template, own, ()
            ):
                short[instance_id] = f"no pod is deleted while its new claim is refused: {answer}"
    return short


def admitted_pod(ctx: SetContext, state: SetState, version: Version) -> Json:
    """A new pod of this version, as admission would leave it."""
    (_, pod), *_ = _sample_manifests(state, version)
    return ctx.check(PODS, pod, strict=False).to_dict()


def dry_run_version(
    ctx: SetContext, state: SetState, version: Version, dry_run: DryRunResult, *, strict: bool = True
) -> bool:
    """Dry-runs this version's pod and claims. True if the server accepts all; otherwise `dry_run` says why."""
    if strict and (refusal := template_checks.unknown_field(state, version)):
        dry_run.refusals[version] = refusal
        return False
    accepted = True
    try:
        for resource, manifest in _sample_manifests(state, version):
            try:
                admitted = ctx.check(resource, manifest, strict=strict)
                if resource == PODS:
                    dry_run.admitted[version] = admitted
            except AlreadyExists:
                pass  # names are checked last, so all else was in order
            except NotFound:
                accepted = False  # `plan` was given a namespace that is yet to be made
            except Forbidden as error:
                if not _is_quota(error):
                    raise
                # Not a refusal: deleting the old pod frees the quota, unless the new pod is larger.
                accepted = False
                dry_run.over_quota.setdefault(version, str(error))
                if resource == PODS:
                    dry_run.pods_over_quota[version] = str(error)
                else:
                    template = manifest["metadata"]["labels"][names.CLAIM_TEMPLATE]
                    dry_run.claims_over_quota[version, template] = str(error)
    except (Invalid, Forbidden, BadRequest) as error:
        dry_run.refusals[version] = str(error)
        return False
    return accepted


def _is_quota(error: Exception) -> bool:
    """Whether a quota refused the request. Only the message tells: Kubernetes gives it no reason or cause."""
    return isinstance(error, Forbidden) and "exceeded quota" in str(error)


def _sample_manifests(state: SetState, version: Version) -> list[tuple[Resource, Manifest]]:
    templates = state.history.revisions[version.revision].content.claim_templates
    found = [(PODS, pod_manifest(state, version, 0, {name: name for name in templates}))]
    for template in templates.values():
        claim = claim_manifest(template, state.name, 0, state.checked.selected_labels)
        found.append((PERSISTENT_VOLUME_CLAIMS, claim))
    for _, manifest in found:
        # A fixed name, so that a refusal reads the same each time and causes no further status write.
        manifest["metadata"].pop("generateName", None)
        manifest["metadata"]["name"] = f"{state.name[:240].rstrip('.')}-dry-run"
    return found


def compare_admission(ctx: SetContext) -> StageResult:
    """Finds out whether new metadata makes admission build a different pod, as a service mesh's annotation does."""
    remembered = ctx.recall(_COMPARED, list[tuple[Version, Version, str]]) or ()
    known = {(old, new): cause for old, new, cause in remembered}
    answers = admission_effects(ctx, ctx.state, pairs := uncompared(ctx.rollout), known)
    ctx.remember(_COMPARED, [(*pair, cause) for pair, cause in answers.items() if cause is not None] or None)
    if answers:
        ctx.learn_admission_effects(answers)
    if any(answers.get(pair) is None for pair in pairs):
        ctx.wake_after(_RETRY_AFTER)
    return Continue()


def check_resizes(ctx: SetContext) -> StageResult:
    """Finds out which pods can be resized. The others are updated as for any change that needs a new pod."""
    if obstacles := resizes.obstacles(ctx, ctx.rollout):
        ctx.learn_resize_obstacles(obstacles)
    if any(obstacles.values()):
        message = f"pods cannot be resized in place: {max(obstacles.values())}"
        ctx.event("ResizeRefused", message, warning=True, once=True)
        ctx.wake_after(_RETRY_AFTER)
    return Continue()


def uncompared(rollout: Rollout) -> list[Pair]:
    return sorted(
        {
            (change.pod.version, change.target)
            for change in rollout.changes.values()
            if change.uncompared and change.difference and change.difference.metadata
        }
    )


def admission_effects(
    ctx: SetContext, state: SetState, pairs: Iterable[Pair], known: Mapping[Pair, str]
) -> dict[Pair, str | None]:
    """The admission effect of each pair, except where the new pod is refused: `dry_run_version` reports that."""
    answers: dict[Pair, str | None] = {}
    for pair in pairs:
        try:
            answers[pair] = known[pair] if pair in known else _admission_effect(ctx, state, *pair)
        except (Invalid, Forbidden, BadRequest, AlreadyExists) as error:
            if _is_quota(error) or isinstance(error, AlreadyExists):
                answers[pair] = None
    return answers


def _admission_effect(ctx: SetContext, state: SetState, old: Version, new: Version) -> str | None:
    """The field that makes a new pod necessary, or "". None if the API server now refuses the old metadata."""
    before, after = state.recipe(old), state.recipe(new)
    assert before is not None and after is not None, "only versions that can be built are compared"
    difference = render.difference(before, after)
    (_, pod), *_ = _sample_manifests(state, new)

    def admitted(metadata: Json) -> Json:
        spec: Json = ctx.check(PODS, {**pod, "metadata": {**pod["metadata"], **metadata}}).to_dict()["spec"]
        return spec

    # Revert only the user's metadata. Otherwise a webhook that copies the revision label would show a change.
    was = render.rendered(before)["metadata"]
    reverted = {
        kind: {key: value for key, value in pod["metadata"][kind].items() if render.is_ours(key)}
        | {key: value for key, value in was[kind].items() if not render.is_ours(key)}
        for kind in ("labels", "annotations")
    }
    with_new = admitted({})
    try:
        with_old = admitted(reverted)
    except (Invalid, Forbidden, BadRequest):
        return None
    if with_old != with_new and (
        injected := metadata_restarts.injected_difference(with_old, with_new, admitted({}))
    ):
        return f"{difference.metadata[0]}, and with it what admission puts into {injected},"
    return metadata_restarts.read_by_variable(with_new, difference)
