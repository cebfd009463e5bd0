"""Where Datadog's API is, and the proxy on the way there."""

import re
from collections.abc import Mapping

from controller.kube.addresses import Address, bypasses_proxy
from controller.runtime.errors import ConfigurationError

_DEFAULT_SITE = "datadoghq.com"
_SITE = re.compile(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})+")


def api_address(environment: Mapping[str, str]) -> Address:
    """Datadog's API address. A malformed value is an error: a fallback would send the keys to another site."""
    for variable in ("DD_DD_URL", "DD_URL"):
        if url := environment.get(variable, "").strip():
            try:
                return Address.parse(variable, url)
            except ValueError as error:
                raise ConfigurationError(str(error)) from None
    site = environment.get("DD_SITE", "").strip().lower() or _DEFAULT_SITE
    if not _SITE.fullmatch(site):
        raise ConfigurationError(f"DD_SITE must be a domain such as datadoghq.eu, not {site!r}")
    return Address("https", f"api.{site}", 443)


def proxy_for(address: Address, environment: Mapping[str, str]) -> Address | None:
    """The proxy to use, if any. Plain HTTP is never proxied, since the proxy could read the keys."""
    url = environment.get("HTTPS_PROXY") or environment.get("https_proxy")
    if not url or address.scheme != "https":
        return None
    exempt = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    if bypasses_proxy(address.host, address.port, exempt):
        return None
    try:
        return Address.parse_proxy("HTTPS_PROXY", url)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
