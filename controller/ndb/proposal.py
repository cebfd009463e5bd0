"""Works out the next plan from the NdbCluster, or the reasons why its spec is refused."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from controller.kube.resources import (
    PERSISTENT_VOLUME_CLAIMS,
    SECRETS,
)
from controller.ndb import dry_runs, passwords, tls_choice
from controller.ndb.api import init_scripts
from controller.ndb.api.names import PASSWORD_KEY, NodeType
from controller.ndb.api.spec import NdbCluster, Spec
from controller.ndb.checks import tls_rules, validation
from controller.ndb.context import NdbContext
from controller.ndb.decide import allowed_changes, data_loss, default_claims, planning, reserved, volumes
from controller.ndb.decide.planning import Wanted
from controller.ndb.decide.takeover import Takeover
from controller.ndb.manifests import config_map
from controller.ndb.plan import inputs
from controller.ndb.plan.stored import Plan, Tls, digest
from controller.ndb.state.observed import read_claim
from controller.runtime import Sensitive
from informers import (
    BadRequest,
    Forbidden,
    Invalid,
    MalformedObject,
)

_REJECTED = "plan that the API server rejected"
_REJECTED_AT = "time of that rejection"
# A policy may be lifted at any time. This is just under the period of the health check, which starts a sync.
_REJECTION_LASTS = timedelta(seconds=25)


@dataclass(frozen=True)
class Proposal:
    """A new plan, or the reasons for refusing the spec. With neither, the stored plan is up to date."""

    plan: Plan | None = None
    refusals: tuple[str, ...] = ()
    #: Encryption keys that the plan names. They must be stored before the plan is.
    keys: passwords.Values = field(default_factory=dict)
    #: The same for certificates.
    certificates: passwords.Values = field(default_factory=dict)

    @property
    def refusal(self) -> str:
        return "\n".join(self.refusals)


def live_spec(ctx: NdbContext) -> Spec | None:
    try:
        return ctx.object.view(NdbCluster).spec
    except MalformedObject:
        return None


def first_proposal(ctx: NdbContext) -> Proposal:
    """The plan for a cluster that has none: read from its objects if it runs, else made from its spec."""
    if ctx.unreadable_plan:
        return Proposal(refusals=(ctx.unreadable_plan,))
    wanted, keys, problems = _look_up(ctx, None)
    if wanted is None:
        return Proposal(refusals=tuple(problems))
    if rejected := dry_runs.rejected_clients(ctx, wanted.spec) + dry_runs.rejected_services(
        ctx, None, wanted.spec
    ):
        return Proposal(refusals=tuple(rejected))
    observed = ctx.observed
    if any(nodes.stateful_set for nodes in observed.values()):
        takeover = Takeover(ctx.names, wanted, ctx.config, observed, ctx.was_up, ctx.password_copies)
        if obstacle := takeover.obstacle():
            return Proposal(refusals=(obstacle,))
        plan = takeover.plan()
        return Proposal(plan, keys=takeover.keys() or {name: keys[name] for name in plan.keys & keys.keys()})
    problems = validation.problems(ctx.name, wanted.spec, ctx.requests.unchecked) + problems
    if problems:
        return Proposal(refusals=tuple(problems))
    plan = planning.first_plan(wanted)
    problems = validation.size_problems(plan) or reserved.refusals(ctx.names, plan, ctx.settings)
    problems += tls_rules.refusals(plan, None, has_data=tls_choice.has_data(ctx))
    problems = problems or dry_runs.rejected_pods(ctx, plan, NodeType)
    return Proposal(refusals=tuple(problems)) if problems else _accepted(ctx, plan, None, keys)


def next_proposal(
    ctx: NdbContext, copies: passwords.Values | None = None, *, to_check: bool = False
) -> Proposal:
    """The next plan, or why the spec is refused. It is empty if nothing changed, and costs no request.

    `copies` replaces the stored passwords and encryption keys, for a caller that has not stored them yet.
    A caller that goes on to `dry_run_checked` passes `to_check`, and is then given a rejected plan again in time.
    """
    plan = ctx.plan
    wanted, keys, problems = _look_up(ctx, plan, copies)
    if wanted is None:
        return Proposal(refusals=tuple(problems))
    if not problems and planning.is_planned(plan, wanted):
        return Proposal()
    running = plan if plan.started else None
    if problems := validation.problems(ctx.name, wanted.spec, ctx.requests.unchecked, running) + problems:
        return Proposal(refusals=tuple(problems))
    proposed = _successor(ctx, wanted, keys, to_check=to_check)
    if proposed.refusals and _renewal_needs_consent(ctx, wanted):
        rest = replace(wanted, tls=plan.tls)
        if not planning.is_planned(plan, rest):
            without_renewal = _successor(ctx, rest, keys, to_check=to_check)
            return without_renewal if without_renewal.plan else proposed
    return proposed


def _renewal_needs_consent(ctx: NdbContext, wanted: Wanted) -> bool:
    """Whether the only copy of the data would restart for a certificate that no change of the spec asks for."""
    plan, tls = ctx.plan, wanted.tls
    is_renewal = tls != plan.tls and (tls.mode, tls.sql) == (plan.tls.mode, plan.tls.sql)
    is_unasked = is_renewal and wanted.spec.tls == plan.spec.tls
    return plan.spec.redundancy_level == 1 and is_unasked and ctx.is_usable(plan.tls)


def _successor(ctx: NdbContext, wanted: Wanted, keys: passwords.Values, *, to_check: bool) -> Proposal:
    plan, observed = ctx.plan, ctx.observed
    data = observed[NodeType.DATA].stateful_set
    bound = [claim.ordinal for claim in observed[NodeType.DATA].claims if claim.bound]
    successor = planning.next_plan(plan, wanted, data_pods=data.replicas if data else 0, volumes=bound)
    problems = validation.size_problems(successor) + tls_rules.refusals(successor, plan, has_data=True)
    problems = problems or allowed_changes.refusals(plan, successor, ctx.object, observed)
    problems = problems or reserved.refusals(ctx.names, successor, ctx.settings)
    rejected = ctx.recall(_REJECTED, dict[str, list[str]]) or {}
    if not (to_check and rejected and _is_rejection_old(ctx)):
        problems = problems or rejected.get(digest(successor.encode()), [])
    return Proposal(refusals=tuple(problems)) if problems else _accepted(ctx, successor, plan, keys)


def _accepted(ctx: NdbContext, plan: Plan, before: Plan | None, keys: passwords.Values) -> Proposal:
    tls = tls_choice.wanted(ctx, plan.spec, before, plan.host_suffix)
    is_named = tls.route.goal.certificate in plan.tls.numbers
    return Proposal(plan, keys=keys, certificates=tls.entries if is_named else {})


def _is_rejection_old(ctx: NdbContext) -> bool:
    rejected_at = ctx.recall(_REJECTED_AT, datetime)
    return rejected_at is not None and abs(ctx.now() - rejected_at) >= _REJECTION_LASTS


def dry_run_checked(ctx: NdbContext, proposal: Proposal) -> Proposal:
    """The proposal, unless a dry run shows that the API server would reject what it changes."""
    successor = proposal.plan
    if successor is None:
        return proposal
    changed = [node_type for node_type in NodeType if _changes_objects(ctx.plan, successor, node_type)]
    problems = dry_runs.rejected_pods(ctx, successor, changed)
    if successor.spec.ndb_clients != ctx.plan.spec.ndb_clients:
        problems += dry_runs.rejected_clients(ctx, successor.spec)
    problems += dry_runs.rejected_services(ctx, ctx.plan.spec, successor.spec)
    ctx.remember(_REJECTED, {digest(successor.encode()): problems} if problems else None)
    ctx.remember(_REJECTED_AT, ctx.now() if problems else None)
    # These are not remembered, since they can be fixed without changing the spec.
    problems = problems or [
        problem for node_type in changed for problem in _obstacles_to_move(ctx, successor, node_type)
    ]
    return Proposal(refusals=tuple(problems)) if problems else proposal


def _changes_objects(plan: Plan, successor: Plan, node_type: NodeType) -> bool:
    same_pods = inputs.template_sources(successor, node_type) == inputs.template_sources(plan, node_type)
    return not same_pods or not volumes.same(successor.spec.claim(node_type), plan.spec.claim(node_type))


def _obstacles_to_move(ctx: NdbContext, successor: Plan, node_type: NodeType) -> Iterator[str]:
    """Problems that would keep the first node down after its move onto a claim, and can be found beforehand."""
    if node_type not in successor.moving or node_type in ctx.plan.moving:
        return
    field = f"spec.{node_type.field}.pvcSpec"
    # Read by name, since a StatefulSet takes a claim of that name whatever its labels are.
    names = [ctx.names.claim(node_type, ordinal) for ordinal in range(successor.spec.count(node_type))]
    if existing := [name for name in names if ctx.read(PERSISTENT_VOLUME_CLAIMS, name)]:
        yield f"{field}: the nodes would start on {data_loss.describe_leftover_claims(ctx.names, existing)}"
        return
    sample = {"metadata": {"name": names[0]}, "spec": successor.spec.claim(node_type)}
    try:
        admitted = read_claim(ctx.check(PERSISTENT_VOLUME_CLAIMS, sample))
    except (Invalid, BadRequest, Forbidden) as error:
        yield f"{field}: the API server rejects the claim: {error}"
        return
    if "storageClassName" not in admitted.spec:
        yield f"{field}: there is no default storage class; name a class in storageClassName, or make one the default"


def root_password_problem(ctx: NdbContext, secret: str, password: Sensitive) -> str:
    """Why root's password is refused, or empty. A password that root already has is never refused."""
    is_taken_over = ctx.was_up and ctx.child(SECRETS, ctx.names.applied_secret) is None
    if is_taken_over or ctx.password_copies.get(passwords.APPLIED_ROOT) == password:
        return ""
    problem = validation.root_password_problem(password)
    return problem and f"the password in Secret {secret} {problem}"


