"""Which hosts `NO_PROXY` exempts."""

from ipaddress import ip_address, ip_network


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
