"""The SQL servers' certificate. They load a new one while they run, so no rollout can hold it up."""

from collections.abc import Collection

from controller.kube.resources import SECRETS
from controller.ndb import passwords, tls_choice
from controller.ndb.actions import certificate_store, sql_servers, waiting
from controller.ndb.actions.children import save_secret
from controller.ndb.api.names import PEERS_AUTHORITY, NodeType
from controller.ndb.context import NdbContext
from controller.ndb.state.observed import Pod
from controller.ndb.tls import certificates, store
from controller.runtime import Continue, RequeueAfter, StageResult

# Clients get a new authority this long before they need it. A kubelet updates a mounted Secret within two minutes.
NOTICE_SECONDS = 300

RENEWING = "RenewingSqlCertificate"


def ensure_secrets(ctx: NdbContext) -> None:
    """Stores a new certificate if one is due, publishes its authority, and then hands it to the servers' pods."""
    plan, names = ctx.plan, ctx.names
    if not plan.tls.sql and not _servers(ctx):
        return
    _recover(ctx)
    choice = tls_choice.for_sql_servers(ctx, plan.spec, plan.host_suffix)
    if choice.entries:
        certificate_store.save(ctx, choice.entries)
    stored = {
        number: each for number, each in ctx.certificates.identities("sql").items() if number in choice.facts
    }
    if not stored:
        return  # The user's Secret has become unfit, which the status reports.
    authorities = certificate_store.bundle(
        ctx,
        f"sql-{'-'.join(map(str, stored))}.pem",
        lambda: certificates.authorities_of(list(stored.values())),
    )
    save_secret(ctx, names.sql_authority_secret, {"ca.crt": authorities})
    number = _mounted(ctx) or min(stored)
    if choice.number and not _notice_left(ctx, number, choice.number):
        number = choice.number
    files = {"tls.crt": stored[number].certificate, "tls.key": stored[number].key, "ca.crt": authorities}
    for_peers = {PEERS_AUTHORITY: authorities if plan.has_sql_certificates else None}
    save_secret(ctx, names.sql_certificate_secret, files | for_peers)


def reload_sql_certificate(ctx: NdbContext) -> StageResult:
    """Has each server load the mounted certificate. Once all show it, the earlier ones are no longer trusted."""
    facts = ctx.facts("sql")
    if len(facts) < 2 or not (mounted := _mounted(ctx)):
        return Continue()
    target = tls_choice.for_sql_servers(ctx, ctx.plan.spec, ctx.plan.host_suffix).number or mounted
    if target != mounted:
        message = (
            f"clients get {NOTICE_SECONDS} s to take a new authority from {ctx.names.sql_authority_secret}"
        )
        return RequeueAfter(_notice_left(ctx, mounted, target), RENEWING, message)
    if behind := [pod.name for pod in _servers(ctx) if not _loads(ctx, pod, facts[mounted].fingerprint)]:
        return waiting.poll(
            ctx, RENEWING, f"the new certificate has not yet reached {waiting.listed(behind)}"
        )
    certificate_store.save(ctx, dict.fromkeys(ctx.certificates.entries_beyond("sql", [mounted])))
    ctx.event("CertificateRenewed", "The SQL servers have loaded a new certificate, without a restart")
    return Continue()


def _recover(ctx: NdbContext) -> None:
    """If the store is lost, takes the servers' certificate back into it, so that clients go on trusting them."""
    if ctx.certificates.numbers("sql"):
        return
    files = passwords.values_of(ctx.child(SECRETS, ctx.names.sql_certificate_secret))
    if files.keys() >= {"tls.crt", "tls.key", "ca.crt"}:
        identity = certificates.Identity(files["tls.crt"], files["tls.key"], files["ca.crt"])
        certificate_store.save(ctx, store.entries_of("sql", 1, identity))


def _loads(ctx: NdbContext, pod: Pod, fingerprint: str) -> bool:
    """Whether the server shows this certificate, after a reload if need be. Its kubelet may not have the file yet."""

    def shows_it() -> bool:
        return sql_servers.on(ctx, pod, lambda port, login: port.certificate(login)) == fingerprint

    if not pod.ready:
        return False
    if shows_it():
        return True
    sql_servers.on(ctx, pod, lambda port, login: port.reload_certificate(login))
    return shows_it()


def _notice_left(ctx: NdbContext, mounted: int, target: int) -> float:
    """How long to wait before the switch. There is no need if clients trust the target already, or have no server."""
    old = ctx.facts("sql")[mounted]
    if target in old.accepts or ctx.now() >= old.expires or not _servers(ctx):
        return 0
    return max(0, NOTICE_SECONDS - ctx.elapsed(f"notice of SQL certificate {target}"))


def _mounted(ctx: NdbContext) -> int:
    """The number of the certificate that the servers' Secret holds, or 0 if that is deleted or edited."""
    mounted = passwords.values_of(ctx.child(SECRETS, ctx.names.sql_certificate_secret)).get("tls.crt")
    same = (
        number for number, each in ctx.certificates.identities("sql").items() if each.certificate == mounted
    )
    return max((number for number in same if number in ctx.facts("sql")), default=0)


def _servers(ctx: NdbContext) -> Collection[Pod]:
    return [pod for pod in ctx.nodes(NodeType.SQL).pods if pod.tls.sql]
