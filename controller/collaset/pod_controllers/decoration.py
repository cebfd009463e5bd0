"""The PodDecoration's controller. It keeps revisions and status; each CollaSet rolls them out to its own pods."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from controller.collaset import revision_store
from controller.collaset.api import names
from controller.collaset.api.decoration_spec import checked_decoration
from controller.collaset.api.fields import Count, Json, about
from controller.collaset.api.pods import Pod
from controller.collaset.api.settings import MIN_INTERVAL
from controller.collaset.api.spec import InvalidSpec, checked_or_none
from controller.collaset.batches import first_few
from controller.collaset.context import LifecycleContext
from controller.collaset.decide.pod.delegation import step_delay
from controller.collaset.pod_controllers.decoration_progress import outdated, problems_in, summary_of
from controller.collaset.state.decoration_scope import UNKNOWN_FIELD, Decoration, decoration_of
from controller.collaset.state.id_pool import Pool
from controller.collaset.templates.decoration_revisions import decoration_content, matching_decoration
from controller.collaset.templates.decoration_spelling import misspellings
from controller.collaset.templates.revisions import Revision, revision_of
from controller.kube.resources import CONTROLLER_REVISIONS, PODS
from controller.runtime import (
    Continue,
    Controller,
    Listers,
    Outcome,
    Rule,
    StageResult,
    Step,
    Stop,
    Terminal,
    Watch,
    per_sync,
)
from controller.runtime.manifests.crd import Conditions
from controller.runtime.watches import changed_beyond_status
from informers import Object, View


class DecoratedPod(View, frozen=True):
    """A selected pod."""

    name: Annotated[str, about("The pod.")] = ""
    revision: Annotated[str, about("The decoration's revision that it has.")] = ""
    escaped: Annotated[bool, about("It has none.")] = False


class SetDetail(View, frozen=True):
    """The selected pods of one set."""

    colla_set: Annotated[str, about("The set.")] = ""
    affected_replicas: Annotated[Count, about("How many they are.")] = 0
    pods: Annotated[tuple[DecoratedPod, ...], about("Left out with disablePodDetail.")] = ()


class DecorationStatus(View, frozen=True):
    """How far the decoration has got."""

    observed_generation: Annotated[int, about("The generation last handled.")] = 0
    collision_count: Annotated[Count, about("Salts the hash in revisions' names.")] = 0
    current_revision: Annotated[str, about("The last revision that was fully rolled out.")] = ""
    updated_revision: Annotated[str, about("The revision of the present template.")] = ""
    matched_pods: Annotated[Count, about("Live pods of CollaSets that it selects.")] = 0
    injected_pods: Annotated[Count, about("Of those, the ones that have any revision of it.")] = 0
    updated_pods: Annotated[Count, about("Of those, the ones on the updated revision.")] = 0
    updated_ready_pods: Annotated[Count, about("Of those, the ready ones.")] = 0
    updated_available_pods: Annotated[Count, about("Of those, the available ones.")] = 0
    details: Annotated[tuple[SetDetail, ...], about("By set.")] = ()
    conditions: Conditions = ()


class DecorationContext(LifecycleContext):
    @per_sync
    def pods_by_set(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for obj in self.list(PODS):
            if (
                obj.controller
                and obj.controller.kind == names.COLLA_SETS.kind
                and (pod := obj.derive(Pod)).live
            ):
                found[obj.controller.name].append(pod)
        return dict(found)

    def revision_on(self, pod: Pod) -> str:
        return dict(pod.version.decorations).get(self.name, "")

    def carriers(self) -> list[Pod]:
        return [pod for pods in self.pods_by_set.values() for pod in pods if self.revision_on(pod)]

    def selected_pods(self) -> dict[str, list[Pod]]:
        """The pods that the decoration selects, by set name."""
        decoration = self.object.derive(decoration_of)
        by_set = {
            name: [pod for pod in pods if decoration.selects(pod.labels)]
            for name, pods in sorted(self.pods_by_set.items())
        }
        return {name: pods for name, pods in by_set.items() if pods}

    def revision(self, name: str) -> Revision | None:
        obj = self.get(CONTROLLER_REVISIONS, name) if name else None
        return obj.derive(revision_of) if obj else None

    def matching_revision(self) -> Revision | None:
        content = self.object.derive(decoration_content)
        return matching_decoration(
            revision_store.owned_revisions(self), content, self.status.get("updatedRevision", "")
        )

    def misspellings(self) -> str:
        """The template's unknown fields, or "". One that has a revision is not checked, since pods may run it."""
        template = self.object.derive(checked_decoration).template
        return "" if self.matching_revision() else misspellings(self, self.name, template)


