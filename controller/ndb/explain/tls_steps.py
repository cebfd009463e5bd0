"""The rounds of a change of TLS, for `kubestage plan`."""

from itertools import pairwise

from controller.ndb import tls_choice
from controller.ndb.context import NdbContext
from controller.ndb.decide import planning
from controller.ndb.plan.stored import Plan
from controller.ndb.tls import rounds
from controller.runtime import Step


def later_plans(ctx: NdbContext, plan: Plan) -> list[Plan]:
    """The plans that will follow `plan` by themselves, one for each further round."""
    route = tls_choice.wanted(ctx, plan.spec, ctx.plan, plan.host_suffix).route
    plans = [plan]
    for tls in route.rounds_after(plan.tls):
        plans.append(planning.with_tls(planning.completed(plans[-1]).but(old_files={}), tls))
    return plans[1:]


def headings(ctx: NdbContext, plans: list[Plan]) -> list[list[Step]]:
    """For each plan but the first, which is the stored one, the step that says what its round does."""
    states = [plan.tls for plan in plans]
    if states[0] == states[1] and plans[0].earlier_tls:
        states[0] = plans[0].earlier_tls[-1]  # This round is under way.
    texts = [rounds.describe(before, after) for before, after in pairwise(states)]
    total, steps = sum(map(bool, texts)), list[list[Step]]()
    for text in texts:
        number = sum(map(len, steps)) + 1
        steps.append(
            [Step("update", "NdbCluster", ctx.name, f"TLS, round {number} of {total}: {text}")]
            if text
            else []
        )
    return steps


def for_sql_servers(ctx: NdbContext, plan: Plan) -> list[Step]:
    is_renewed = ctx.facts("sql") and tls_choice.for_sql_servers(ctx, plan.spec, plan.host_suffix).entries
    if not (plan.tls.sql and is_renewed):
        return []
    reason = "a new certificate, which the SQL servers load without a restart"
    return [Step("update", "Secret", ctx.names.sql_certificate_secret, reason)]
