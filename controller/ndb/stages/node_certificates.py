"""The Secrets with the nodes' certificates, and what happens when those have expired or are lost."""

from controller.kube.resources import SECRETS
from controller.ndb import proposal
from controller.ndb.actions import certificate_store, deleting, stateful_sets, waiting
from controller.ndb.actions.children import save_secret
from controller.ndb.api.names import CLUSTER_LABEL, NDB_API_CERTIFICATE, NDB_API_KEY, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.decide.restarts import Restart
from controller.ndb.plan.stored import Tls
from controller.ndb.tls import certificates
from controller.runtime import Continue, StageResult, Terminal

UNUSABLE = "CertificateUnusable"


def ensure_secrets(ctx: NdbContext) -> None:
    """Stores what the plan's pods and NDB API programs mount, and removes what nothing uses any longer."""
    plan, names = ctx.plan, ctx.names
    in_use = {
        plan.tls,
        *plan.earlier_tls,
        *(pod.tls for nodes in ctx.observed.values() for pod in nodes.pods),
    }
    if in_use == {Tls()}:
        # A certificate is stored before the plan that names it, and the operator may have stopped in between.
        if not ctx.certificates.entries or proposal.next_proposal(ctx).plan is None:
            _delete(ctx, *names.tls_secrets)
        return
    numbers = {number for tls in in_use for number in tls.numbers}
    if ctx.certificates.entries:
        unused = ctx.certificates.entries_beyond("nodes", numbers) if plan.complete else []
        certificate_store.save(ctx, dict.fromkeys(unused))
    if not numbers:
        _delete(ctx, names.api_certificate_secret)
    elif plan.tls.certificate in ctx.facts("nodes"):
        stored = ctx.certificates.identities("nodes")
        identities = [stored[number] for number in plan.tls.numbers if number in ctx.facts("nodes")]
        bundle = certificate_store.bundle(ctx, plan.tls.bundle, lambda: certificates.node_bundle(identities))
        save_secret(
            ctx, names.api_certificate_secret, {NDB_API_CERTIFICATE: bundle, NDB_API_KEY: identities[0].key}
        )


def check_certificates(ctx: NdbContext) -> StageResult:
    """Restarts nothing while data nodes run on a certificate that is unusable, since no node could join them again."""
    if not ctx.is_usable(ctx.plan.tls):
        message = (
            "the nodes' certificate has expired or is lost, and no pod is restarted until there is a new one"
        )
        return Terminal(UNUSABLE, message)
    if any(not ctx.is_usable(pod.tls) for pod in ctx.nodes(NodeType.DATA).ready):
        return _ask_for_restart(ctx)
    # These hold nothing, and no new server could join them.
    if servers := [pod for pod in ctx.nodes(NodeType.MANAGEMENT).pods if not ctx.is_usable(pod.tls)]:
        if not isinstance(result := _update_templates(ctx), Continue):
            return result
        if wave := [Restart(pod, ("its certificate is unusable",)) for pod in servers if not pod.deleting]:
            return deleting.restart(ctx, wave)
    return Continue()


def _ask_for_restart(ctx: NdbContext) -> StageResult:
    if not isinstance(result := _update_templates(ctx), Continue):
        return result
    has_claims = ctx.plan.spec.claim(NodeType.DATA) is not None
    loss = "" if has_claims else " The data nodes have no volumes, so dump the data first."
    return Terminal(
        UNUSABLE,
        "the data nodes' certificate has expired or is lost. They still serve, but a node that restarts cannot join "
        f"them, so all must restart together.{loss} Stop the writes, wait a few seconds, and run: "
        f"kubectl -n {ctx.namespace} delete pods -l {CLUSTER_LABEL}={ctx.name}",
    )


def _update_templates(ctx: NdbContext) -> StageResult:
    """Continues once a deleted pod of any type would come back with the plan's certificate."""
    for node_type in NodeType:
        if stateful_set := ctx.nodes(node_type).stateful_set:
            stateful_sets.write(ctx, node_type, stateful_set.replicas)
    for node_type, nodes in ctx.observed.items():
        if nodes.stateful_set and not nodes.stateful_set.observed:
            return waiting.for_kubernetes(ctx, node_type)
    return Continue()


def _delete(ctx: NdbContext, *secrets: str) -> None:
    for name in secrets:
        if (found := ctx.child(SECRETS, name)) and not found.deleting:
            ctx.delete(found)
