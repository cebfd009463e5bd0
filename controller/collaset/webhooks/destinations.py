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
_IPV4_PATTERN = re.compile(r"[0-9][-0-9.*?\[\]]*")


class NotAllowed(Exception):
    """The rule names a server that it must not call. Such a rule lets no pod through, whatever its policy."""


class _Port(View, frozen=True):
    port: int = 0
    protocol: str = "TCP"


class _Spec(View, frozen=True):
    clusterIP: str = ""
    selector: dict[str, str] | None = None
    ports: tuple[_Port, ...] = ()


class _Service(View, frozen=True):
    spec: _Spec = _Spec()


def endpoint(ctx: SyncContext, label: str, url: str, ca_bundle: str) -> Endpoint:
    """Where to call the URL. `label` names the URL's field. Raises `NotAllowed`."""
    # A journal hides the URL.
    host, port = ctx.computed(f"server in {label}", tuple[str, int], lambda: server_in(url))
    if not host:
        raise NotAllowed(f"{label} is not an http:// or https:// URL")
    allowed = any(matches(host, pattern) for pattern in ctx.settings.webhook_allowed_hosts)
    return Endpoint(Sensitive(url), host if allowed else _cluster_ip(ctx, host, port), ca_bundle)


def server_in(url: str) -> tuple[str, int]:
    """The URL's host and port. The host is empty if the URL is invalid."""
    try:
        address = Address.parse("", url)
    except ValueError:
        return "", 0
    return address.host, address.port


def matches(host: str, pattern: str) -> bool:
    """Anyone can own a name that begins like an address, or give an IPv6 address a zone that ends like a name."""
    if "%" in host or (_IPV4_PATTERN.fullmatch(pattern) and not _IPV4_PATTERN.fullmatch(host)):
        return host == pattern.lower()
    return fnmatchcase(host, pattern.lower())


def _cluster_ip(ctx: SyncContext, host: str, port: int) -> str:
    """The name is never looked up in DNS, where an ExternalName or a headless Service could lead anywhere."""
    remedy = "the operator's flag --webhook-allowed-host can allow it"
    named = _SERVICE.fullmatch(host)
    try:
        service = named and ctx.read(SERVICES, named["name"], namespace=named["namespace"] or "")
    except Forbidden:
        raise NotAllowed(f"the operator may not get Services in the namespace of {host}; {remedy}") from None
    spec = service.view(_Service).spec if service else _Spec()
    if spec.clusterIP in ("", "None"):
        raise NotAllowed(f"{host} is not a Service with a cluster IP; {remedy}")
    if not spec.selector:
        raise NotAllowed(f"the Service {host} has no selector, so it could lead anywhere; {remedy}")
    # Under IPVS, a cluster IP's other ports are those of the node itself.
    if _Port(port) not in spec.ports:
        raise NotAllowed(f"the Service {host} has no TCP port {port}")
    return spec.clusterIP
