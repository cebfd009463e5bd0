"""Everything that the pods need, created if it is missing and repaired if it was edited."""

from typing import Any

from msgspec import field

from controller.kube.resources import POD_DISRUPTION_BUDGETS, SERVICE_ACCOUNTS, SERVICES
from controller.ndb import manifests, services
from controller.ndb.context import NdbContext
from controller.ndb.names import NodeType
from controller.ndb.stages import credentials, rollout, stateful_sets
from controller.ndb.stages.children import ensure, retains_volumes, save_plan, set_owned
from controller.runtime import Continue, StageResult
from controller.runtime.conditions import merge_patch
from informers import Manifest, Resource, View

# Other fields are the API server's or the user's, such as a load balancer's settings.
_KEPT_AS_WRITTEN = {
    POD_DISRUPTION_BUDGETS: ("minAvailable", "maxUnavailable", "selector"),
    SERVICES: ("type", "ports", "selector", "publishNotReadyAddresses"),
}


class _WithSpec(View, frozen=True):
    spec: dict[str, Any] = field(default_factory=dict)


def ensure_resources(ctx: NdbContext) -> StageResult:
    # Before the steps that can fail or wait: until a claim is released, it is deleted with the cluster.
    for nodes in ctx.observed.values():
        for claim in nodes.claims:
            set_owned(ctx, claim.object, owned=not retains_volumes(ctx))
    for node_type in NodeType:
        _keep(ctx, POD_DISRUPTION_BUDGETS, manifests.budget(ctx.names, ctx.plan, node_type))
    save_plan(ctx, ctx.plan)
    secrets = credentials.ensure_secrets(ctx)
    if not isinstance(secrets, Continue):
        return secrets
    ensure(ctx, SERVICE_ACCOUNTS, manifests.service_account(ctx.names))
    for service in services.wanted(ctx, ctx.plan):
        _keep(ctx, SERVICES, service)
    _ensure_stateful_sets(ctx)
    return Continue()


def _ensure_stateful_sets(ctx: NdbContext) -> None:
    """In a new cluster each type starts once the one before it is up."""
    for node_type in NodeType:
        if ctx.nodes(node_type).stateful_set is None:
            stateful_sets.create(ctx, node_type)
        count = ctx.plan.spec.count(node_type)
        if not ctx.was_up and (
            ctx.nodes(node_type).unready(count) or not rollout.follows_plan(ctx, node_type)
        ):
            return


def _keep(ctx: NdbContext, resource: Resource, manifest: Manifest) -> None:
    found = ensure(ctx, resource, manifest)
    live, wanted = found.view(_WithSpec).spec, manifest["spec"]
    have = {name: live.get(name) for name in _KEPT_AS_WRITTEN[resource]}
    if have.get("ports"):
        have["ports"] = [
            {name: value for name, value in port.items() if name != "nodePort"} for port in live["ports"]
        ]
    if patch := merge_patch(have, {name: wanted.get(name) for name in have}):
        ctx.patch(found, {"spec": patch}, guard=False)
