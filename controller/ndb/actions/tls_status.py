"""What the status and the metrics say about TLS."""

from collections.abc import Iterator
from functools import partial

import msgspec

from controller.ndb.api.names import NodeType
from controller.ndb.api.tls_spec import Certificates, CertificateStatus, Use
from controller.ndb.checks import tls_rules
from controller.ndb.context import NdbContext
from controller.ndb.tls.certificates import Facts
from controller.runtime import Gauge, Outcome
from informers import Object, View

TLS_REQUIRED = "TLSRequired"
CERTIFICATE_AT_RISK = "CertificateAtRisk"

_OPEN = "Whoever reaches the management or data ports can stop the cluster or read every row"
_OWNERS = {"nodes": "nodes'", "sql": "SQL servers'"}


def report(ctx: NdbContext, outcome: Outcome, errors: list[str]) -> None:
    _report_mode(ctx)
    oldest = dict(_oldest_in_use(ctx))
    for_clients = {"nodes": ctx.names.api_certificate_secret, "sql": ctx.names.sql_authority_secret}
    rows = [
        CertificateStatus(use, facts.expires, facts.renewal_due, facts.authority_expires, for_clients[use])
        for use, facts in oldest.items()
        if facts
    ]
    if rows:
        ctx.status["certificates"] = msgspec.to_builtins(rows)
    else:
        ctx.status.pop("certificates", None)
    risks = [risk for use, facts in oldest.items() if (risk := _risk(ctx, use, facts))]
    if not risks:
        ctx.remove_condition(CERTIFICATE_AT_RISK)
        return
    cause = errors[0] if errors else outcome.message or "the Secret that the spec names holds no newer one"
    message = f"{'. '.join(text for _, text in risks)}. The renewal waits: {cause}"
    ctx.set_condition(CERTIFICATE_AT_RISK, True, risks[0][0], message)


def hints(ctx: NdbContext) -> Iterator[str]:
    """An image whose tag has no version shows its age only when its first node fails to start."""
    plan = ctx.plan
    is_untried = plan.tls.mode == "offered" or (plan.tls.certificate and not plan.started)
    failing = any(
        pod.tls.certificate and pod.errors(ctx.now()) for pod in ctx.nodes(NodeType.MANAGEMENT).pods
    )
    if is_untried and failing and not tls_rules.version_of(plan.spec.image) >= (7,):
        yield f"If the image is older than NDB 8.3, its nodes have no TLS; to do without, {tls_rules.TURN_OFF}"


def _report_mode(ctx: NdbContext) -> None:
    plan = ctx.plan
    modes = {tls.mode for tls in (plan.tls, *plan.earlier_tls)}
    if modes == {"required"}:
        ctx.set_condition(
            TLS_REQUIRED, True, "Required", "The nodes accept only holders of the cluster's certificate"
        )
    elif modes == {"off"}:
        ctx.set_condition(
            TLS_REQUIRED, False, "Open", f"{_OPEN}. To close them, set spec.tls.enabled to true"
        )
    elif plan.tls.mode in ("offered", "required"):
        ctx.set_condition(TLS_REQUIRED, False, "TurningOn", f"{_OPEN}, until both rolling restarts are done")
    else:
        ctx.set_condition(TLS_REQUIRED, False, "TurningOff", _OPEN)


def _oldest_in_use(ctx: NdbContext) -> Iterator[tuple[Use, Facts | None]]:
    """For each use, the certificate that expires first, or None if one is lost."""
    in_use = {ctx.plan.tls, *(pod.tls for nodes in ctx.observed.values() for pod in nodes.pods)}
    if numbers := {tls.certificate for tls in in_use if tls.certificate}:
        facts = ctx.facts("nodes")
        known = [facts[number] for number in sorted(numbers) if number in facts]
        yield "nodes", min(known, key=lambda each: each.expires) if len(known) == len(numbers) else None
    # An earlier certificate stays in the store until no server shows it.
    if any(tls.sql for tls in in_use) and (facts := ctx.facts("sql")):
        yield "sql", min(facts.values(), key=lambda each: each.expires)


def _risk(ctx: NdbContext, use: Use, facts: Facts | None) -> tuple[str, str] | None:
    subject = f"The {_OWNERS[use]} certificate"
    if facts is None:
        return "Lost", f"{subject} is no longer in Secret {ctx.names.certificates_secret} or its copy"
    when = f"{facts.expires:%Y-%m-%d at %H:%M} UTC"
    if ctx.now() >= facts.expires:
        return "Expired", f"{subject} expired on {when}"
    return ("RenewalOverdue", f"{subject} expires on {when}") if ctx.now() >= facts.overdue else None


class _Status(View, frozen=True):
    certificates: Certificates = ()


class _Cluster(View, frozen=True):
    status: _Status = _Status()


def _expiry(use: Use, cluster: Object) -> float | None:
    return next(
        (row.expires.timestamp() for row in cluster.view(_Cluster).status.certificates if row.use == use),
        None,
    )


GAUGES = (
    Gauge(
        "kubestage_ndb_node_certificate_expiry_timestamp_seconds",
        "When the oldest certificate that an NdbCluster's nodes use expires.",
        partial(_expiry, "nodes"),
    ),
    Gauge(
        "kubestage_ndb_sql_certificate_expiry_timestamp_seconds",
        "When the oldest certificate that an NdbCluster's SQL servers show to clients expires.",
        partial(_expiry, "sql"),
    ),
)
