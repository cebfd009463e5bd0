"""Where Datadog's API is, and the proxy on the way there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from controller.kube.http.no_proxy import bypasses_proxy
from controller.slo.api.settings import ConfigurationError

_DEFAULT_SITE = "datadoghq.com"
_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|[0-9a-f.]*:[0-9a-f:.]+")
_SITE = re.compile(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})+")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    #: `user:password`, used for a proxy only.
    login: str = field(default="", repr=False, compare=False)

    @classmethod
    def parse(cls, variable: str, url: str) -> Self:
        # The URL is not quoted back, since it may hold a password.
        refusal = ConfigurationError(f"{variable} must be a URL of the form http[s]://host[:port]")
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise refusal from None
        if (
            parts.scheme not in _PORTS
            or not parts.hostname
            or not _HOST.fullmatch(parts.hostname)
            or port == 0
        ):
            raise refusal
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else ""
        return cls(parts.scheme, parts.hostname, port or _PORTS[parts.scheme], login)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")


def api_address(environment: Mapping[str, str]) -> Address:
    """Datadog's API address. A malformed value is an error: a fallback would send the keys to another site."""
    for variable in ("DD_DD_URL", "DD_URL"):
        if url := environment.get(variable, "").strip():
            return Address.parse(variable, url)
    site = environment.get("DD_SITE", "").strip().lower() or _DEFAULT_SITE
    if not _SITE.fullmatch(site):
        raise ConfigurationError(f"DD_SITE must be a domain such as datadoghq.eu, not {site!r}")
    return Address("https", f"api.{site}", _PORTS["https"])


def proxy_for(address: Address, environment: Mapping[str, str]) -> Address | None:
    """The proxy to use, if any. Plain HTTP is never proxied, since the proxy could read the keys."""
    url = environment.get("HTTPS_PROXY") or environment.get("https_proxy")
    if not url or address.scheme != "https":
        return None
    exempt = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    if bypasses_proxy(address.host, address.port, exempt):
        return None
    proxy = Address.parse("HTTPS_PROXY", url if "://" in url else f"http://{url}")
    if proxy.scheme != "http":
        raise ConfigurationError(
            "HTTPS_PROXY must be an http:// URL: TLS to the proxy itself is not supported"
        )
    return proxy
