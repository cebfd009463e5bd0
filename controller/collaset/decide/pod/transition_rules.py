"""Which PodTransitionRules hold a pod, and which waiting pods a rule's budget lets go.

Only a rule's own sync hands out its budget, and it records each grant on the pod. So its next sync counts
the grant, and the pod's lifecycle needs only the pod and the rules' specs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from controller.collaset.api import lifecycle_labels as ops
from controller.collaset.api import names
from controller.collaset.api.fields import share_of
from controller.collaset.api.pods import Pod
from controller.collaset.api.rule_spec import AvailablePolicy, Rule, RuleSet, Stage
from informers.stored_json import decode_stored


@dataclass(frozen=True)
class Hold:
    """Why one rule keeps a pod at a check."""

    rule_set: str
    rule: Rule
    reason: str
    #: The pod waits only for budget, so the hold ends when other pods become available.
    for_budget: bool = False
    #: The pod waits only for the rule's webhook, which is asked once all else has passed.
    for_webhook: bool = False

    def __str__(self) -> str:
        rule = f", rule {self.rule.name!r}," if self.rule.name else ""
        return f"PodTransitionRule {self.rule_set}{rule} holds it: {self.reason}"


class _Skipped(msgspec.Struct, rename="camel"):
    skip_rules: list[str] = []


def selects(rule_set: RuleSet, labels: Mapping[str, str]) -> bool:
    return rule_set.selector is not None and rule_set.selector.matches(labels)


def stage_of(pod: Pod) -> Stage | None:
    """The check at which the pod is waiting, if any."""
    if any(ops.PRE_CHECK in steps for steps in pod.operations.values()):
        return "PreCheck"
    return "PostCheck" if any(ops.POST_CHECK in steps for steps in pod.operations.values()) else None


def granted_by(pod: Pod) -> list[str]:
    return [name for name in pod.annotations.get(names.GRANTED_BY, "").split(",") if name]


def approvals(pod: Pod) -> list[str]:
    return decode_stored(pod.annotations.get(names.APPROVED_BY), list[str], None) or []


def approval(rule_set: str, rule: Rule) -> str:
    return f"{rule_set}/{rule.stage}/{rule.name}"


def check_of(pod: Pod) -> str:
    """Tells this stay of this pod at a check from any other."""
    steps = pod.operations.values()
    began = (each[step] for each in steps for step in (ops.PRE_CHECK, ops.POST_CHECK) if step in each)
    return f"{pod.uid}/{min(began, default='')}"


def webhook_to_ask(pod: Pod, rule_sets: Sequence[RuleSet]) -> Hold | None:
    """The first of the pod's holds, if all of them are webhooks. A server may act on the question."""
    stage = stage_of(pod) if pod.live else None
    held = holds(pod, stage, rule_sets) if stage else []
    return held[0] if held and all(hold.for_webhook for hold in held) else None


def holds(pod: Pod, stage: Stage, rule_sets: Sequence[RuleSet]) -> list[Hold]:
    found = []
    for rule_set in rule_sets:
        for rule in _applying(rule_set, pod, stage):
            if rule.unusable:
                found.append(Hold(rule_set.name, rule, rule.unusable))
            elif rule.requires is not None and not rule.requires.matches(pod.labels):
                found.append(Hold(rule_set.name, rule, f"its labels do not match {rule.requires}"))
            elif (
                rule.budget and stage == "PreCheck" and pod.available and rule_set.name not in granted_by(pod)
            ):
                found.append(Hold(rule_set.name, rule, "too few pods would stay available", for_budget=True))
            elif rule.webhook and approval(rule_set.name, rule) not in approvals(pod):
                found.append(
                    Hold(rule_set.name, rule, "its webhook has not approved the pod", for_webhook=True)
                )
    return found


def grants(rule_set: RuleSet, rule_sets: Sequence[RuleSet], pods: Sequence[Pod], missing: int) -> list[Pod]:
    """The waiting pods that may be drained now, longest waiting first.

    `pods` are those that the rules select, and `missing` is how many more their sets should have.
    """
    spare = {
        rule: _spare(rule_set.name, rule.budget, pods, missing)
        for rule in rule_set.rules
        if rule.budget and rule.stage == "PreCheck"
    }
    granted = []
    for pod in sorted((pod for pod in pods if pod.available and stage_of(pod) == "PreCheck"), key=_queued):
        if all(left <= 0 for left in spare.values()):
            break
        held = [hold for hold in holds(pod, "PreCheck", rule_sets) if not hold.for_webhook]
        # A pod takes budgets after its label checks, and in the order of their names. Otherwise two pods
        # could deadlock, each holding a budget that the other needs.
        if any(not hold.for_budget or hold.rule_set < rule_set.name for hold in held):
            continue
        own = [hold.rule for hold in held if hold.rule_set == rule_set.name]
        if own and all(spare[rule] > 0 for rule in own):
            granted.append(pod)
            for rule in spare:
                spare[rule] -= 1
    return granted


def most_at_once(rule_sets: Sequence[RuleSet], draining: Sequence[Pod], everyone: Sequence[Pod]) -> int:
    """How many of the `draining` pods the budgets let go together. `everyone` includes other sets' pods."""
    most = len(draining)
    for rule_set in rule_sets:
        selected = [pod for pod in everyone if pod.live and selects(rule_set, pod.labels)]
        for rule in rule_set.rules:
            if rule.budget:
                exempt = sum(rule not in _applying(rule_set, pod, "PreCheck") for pod in draining)
                most = min(most, exempt + max(_spare(rule_set.name, rule.budget, selected, 0), 0))
    return most


def webhooks_of(pods: Sequence[Pod], stage: str, rule_sets: Sequence[RuleSet]) -> list[tuple[str, str]]:
    """The webhook rules that these pods must pass, each as the names of its rule set and itself."""
    applying = (
        (each.name, rule) for each in rule_sets for pod in pods for rule in _applying(each, pod, stage)
    )
    return sorted({(name, rule.name) for name, rule in applying if rule.webhook})


def _queued(pod: Pod) -> tuple[float, int, str]:
    since = min(
        ops.time_of(steps[ops.PRE_CHECK]) for steps in pod.operations.values() if ops.PRE_CHECK in steps
    )
    return since, pod.id or 0, pod.name


def _spare(name: str, policy: AvailablePolicy, pods: Sequence[Pod], missing: int) -> int:
    """How many more pods may go. A rule's filter picks the pods that must ask, but all selected pods count."""
    total = len(pods) + missing
    floor = 0
    if policy.max_unavailable_value is not None:
        floor = total - share_of(policy.max_unavailable_value, total, round_up=True)
    if policy.min_available_value is not None:
        floor = max(floor, share_of(policy.min_available_value, total, round_up=False))
    return sum(pod.available and name not in granted_by(pod) for pod in pods) - floor


def _covers(rule: Rule, labels: Mapping[str, str]) -> bool:
    return rule.filter is None or rule.filter.matches(labels)


def _applying(rule_set: RuleSet, pod: Pod, stage: str) -> Iterator[Rule]:
    if selects(rule_set, pod.labels):
        skipped = _skipped(pod)
        for rule in rule_set.rules:
            if rule.stage == stage and _covers(rule, pod.labels) and rule.name not in skipped:
                yield rule


def _skipped(pod: Pod) -> list[str]:
    skipped = decode_stored(pod.annotations.get(names.SKIPPED_RULES), _Skipped, None)
    return skipped.skip_rules if skipped else []
