"""Works out which certificates a cluster should have: the user's, those that it has, or new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from controller.ndb import passwords
from controller.ndb.api.names import (
    RENEW_CERTIFICATES,
    REPLACE_AUTHORITY,
    REPLACE_SQL_AUTHORITY,
    Names,
    NodeType,
)
from controller.ndb.api.spec import Spec
from controller.ndb.api.tls_spec import SqlTls, Use
from controller.ndb.checks import tls_rules, validation
from controller.ndb.context import NdbContext
from controller.ndb.plan.stored import Plan, Tls
from controller.ndb.tls import certificates, fitness, store
from controller.ndb.tls.certificates import Facts, Identity, Requested
from controller.ndb.tls.rounds import Route

# No rollout should begin that the certificate may not outlast.
_LEAST_LIFE = timedelta(days=1)
_FIELDS = {"nodes": "spec.tls.secretName", "sql": "spec.mysqlNode.tls.secretName"}
_REPLACEMENTS = {"nodes": REPLACE_AUTHORITY, "sql": REPLACE_SQL_AUTHORITY}


@dataclass(frozen=True)
class Choice:
    """A certificate to use, or the problem that leaves none."""

    number: int = 0
    #: The facts of all certificates of this use, the chosen one included.
    facts: Mapping[int, Facts] = field(default_factory=dict)
    #: Its entries, if it is yet to be stored.
    entries: passwords.Values = field(default_factory=dict)
    problem: str = ""


@dataclass(frozen=True)
class Wanted:
    route: Route
    #: These must be stored before a plan names them.
    entries: passwords.Values
    problems: list[str]


def wanted(ctx: NdbContext, spec: Spec, plan: Plan | None, host_suffix: str) -> Wanted:
    is_on = _is_on(ctx, spec, plan)
    nodes = (
        _choose(ctx, "nodes", spec.tls.secret_name, (), plan) if is_on else Choice(facts=ctx.facts("nodes"))
    )
    problems = [nodes.problem]
    if spec.mysql_node.tls.secret_name:
        problems.append(for_sql_servers(ctx, spec, host_suffix).problem)
    sql = is_on or spec.mysql_node.tls != SqlTls()
    goal = Tls("required" if is_on else "off", nodes.number, sql=sql)
    if nodes.problem:
        goal = plan.tls if plan else Tls()
    return Wanted(Route(goal, nodes.facts, ctx.now()), nodes.entries, list(filter(None, problems)))


def for_sql_servers(ctx: NdbContext, spec: Spec, host_suffix: str) -> Choice:
    names = [*_service_names(ctx.names, host_suffix), *spec.mysql_node.tls.dns_names]
    return _choose(ctx, "sql", spec.mysql_node.tls.secret_name, tuple(dict.fromkeys(names)), None)


def has_data(ctx: NdbContext) -> bool:
    return any(claim.bound for claim in ctx.nodes(NodeType.DATA).claims)


def _is_on(ctx: NdbContext, spec: Spec, plan: Plan | None) -> bool:
    if spec.tls.enabled is not None:
        return spec.tls.enabled
    if spec.tls.secret_name:
        return True
    if plan is not None:
        return plan.tls.mode != "off"
    # A manifest that once made this cluster must bring it back on its volumes.
    had_own_options = any(tls_rules.my_cnf_problems(spec)) and not ctx.certificates.entries
    return not (has_data(ctx) and (tls_rules.is_too_old(spec.image) or had_own_options))


def _choose(ctx: NdbContext, use: Use, secret: str, dns_names: tuple[str, ...], plan: Plan | None) -> Choice:
    facts = ctx.facts(use)
    stored = {number: each for number, each in ctx.certificates.identities(use).items() if number in facts}
    # If the store was lost, running pods still have the numbers that the plan names.
    named = (number for tls in ((plan.tls, *plan.earlier_tls) if plan else ()) for number in tls.numbers)
    number = max([0, *ctx.certificates.numbers(use), *named]) + 1
    if secret:
        identity, problem = _users(ctx, use, secret, dns_names)
        if identity is None:
            return Choice(facts=facts, problem=f"{_FIELDS[use]}: {problem}")
    else:
        identity = _ours(ctx, use, stored, dns_names)
    if same := [known for known, each in stored.items() if each == identity]:
        return Choice(same[-1], facts)
    with_new = ctx.facts(use, stored | {number: identity})
    if with_new[number].expires - ctx.now() < _LEAST_LIFE:
        return Choice(
            facts=facts, problem=f"{_FIELDS[use]}: in Secret {secret}, the certificate expires within a day"
        )
    return Choice(number, with_new, store.entries_of(use, number, identity))


def _users(ctx: NdbContext, use: Use, secret: str, dns_names: tuple[str, ...]) -> tuple[Identity | None, str]:
    if not validation.is_object_name(secret) or secret in ctx.names.tls_secrets:
        return None, f"{secret[:80]!r} is not a name that a Secret of yours can have"
    values = []
    for key in ("tls.crt", "tls.key", "ca.crt"):
        if not (value := ctx.secret(secret, key)):
            return None, f"there is no Secret {secret!r} with a value for the key {key!r}"
        values.append(value)
    identity, now = Identity(*values), ctx.now()
    problem = ctx.computed(
        f"fitness of {secret} for {use}", str, lambda: fitness.problem(identity, dns_names, now)
    )
    return (None, f"in Secret {secret}, {problem}") if problem else (identity, "")


def _ours(ctx: NdbContext, use: Use, stored: Mapping[int, Identity], dns_names: tuple[str, ...]) -> Identity:
    """The newest certificate that the operator made, or its successor if one is due or asked for."""
    notes, now = ctx.object.annotations, ctx.now()
    requested = Requested(notes.get(RENEW_CERTIFICATES, ""), notes.get(_REPLACEMENTS[use], ""))
    like = None
    if newest := max((number for number, each in stored.items() if each.authority_key), default=0):
        facts = ctx.facts(use)[newest]
        # A removed annotation keeps its last value, so removing it changes nothing.
        last = facts.requested
        requested = Requested(requested.renewal or last.renewal, requested.replacement or last.replacement)
        if requested == last and now < facts.renewal_due and facts.dns_names == dns_names:
            return stored[newest]
        if (
            requested.replacement == last.replacement
            and now + certificates.LIFETIME <= facts.authority_expires
        ):
            like = stored[newest]
    return ctx.computed(
        f"certificate for {use} after number {newest}",
        Identity,
        lambda: certificates.issue(dns_names, requested, now, like),
    )


def _service_names(names: Names, host_suffix: str) -> list[str]:
    """The names of both Services, from anywhere in the Kubernetes cluster, and of each pod."""
    endings = [f".{names.namespace}.svc", f".{names.namespace}{host_suffix}", f".{names.namespace}", ""]
    governing = names.workload(NodeType.SQL)
    services = [
        service + ending for service in (names.ready_service(NodeType.SQL), governing) for ending in endings
    ]
    # OpenSSL ignores a wildcard that only one label follows.
    return [*services, *(f"*.{governing}{ending}" for ending in endings if ending), "localhost"]
