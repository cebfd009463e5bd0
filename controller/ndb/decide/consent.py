"""The user's consent to downtime or to a loss of data. It covers one rollout of one node type.

The status asks for a numbered value, such as `downtime@3`, and the number rises when the consent is spent.
A value without a number counts only if the annotation was removed after the last consent was spent.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from controller.ndb.api.names import ALLOW_DISRUPTION, Names, NodeType
from controller.ndb.api.spec import Requests
from controller.ndb.plan.stored import Plan

# The kinds of consent for the data nodes.
DOWNTIME = "downtime"
DATA_LOSS = "data-loss"
# The kind for the SQL servers. It is separate, so that consent for one node type never covers the other.
SQL_DATA_LOSS = "sql-data-loss"

_COSTS_COVERED = {DOWNTIME: (DOWNTIME,), DATA_LOSS: (DOWNTIME, DATA_LOSS), SQL_DATA_LOSS: (SQL_DATA_LOSS,)}

# An unused consent lapses after this long, which leaves time to annotate first and apply the change next.
LONGEST_IDLE = timedelta(minutes=1)


def unspent(plan: Plan, requests: Requests) -> str:
    """The kind of consent that the annotation gives now, or empty if there is none or it is spent."""
    kind, has_number, number = requests.allowed_disruption.partition("@")
    is_fresh = number == str(plan.next_consent) if has_number else not plan.consent_spent
    return kind if is_fresh and kind in _COSTS_COVERED else ""


def covers(plan: Plan, requests: Requests, cost: str) -> bool:
    return cost in _COSTS_COVERED.get(unspent(plan, requests), ())


def command(names: Names, plan: Plan, cost: str) -> str:
    return names.annotate_command(ALLOW_DISRUPTION, f"{cost}@{plan.next_consent}")


def used_on(plan: Plan, node_type: NodeType, servers: Iterable[str] = ()) -> Plan:
    """Records which nodes use the consent. Store it before the first pod is deleted, so that it is spent afterwards."""
    return plan.but(consent_used_on=node_type, consent_servers=tuple(servers), consent_idle_since=None)


def spent(plan: Plan, requests: Requests) -> Plan:
    """The plan with the consent marked as spent, so that the annotation's current value allows nothing more."""
    if not requests.allowed_disruption and plan.consent_used_on is None:
        return plan
    number = requests.allowed_disruption.partition("@")[2]
    given = int(number) if number.isdecimal() and len(number) < 10 else 0
    last = plan.next_consent if plan.consent_used_on else plan.next_consent - 1
    return plan.but(
        next_consent=max(last, given) + 1,
        consent_spent=True,
        consent_used_on=None,
        consent_servers=(),
        consent_idle_since=None,
    )


def reviewed(plan: Plan, requests: Requests, now: datetime) -> Plan:
    """Spends a consent that was idle for too long. Once the annotation is removed, a new one counts again."""
    if not requests.allowed_disruption:
        return plan.but(consent_spent=False, consent_idle_since=None)
    if plan.consent_idle_since and now - plan.consent_idle_since >= LONGEST_IDLE:
        return spent(plan, requests)
    return plan


def spent_by_new_spec(successor: Plan, requests: Requests) -> Plan:
    """Spends an unused, numbered consent for SQL servers, since a new spec may lose more than the user was shown."""
    is_answer = "@" in requests.allowed_disruption and covers(successor, requests, SQL_DATA_LOSS)
    return spent(successor, requests) if is_answer and not successor.consent_servers else successor
