"""The PodTransitionRule's spec."""

from dataclasses import dataclass
from typing import Annotated, Literal

from controller.collaset.api.fields import Json, LabelSelector, Share, about
from controller.collaset.api.webhook_spec import Webhook
from informers import InvalidSelector, MalformedObject, Object, Selector, View

Stage = Literal["PreCheck", "PostCheck"]


class AvailablePolicy(View, frozen=True):
    """Limits how many of the selected pods are unavailable at once."""

    max_unavailable_value: Annotated[Share | None, about("A number, or a percentage rounded up.")] = None
    min_available_value: Annotated[Share | None, about("A number, or a percentage rounded down.")] = None
    max_unavailable_policy: Annotated[Json | None, about("Not implemented: it holds the pods.")] = None
    min_available_policy: Annotated[Json | None, about("Not implemented: it holds the pods.")] = None
    # Release 0.1.0 stored these two names. Without them here, the API server would prune them from such a rule.
    max_unavailable_func: Annotated[Json | None, about("The same as maxUnavailablePolicy.")] = None
    min_available_func: Annotated[Json | None, about("The same as minAvailablePolicy.")] = None


class LabelCheck(View, frozen=True):
    """Holds a pod until its labels match."""

    requires: LabelSelector


class Filter(View, frozen=True):
    """Picks the pods that the rule holds. A budget still counts all selected pods."""

    label_selector: LabelSelector | None = None


class RuleSpec(View, frozen=True):
    """One thing that must be so before a pod moves on."""

    name: Annotated[str, about("Names the rule in messages.")] = ""
    disabled: Annotated[bool, about("A disabled rule holds nothing.")] = False
    stage: Annotated[Stage, about("Before the pod is drained, or before it gets traffic again.")] = "PreCheck"
    conditions: Annotated[tuple[str, ...], about("None is defined, so a rule with any holds no pod.")] = ()
    filter: Filter = Filter()
    available_policy: AvailablePolicy | None = None
    label_check: LabelCheck | None = None
    webhook: Webhook | None = None


class RuleSetSpec(View, frozen=True):
    """Rules for the pods that a selector picks."""

    selector: LabelSelector | None = None
    rules: Annotated[tuple[RuleSpec, ...], about("All must pass.")] = ()


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    stage: Stage
    filter: Selector | None = None
    budget: AvailablePolicy | None = None
    requires: Selector | None = None
    #: Why the rule can never pass, if it cannot.
    unusable: str = ""
    webhook: Webhook | None = None


@dataclass(frozen=True)
class RuleSet:
    name: str
    selector: Selector | None
    rules: tuple[Rule, ...]
    #: The names of the rules that hold no pod because they have `conditions`.
    conditional: tuple[str, ...] = ()


class _Body(View, frozen=True):
    spec: RuleSetSpec = RuleSetSpec()


class _SelectorOnly(View, frozen=True):
    selector: LabelSelector | None = None


class _SelectorBody(View, frozen=True):
    spec: _SelectorOnly = _SelectorOnly()


def rule_set_of(obj: Object) -> RuleSet:
    """Parses a PodTransitionRule. An invalid one holds its pods, since it may be all that limits a rollout."""
    selector: Selector | None = Selector()
    conditional: tuple[str, ...] = ()
    try:
        selector = _compiled(obj.view(_SelectorBody).spec.selector)
        enabled = [spec for spec in obj.view(_Body).spec.rules if not spec.disabled]
        # Conditions are Go functions that a build of Kuperator registers, and its releases register none.
        conditional = tuple(spec.name for spec in enabled if spec.conditions)
        rules = tuple(_rule(spec, enabled) for spec in enabled if not spec.conditions)
    except (MalformedObject, InvalidSelector) as error:
        rules = (Rule("", "PreCheck", unusable=f"its spec is invalid: {error}"),)
    return RuleSet(obj.name, None if obj.deleting else selector, rules, conditional)


def _compiled(selector: LabelSelector | None) -> Selector | None:
    return None if selector is None else selector.compiled()


def _rule(spec: RuleSpec, rules: list[RuleSpec]) -> Rule:
    requires = _compiled(spec.label_check.requires if spec.label_check else None)
    narrowed = _compiled(spec.filter.label_selector)
    return Rule(
        spec.name, spec.stage, narrowed, spec.available_policy, requires, _unusable(spec, rules), spec.webhook
    )


def _unusable(spec: RuleSpec, rules: list[RuleSpec]) -> str:
    remedy = "is not implemented; disable or remove the rule"
    policy = spec.available_policy
    if spec.webhook and not spec.webhook.client_config.url:
        return "its webhook has no clientConfig.url"
    if spec.webhook and sum(other.name == spec.name for other in rules if other.webhook) > 1:
        return "another webhook rule has the same name"
    if policy is not None and (
        policy.max_unavailable_policy
        or policy.min_available_policy
        or policy.max_unavailable_func
        or policy.min_available_func
    ):
        return f"an availablePolicy given as a function {remedy}"
    if policy is not None and policy.max_unavailable_value is None and policy.min_available_value is None:
        return "availablePolicy has neither maxUnavailableValue nor minAvailableValue"
    if policy is None and spec.label_check is None and spec.webhook is None:
        return "it has neither availablePolicy, labelCheck nor webhook"
    return ""
