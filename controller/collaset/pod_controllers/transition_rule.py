"""The PodTransitionRule's controller. It grants the budget, asks webhooks, and reports the pods that wait."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated

from controller.collaset.actions.pod_writes import patch_pod
from controller.collaset.api import names
from controller.collaset.api.fields import Json, about
from controller.collaset.api.pods import Pod
from controller.collaset.api.rule_spec import RuleSet, Stage, rule_set_of
from controller.collaset.api.settings import MIN_INTERVAL, Settings
from controller.collaset.api.spec import checked_or_none
from controller.collaset.api.webhook_spec import RuleState
from controller.collaset.batches import Writes
from controller.collaset.context import LifecycleContext
from controller.collaset.decide.pod import transition_rules
from controller.collaset.webhooks import stage as webhooks
from controller.collaset.webhooks.port import HttpWebhooks, Webhooks
from controller.kube.resources import PODS, SERVICES
from controller.runtime import (
    Conditions,
    Continue,
    Controller,
    Listers,
    Outcome,
    Rule,
    StageResult,
    Terminal,
    Watch,
    changed_beyond_status,
    independent,
)
from informers import Object, View

# Kuperator sets the first since its release 0.2.0, and set the second before.
_KUPERATOR_FINALIZERS = (
    "finalizer.operating.kusionstack.io/protected",
    "podtransitionrule.kusionstack.io/need-clean-up",
)
# The status is rewritten for each pod that passes, so it must not grow with the queue.
_MOST_DETAILS = 100


class Rejection(View, frozen=True):
    """A rule that holds the pod."""

    rule_name: Annotated[str, about("The rule.")] = ""
    reason: Annotated[str, about("What it waits for.")] = ""


class Verdict(View, frozen=True):
    """A pod that stands at a check."""

    name: Annotated[str, about("The pod.")] = ""
    stage: Annotated[str, about("PreCheck or PostCheck.")] = ""
    passed: Annotated[bool, about("Whether these rules let it through.")] = False
    passed_rules: Annotated[tuple[str, ...], about("The webhook rules that have approved it.")] = ()
    reject_info: Annotated[tuple[Rejection, ...], about("Why not.")] = ()


class RuleSetStatus(View, frozen=True):
    """What the rules hold up."""

    observed_generation: Annotated[int, about("The generation last handled.")] = 0
    details: Annotated[tuple[Verdict, ...], about(f"The first {_MOST_DETAILS} pods at a check.")] = ()
    rule_states: Annotated[tuple[RuleState, ...], about("The tasks that webhooks have begun.")] = ()
    conditions: Conditions = ()


class RuleContext(LifecycleContext):
    @property
    def rule_set(self) -> RuleSet:
        return self.object.derive(rule_set_of)

    def selected(self) -> list[Object]:
        selector = self.rule_set.selector
        return [] if selector is None else self.list(PODS, selector)


def check_rules(ctx: RuleContext) -> StageResult:
    for rule in ctx.rule_set.rules:
        if rule.unusable:
            message = f"rule {rule.name!r} holds every pod that reaches it: {rule.unusable}"
            ctx.event("UnusableRule", message, warning=True, once=True)
            return Terminal("UnusableRule", message)
    for name in ctx.rule_set.conditional:
        message = f"rule {name!r} holds no pod, because no pod meets its conditions; remove them to apply it"
        ctx.event("UnusableRule", message, warning=True, once=True)
        return Terminal("UnusableRule", message)
    return Continue()


def grant_budget(ctx: RuleContext) -> StageResult:
    selected = {obj.name: obj for obj in ctx.selected()}
    if not any(transition_rules.stage_of(obj.derive(Pod)) == "PreCheck" for obj in selected.values()):
        return Continue()
    not_deleting = (obj for obj in ctx.list(names.COLLA_SETS) if not obj.deleting)
    sets = {obj.uid: valid for obj in not_deleting if (valid := checked_or_none(obj))}
    live = Counter(obj.controller.uid for obj in ctx.list(PODS) if obj.controller and obj.derive(Pod).live)
    missing = sum(
        valid.spec.replicas - live[uid]
        for uid, valid in sets.items()
        if valid.spec.replicas > live[uid] and transition_rules.selects(ctx.rule_set, valid.template_labels)
    )
    # Leave out a set's terminating pods: each is counted as missing, or has a successor.
    pods = [
        pod
        for obj in selected.values()
        if (pod := obj.derive(Pod)).live or obj.controller is None or obj.controller.uid not in sets
    ]

    def grant(pod: Pod) -> None:
        granted = ",".join([*transition_rules.granted_by(pod), ctx.name])
        patch_pod(ctx, selected[pod.name], {"metadata": {"annotations": {names.GRANTED_BY: granted}}})

    writes = Writes(ctx)
    writes.each(transition_rules.grants(ctx.rule_set, ctx.rule_sets, pods, missing), grant)
    return writes.result("GrantFailed")


def drop_old_finalizer(ctx: RuleContext) -> StageResult:
    kept = [name for name in ctx.object.finalizers if name not in _KUPERATOR_FINALIZERS]
    if len(kept) < len(ctx.object.finalizers):
        ctx.patch(ctx.object, {"metadata": {"finalizers": kept}})
    return Continue()


def report(ctx: RuleContext, outcome: Outcome) -> None:
    details: list[Json] = []
    said = webhooks.last_messages(ctx)
    for pod in (obj.derive(Pod) for obj in ctx.selected()):
        if pod.live and (stage := transition_rules.stage_of(pod)) and len(details) < _MOST_DETAILS:
            details.append(_verdict(ctx.rule_set, pod, stage, said))
    ctx.status.update(observedGeneration=ctx.object.generation, details=details or None)


def _verdict(rule_set: RuleSet, pod: Pod, stage: Stage, said: Mapping[str, str]) -> Json:
    held, approvals = transition_rules.holds(pod, stage, [rule_set]), transition_rules.approvals(pod)
    lists = {
        "passedRules": [
            rule.name
            for rule in rule_set.rules
            if transition_rules.approval(rule_set.name, rule) in approvals
        ],
        "rejectInfo": [
            {
                "ruleName": hold.rule.name,
                "reason": (hold.for_webhook and said.get(hold.rule.name)) or hold.reason,
            }
            for hold in held
        ],
    }
    return {"name": pod.name, "stage": stage, "passed": not held} | {
        key: items for key, items in lists.items() if items
    }


def _selecting(pod: Object, listers: Listers) -> Iterable[str]:
    candidates = listers[names.POD_TRANSITION_RULES].list(pod.namespace)
    return [obj.key for obj in candidates if transition_rules.selects(obj.derive(rule_set_of), pod.labels)]


def _all_in_namespace(obj: Object, listers: Listers) -> Iterable[str]:
    return [rule_set.key for rule_set in listers[names.POD_TRANSITION_RULES].list(obj.namespace)]


def rule_controller(settings: Settings) -> Controller[RuleContext]:
    resource = names.POD_TRANSITION_RULES
    return Controller(
        name="pod-transition-rule",
        resource=resource,
        # Its status too: a write of it that lands late would otherwise stay, and name pods that no longer wait.
        when=lambda old, new: True,
        context=RuleContext,
        settings=settings,
        stages=[independent(check_rules), independent(grant_budget), webhooks.ask_webhooks],
        plan=webhooks.preview,
        ports=lambda: {Webhooks: HttpWebhooks()},
        cleanup=[drop_old_finalizer],
        report=report,
        min_interval=MIN_INTERVAL,
        watches=[
            Watch(PODS, names.CONTROLLED, to=_selecting),
            Watch(names.COLLA_SETS, to=_all_in_namespace, when=changed_beyond_status),
            Watch(resource, to=_all_in_namespace, when=changed_beyond_status),
        ],
        rules=[Rule(PODS, ("patch",)), Rule(resource, ("patch",)), Rule(SERVICES, ("get",))],
    )