def _look_up(
    ctx: NdbContext, plan: Plan | None, copies: passwords.Values | None = None
) -> tuple[Wanted | None, passwords.Values, list[str]]:
    """Resolves the spec's references. Returns what is wanted, any new encryption key, and the problems found."""
    try:
        spec = ctx.object.view(NdbCluster).spec
    except MalformedObject as error:
        return None, {}, [error.problem.replace("`$.", "`")]
    problems: list[str] = []
    spec, sized = default_claims.resolve(spec, plan, ctx.observed, throwaway=ctx.requests.throwaway)
    if name := spec.mysql_node.root_password_secret_name:
        root = _password(ctx, "mysqlNode.rootPasswordSecretName", name, problems)
        if root and (problem := root_password_problem(ctx, name, root)):
            problems.append(f"spec.mysqlNode.rootPasswordSecretName: {problem}")
    keys: passwords.Values = {}
    key_name = ""
    if spec.tde_secret_name and (key := _password(ctx, "tdeSecretName", spec.tde_secret_name, problems)):
        known = ctx.password_copies | (copies or {})
        key_name = passwords.name_for(key, known, plan.last_key if plan else 0)
        if key_name not in known:
            keys[key_name] = key
            if problem := passwords.key_problem(key):
                problems.append(
                    f"spec.tdeSecretName: the password in Secret {spec.tde_secret_name} {problem}"
                )
    host_suffix = f".svc.{ctx.settings.cluster_domain}".rstrip(".")
    wanted = Wanted(
        generation=ctx.object.generation,
        spec=spec,
        requests=ctx.requests,
        host_suffix=host_suffix,
        key=key_name,
        sized=sized,
        tls=_tls(ctx, spec, plan, plan.host_suffix if plan else host_suffix, problems),
        init_scripts=_init_scripts(ctx, spec, problems),
    )
    return wanted, keys, problems


