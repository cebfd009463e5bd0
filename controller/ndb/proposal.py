"""What the resource asks for beyond the stored plan: a next plan, or the reasons why there is none."""

from dataclasses import dataclass, field

from controller.kube.resources import CONFIG_MAPS, PODS, STATEFUL_SETS
from controller.ndb import (
    config_map,
    inputs,
    manifests,
    passwords,
    planning,
    transitions,
    validation,
    volumes,
)
from controller.ndb.context import NdbContext
from controller.ndb.names import PASSWORD_KEY, NodeType
from controller.ndb.plan import Plan, digest
from controller.ndb.planning import Wanted
from controller.ndb.spec import NdbCluster, Spec
from controller.ndb.takeover import Takeover
from controller.runtime import Sensitive
from informers import AlreadyExists, ApiError, MalformedObject, Manifest, Resource
from informers.errors import BadRequest, Forbidden, Invalid

_REJECTED = "plan that the API server rejected"


@dataclass(frozen=True)
class Proposal:
    """With neither a plan nor refusals, the stored plan is what is wanted."""

    plan: Plan | None = None
    refusals: tuple[str, ...] = ()
    #: Keys that the plan names, and that must be stored before it is.
    keys: passwords.Values = field(default_factory=dict)

    @property
    def refusal(self) -> str:
        return "\n".join(self.refusals)


def live_spec(ctx: NdbContext) -> Spec | None:
    try:
        return ctx.object.view(NdbCluster).spec
    except MalformedObject:
        return None


def first(ctx: NdbContext) -> Proposal:
    """The plan for a cluster that has none: read from its objects if it runs, else made from its spec."""
    if ctx.unreadable_plan:
        return Proposal(refusals=(ctx.unreadable_plan,))
    wanted, keys, problems = _look_up(ctx, None)
    if wanted is None:
        return Proposal(refusals=tuple(problems))
    observed = ctx.observed
    if any(nodes.stateful_set for nodes in observed.values()):
        takeover = Takeover(ctx.names, wanted, ctx.config, observed, ctx.was_up)
        if obstacle := takeover.obstacle():
            return Proposal(refusals=(obstacle,))
        plan = takeover.plan()
        return Proposal(plan, keys=takeover.keys() or {name: keys[name] for name in plan.keys & keys.keys()})
    problems = validation.problems(ctx.name, wanted.spec, ctx.requests.unchecked) + problems
    return (
        Proposal(refusals=tuple(problems)) if problems else Proposal(planning.first_plan(wanted), keys=keys)
    )


def following(ctx: NdbContext, copies: passwords.Values | None = None) -> Proposal:
    """What should follow `ctx.plan`. It costs no request. `copies` are keys that are not stored yet."""
    plan = ctx.plan
    wanted, keys, problems = _look_up(ctx, plan, copies)
    if wanted is None:
        return Proposal(refusals=tuple(problems))
    if not problems and planning.is_planned(plan, wanted):
        return Proposal()
    running = plan if plan.started else None
    if problems := validation.problems(ctx.name, wanted.spec, ctx.requests.unchecked, running) + problems:
        return Proposal(refusals=tuple(problems))
    observed = ctx.observed
    data = observed[NodeType.DATA].stateful_set
    bound = [claim.ordinal for claim in observed[NodeType.DATA].claims if claim.bound]
    successor = planning.next_plan(plan, wanted, data_pods=data.replicas if data else 0, volumes=bound)
    problems = transitions.refusals(plan, successor, ctx.requests, observed)
    rejected = ctx.recall(_REJECTED, dict[str, list[str]]) or {}
    problems = problems or rejected.get(digest(successor.encode()), [])
    return Proposal(refusals=tuple(problems)) if problems else Proposal(successor, keys=keys)


