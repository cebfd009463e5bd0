"""The user's consent to downtime or to a loss of data. It covers one rollout.

The status asks for a numbered value, such as `downtime@3`, and the number rises when the consent is spent.
A value without a number counts only if the annotation was removed after the last consent was spent.
"""

from controller.ndb.names import ALLOW_DISRUPTION, Names, NodeType
from controller.ndb.plan import Plan
from controller.ndb.spec import Requests

DOWNTIME = "downtime"
DATA_LOSS = "data-loss"


def covers(plan: Plan, requests: Requests, cost: str) -> bool:
    kind, has_number, number = requests.allowed_disruption.partition("@")
    is_fresh = number == str(plan.next_consent) if has_number else not plan.consent_spent
    return is_fresh and kind in (cost, DATA_LOSS)


def command(names: Names, plan: Plan, cost: str) -> str:
    return names.annotate_command(ALLOW_DISRUPTION, f"{cost}@{plan.next_consent}")


def used_on(plan: Plan, node_type: NodeType) -> Plan:
    """Stored before the first pod goes, so that the consent is spent once these nodes are done."""
    return plan.but(consent_used_on=node_type)


def spent(plan: Plan, requests: Requests) -> Plan:
    """After this the annotation, as it stands, allows nothing."""
    if not requests.allowed_disruption and plan.consent_used_on is None:
        return plan
    number = requests.allowed_disruption.partition("@")[2]
    given = int(number) if number.isdecimal() and len(number) < 10 else 0
    last = plan.next_consent if plan.consent_used_on else plan.next_consent - 1
    return plan.but(next_consent=max(last, given) + 1, consent_spent=True, consent_used_on=None)


def renewed(plan: Plan, requests: Requests) -> Plan:
    """Once the annotation is removed, the next value is a new decision."""
    return plan.but(consent_spent=False) if plan.consent_spent and not requests.allowed_disruption else plan
