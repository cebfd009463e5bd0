"""Which servers a rule may call. Whoever writes a rule chooses the URL, but the operator makes the call."""

import re
from fnmatch import fnmatchcase

from controller.collaset.webhooks.port import Endpoint
from controller.kube.addresses import Address
from controller.kube.resources import SERVICES
from controller.runtime import Sensitive, SyncContext
from informers import Forbidden, View

_LABEL = r"[-a-z0-9]{1,63}"
_SERVICE = re.compile(rf"(?P<name>{_LABEL})(?:\.(?P<namespace>{_LABEL})(?:\.svc(?:\..*)?)?)?")


class NotAllowed(Exception):
    """The rule names a server that it must not call. Such a rule lets no pod through, whatever its policy."""


class _Spec(View, frozen=True):
    clusterIP: str = ""


class _Service(View, frozen=True):
    spec: _Spec = _Spec()


def endpoint(ctx: SyncContext, label: str, url: str, ca_bundle: str) -> Endpoint:
    """Where to call the URL. `label` names the URL's field. Raises `NotAllowed`."""
    host = ctx.computed(f"host in {label}", str, lambda: _host(url))  # a journal hides the URL
    if not host:
        raise NotAllowed(f"{label} is not an http:// or https:// URL")
    allowed = any(fnmatchcase(host, pattern.lower()) for pattern in ctx.settings.webhook_allowed_hosts)
    return Endpoint(Sensitive(url), host if allowed else _cluster_ip(ctx, host), ca_bundle)


def _host(url: str) -> str:
    try:
        return Address.parse("", url).host
    except ValueError:
        return ""


def _cluster_ip(ctx: SyncContext, host: str) -> str:
    """The name is never looked up in DNS, where an ExternalName or a headless Service could lead anywhere."""
    remedy = "the operator's flag --webhook-allowed-host can allow it"
    named = _SERVICE.fullmatch(host)
    try:
        service = named and ctx.read(SERVICES, named["name"], namespace=named["namespace"] or "")
    except Forbidden:
        raise NotAllowed(f"the operator may not get Services in the namespace of {host}; {remedy}") from None
    address = service.view(_Service).spec.clusterIP if service else ""
    if address in ("", "None"):
        raise NotAllowed(f"{host} is not a Service with a cluster IP; {remedy}")
    return address