def record_revision(ctx: DecorationContext) -> StageResult:
    try:
        content = ctx.object.derive(decoration_content)
    except InvalidSpec as error:
        return Terminal("InvalidSpec", f"{error}; pods keep the revision that they have")
    if problem := ctx.misspellings():
        ctx.event(UNKNOWN_FIELD, problem, warning=True, once=True)
        return Terminal(UNKNOWN_FIELD, problem)
    revision_store.record(ctx, content, ctx.matching_revision(), {})
    return Continue()


def preview(ctx: DecorationContext) -> list[Step]:
    """Tells `kubestage plan` whether the decoration is refused. Each set's preview covers its own pods."""
    try:
        problem = ctx.misspellings()
    except InvalidSpec as error:
        problem = str(error)
    return [Step("refuse", names.POD_DECORATIONS.kind, ctx.name, problem)] if problem else []


def prune_revisions(ctx: DecorationContext) -> StageResult:
    limit = ctx.object.derive(checked_decoration).history_limit
    if len(ctx.owned(CONTROLLER_REVISIONS)) > limit + 2:
        in_use = {ctx.revision_on(pod) for pod in ctx.carriers()}
        for pool in (obj.derive(Pool) for obj in ctx.list(names.RESOURCE_CONTEXTS)):
            entries = (entry for owner in pool.owners for entry in pool.entries(owner).values())
            in_use |= {revision for entry in entries for _, revision in entry.version.decorations}
        revision_store.prune(ctx, in_use, limit)
    return Continue()


def await_sets(ctx: DecorationContext) -> StageResult:
    """Waits until every pod that should have the updated revision has it."""
    decoration = replace(ctx.object.derive(decoration_of), updated=ctx.status["updatedRevision"])
    by_set = ctx.selected_pods()
    sets = {obj.name: obj.derive(summary_of) for obj in ctx.list(names.COLLA_SETS)}
    refusals = [
        f"CollaSet {name} refuses it: {problem}"
        for name, pods in by_set.items()
        if name in sets
        for problem in sorted(set(problems_in(decoration, pods, sets[name].updated_revision, ctx.revision)))
    ]
    if refusals:
        message = first_few(refusals)
        ctx.event("Refused", message, warning=True, once=True)
        return Terminal("Refused", message)
    behind = {name: count for name, pods in by_set.items() if (count := len(outdated(decoration, pods)))}
    waits = {}
    if sum(behind.values()) > decoration.partition:
        waits = {name: f"has yet to give it to {count} of its pods" for name, count in behind.items()}
    waits |= dict.fromkeys(_sets_without_pods(ctx, decoration), "cannot make its pods")
    told = [
        f"CollaSet {name} {wait}"
        + (f": {sets[name].obstacle}" if name in sets and sets[name].obstacle else "")
        for name, wait in waits.items()
    ]
    return Stop("AwaitingSets", first_few(told)) if told else Continue()


def _sets_without_pods(ctx: DecorationContext, decoration: Decoration) -> list[str]:
    return [
        obj.name
        for obj in ctx.list(names.COLLA_SETS)
        if obj.name not in ctx.pods_by_set
        and obj.derive(summary_of).cannot_make_pods
        and (valid := checked_or_none(obj))
        and decoration.selects(valid.template_labels)
    ]


