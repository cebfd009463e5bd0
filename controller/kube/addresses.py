"""The addresses of HTTP servers and proxies, and which hosts `NO_PROXY` exempts."""

from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Self
from urllib.parse import unquote

from urllib3.util import parse_url

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
SOCKS_SCHEMES = ("socks5", "socks5h")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    #: Without a final slash.
    path: str = ""
    #: `user:password`.
    login: str = field(default="", repr=False, compare=False)

    @classmethod
    def parse(cls, what: str, url: str, schemes: tuple[str, ...] = ("http", "https")) -> Self:
        """Raises `ValueError`, which names `what`. It does not quote the URL, which may hold a password."""
        kinds = " or ".join(f"{scheme}://" for scheme in schemes)
        refusal = ValueError(f"{what} is not an {kinds} URL with a valid host and port")
        try:
            parts = parse_url(url)
            host = (parts.host or "").strip("[]")
            host.encode("idna")  # as the resolver will: it refuses an empty or overlong label
        except ValueError:
            raise refusal from None
        if parts.scheme is None or parts.scheme not in schemes or not host or parts.port == 0:
            raise refusal
        user, _, password = (parts.auth or "").partition(":")
        login = unquote(f"{user}:{password}") if user else ""
        return cls(
            parts.scheme, host, parts.port or _PORTS[parts.scheme], (parts.path or "").rstrip("/"), login
        )

    @classmethod
    def parse_proxy(cls, what: str, url: str) -> Self:
        if url.lower().startswith("https://"):
            raise ValueError(
                f"{what} must be an http:// or socks5:// URL: TLS to the proxy itself is not supported"
            )
        return cls.parse(what, url if "://" in url else f"http://{url}", ("http", *SOCKS_SCHEMES))

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def netloc(self) -> str:
        return self.url_host + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def bypasses_proxy(host: str, port: int, no_proxy: str) -> bool:
    """Whether the host is exempt. As in Go, an entry may be a network, and loopback is never proxied."""
    entries = [entry.strip().lower() for entry in no_proxy.split(",") if entry.strip()]
    for entry in (*entries, "localhost", "127.0.0.0/8", "::1"):
        try:
            if ip_address(host) in ip_network(entry, strict=False):
                return True
        except ValueError:
            domain = entry.removesuffix(f":{port}").lstrip("*.")
            if entry == "*" or host == domain or host.endswith(f".{domain}"):
                return True
    return False
