"""The order in which outdated pods get their turn."""

from collections.abc import Collection

from controller.collaset.api.pods import Pod
from controller.collaset.decide.pod import transition_rules
from controller.collaset.decide.rollout import Change, Rollout
from controller.collaset.state.set_state import SetState


def in_order(rollout: Rollout, changes: Collection[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: rollout.order(change.instance))


def is_held(state: SetState, pod: Pod) -> bool:
    """Whether a rule holds the pod for something other than a budget, such as a label that a person sets."""
    return any(not hold.for_budget for hold in transition_rules.holds(pod, "PreCheck", state.rule_sets))


def unheld_first(rollout: Rollout, changes: list[Change]) -> list[Change]:
    return sorted(in_order(rollout, changes), key=lambda change: is_held(rollout.state, change.pod))