def await_removal(ctx: DecorationContext) -> StageResult:
    """Delays the deletion until no pod has the decoration. Sets need its revisions to remove it from pods."""
    if carriers := ctx.carriers():
        return Stop("StillInjected", f"{len(carriers)} pods still have it, among them {carriers[0].name}")
    return Continue()


def report(ctx: DecorationContext, outcome: Outcome) -> None:
    status, decoration = ctx.status, ctx.object.derive(decoration_of)
    # Sets wait for observedGeneration, and must keep waiting while a valid decoration has no revision.
    if status.get("updatedRevision") or not decoration.valid or outcome.reason == UNKNOWN_FIELD:
        status["observedGeneration"] = ctx.object.generation
    if not decoration.valid:
        return
    by_set = ctx.selected_pods()
    matched = [pod for pods in by_set.values() for pod in pods]
    updated = [pod for pod in matched if ctx.revision_on(pod) == status.get("updatedRevision")]
    status.update(
        matchedPods=len(matched),
        injectedPods=sum(bool(ctx.revision_on(pod)) for pod in matched),
        updatedPods=len(updated),
        updatedReadyPods=sum(pod.ready for pod in updated),
        updatedAvailablePods=sum(pod.available for pod in updated),
        details=[_detail(ctx, name, pods) for name, pods in by_set.items()] or None,
    )
    if len(updated) == len(matched) and not ctx.object.deleting and _sets_are_whole(ctx, by_set):
        status["currentRevision"] = status.get("updatedRevision")


def _sets_are_whole(ctx: DecorationContext, matched: Iterable[str]) -> bool:
    decoration = ctx.object.derive(decoration_of)
    return all(
        len(ctx.pods_by_set.get(obj.name, ())) >= valid.spec.replicas
        for obj in ctx.list(names.COLLA_SETS)
        if (valid := checked_or_none(obj))
        and (obj.name in matched or decoration.selects(valid.template_labels))
    )


def _detail(ctx: DecorationContext, name: str, pods: list[Pod]) -> Json:
    detail: Json = {"collaSet": name, "affectedReplicas": len(pods)}
    if not ctx.object.derive(checked_decoration).disable_pod_detail:
        detail["pods"] = [
            {"name": pod.name, **({"revision": has} if (has := ctx.revision_on(pod)) else {"escaped": True})}
            for pod in pods
        ]
    return detail


def _concerned(pod: Object, listers: Listers) -> Iterable[str]:
    return [
        obj.key
        for obj in listers[names.POD_DECORATIONS].list(pod.namespace)
        if names.DECORATION_LABEL_PREFIX + obj.name in pod.labels
        or obj.derive(decoration_of).selects(pod.labels)
    ]


def _all_in_namespace(obj: Object, listers: Listers) -> Iterable[str]:
    return [decoration.key for decoration in listers[names.POD_DECORATIONS].list(obj.namespace)]


def _set_changed(old: Object, new: Object) -> bool:
    return changed_beyond_status(old, new) or old.derive(summary_of) != new.derive(summary_of)


def decoration_controller() -> Controller[DecorationContext]:
    resource = names.POD_DECORATIONS
    return Controller(
        name="pod-decoration",
        resource=resource,
        context=DecorationContext,
        stages=[record_revision, prune_revisions, await_sets],
        finalizer=names.DECORATION_FINALIZER,
        cleanup=[await_removal],
        report=report,
        min_interval=MIN_INTERVAL,
        plan=preview,
        watches=[
            Watch(CONTROLLER_REVISIONS, keep=revision_store.may_be_ours),
            Watch(PODS, names.CONTROLLED, to=_concerned, delay=step_delay),
            Watch(names.COLLA_SETS, to=_all_in_namespace, when=_set_changed),
            Watch(names.RESOURCE_CONTEXTS, to=lambda obj, listers: ()),
        ],
        rules=[
            Rule(CONTROLLER_REVISIONS, ("create", "patch", "delete")),
            Rule(PODS, ("create",)),  # for dry runs
        ],
    )