def _tls(ctx: NdbContext, spec: Spec, plan: Plan | None, host_suffix: str, problems: list[str]) -> Tls:
    if plan is None and any(nodes.stateful_set for nodes in ctx.observed.values()):
        return Tls()  # A takeover reads it from the pods.
    wanted = tls_choice.wanted(ctx, spec, plan, host_suffix)
    problems += wanted.problems
    is_running = plan is not None and (plan.started or ctx.nodes(NodeType.MANAGEMENT).ready)
    serving = {pod.tls for pod in ctx.nodes(NodeType.DATA).ready}
    return wanted.route.next_for(plan, serving) if plan and is_running else wanted.route.goal


def _password(ctx: NdbContext, field: str, secret: str, problems: list[str]) -> Sensitive | None:
    value = ctx.secret(secret, PASSWORD_KEY)
    if not value:
        problems.append(
            f"spec.{field}: there is no Secret {secret!r} with a value for the key {PASSWORD_KEY!r}"
        )
    return value


def _init_scripts(ctx: NdbContext, spec: Spec, problems: list[str]) -> dict[str, tuple[str, ...]]:
    scripts = {}
    for entry, keys in sorted(spec.mysql_node.init_scripts.items()):
        resource, name = init_scripts.source(entry)
        found = ctx.referenced(resource, name)
        if found is None:
            problems.append(f"spec.mysqlNode.initScripts: there is no {resource.kind} {name!r}")
            continue
        present = config_map.keys_of(found)
        for missing in sorted(set(keys or ()) - set(present)):
            problems.append(f"spec.mysqlNode.initScripts: {resource.kind} {name!r} has no key {missing!r}")
        if chosen := tuple(sorted(set(keys or present))):
            scripts[entry] = chosen
    return scripts