def tried(ctx: NdbContext, proposal: Proposal) -> Proposal:
    """The proposal, unless a dry run shows that the API server would reject what it changes."""
    successor = proposal.plan
    if successor is None:
        return proposal
    problems = []
    for node_type in NodeType:
        same_pods = inputs.template_sources(successor, node_type) == inputs.template_sources(
            ctx.plan, node_type
        )
        if same_pods and volumes.same(successor.spec.claim(node_type), ctx.plan.spec.claim(node_type)):
            continue
        stateful_set = manifests.stateful_set(ctx.names, successor, node_type, ctx.settings, 1)
        pod = manifests.sample_pod(ctx.names, successor, node_type, ctx.settings)
        error = dry_run(ctx, STATEFUL_SETS, stateful_set) or dry_run(ctx, PODS, pod)
        # Being forbidden may come of a quota that the old pod still uses, which is no fault of the spec.
        if isinstance(error, Invalid | BadRequest):
            problems.append(f"spec.{node_type.field}: the API server rejects it: {error}")
    ctx.remember(_REJECTED, {digest(successor.encode()): problems} if problems else None)
    return Proposal(refusals=tuple(problems)) if problems else proposal


def dry_run(ctx: NdbContext, resource: Resource, manifest: Manifest) -> ApiError | None:
    try:
        ctx.check(resource, manifest)
    except AlreadyExists:
        return None  # The name is looked at last, so all else was in order.
    except (Invalid, BadRequest, Forbidden) as error:
        return error
    return None


def _look_up(
    ctx: NdbContext, plan: Plan | None, copies: passwords.Values | None = None
) -> tuple[Wanted | None, passwords.Values, list[str]]:
    """The spec with what it refers to, its key, and the references that do not resolve."""
    try:
        spec = ctx.object.view(NdbCluster).spec
    except MalformedObject as error:
        return None, {}, [str(error).partition(": ")[2].replace("`$.", "`")]
    problems: list[str] = []
    if name := spec.mysql_node.root_password_secret_name:
        _password(ctx, "mysqlNode.rootPasswordSecretName", name, problems)
    keys: passwords.Values = {}
    key_name = ""
    if spec.tde_secret_name and (key := _password(ctx, "tdeSecretName", spec.tde_secret_name, problems)):
        known = ctx.copies | (copies or {})
        key_name = passwords.name_for(key, known, plan.last_key if plan else 0)
        if key_name not in known:
            keys[key_name] = key
            if problem := passwords.key_problem(key):
                problems.append(
                    f"spec.tdeSecretName: the password in Secret {spec.tde_secret_name} {problem}"
                )
    wanted = Wanted(
        generation=ctx.object.generation,
        spec=spec,
        requests=ctx.requests,
        host_suffix=f".svc.{ctx.settings.cluster_domain}".rstrip("."),
        key=key_name,
        init_scripts=_init_scripts(ctx, spec, problems),
    )
    return wanted, keys, problems


def _password(ctx: NdbContext, field: str, secret: str, problems: list[str]) -> Sensitive | None:
    value = ctx.secret(secret, PASSWORD_KEY)
    if not value:
        problems.append(
            f"spec.{field}: there is no Secret {secret!r} with a value for the key {PASSWORD_KEY!r}"
        )
    return value


def _init_scripts(ctx: NdbContext, spec: Spec, problems: list[str]) -> dict[str, tuple[str, ...]]:
    scripts = {}
    for name, keys in sorted(spec.mysql_node.init_scripts.items()):
        found = ctx.referenced(CONFIG_MAPS, name)
        if found is None:
            problems.append(f"spec.mysqlNode.initScripts: there is no ConfigMap {name!r}")
            continue
        present = config_map.keys_of(found)
        for missing in sorted(set(keys or ()) - set(present)):
            problems.append(f"spec.mysqlNode.initScripts: ConfigMap {name!r} has no key {missing!r}")
        if chosen := tuple(sorted(set(keys or present))):
            scripts[name] = chosen
    return scripts
