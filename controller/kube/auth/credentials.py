"""The API server's address, and credentials that are reloaded for as long as the process runs."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from loguru import logger

from informers import Unauthorized

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# The kubelet replaces a token minutes before it expires, so a minute is soon enough.
RELOAD_SECONDS = 60.0
# While the server refuses everything, a burst of requests must not run a plugin once for each.
MIN_RELOAD_SECONDS = 1.0
# Twenty times the size of a bundle of all public authorities.
_MAX_FILE_MEBIBYTES = 4


class ConfigError(Exception):
    """The cluster's address or credentials cannot be loaded. The message never holds a secret."""


@dataclass(frozen=True)
class Tls:
    """TLS certificates and key, as PEM text. Without an `authority`, the system's trust store is used."""

    authority: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Identity:
    """The headers and certificates that authenticate a request. `expires` is in seconds since the epoch."""

    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    tls: Tls = Tls()
    expires: float | None = None


class Credentials:
    """Keeps an identity, and loads it again each minute, when it expires and when it is refused.

    `load(refused)` runs under the lock, so that a plugin runs once however many threads need it.
    """

    def __init__(self, load: Callable[[bool], Identity], clock: Callable[[], float] = time.time) -> None:
        self._load = load
        self._clock = clock
        self._lock = threading.Lock()
        self._identity: Identity | None = None
        self._failure = ""
        self._loaded = float("-inf")
        self._fresh_until = float("-inf")
        self._last_refusal = float("-inf")

    def current(self) -> Identity:
        identity = self._identity
        if identity is not None and self._is_fresh():
            return identity
        with self._lock:
            if not self._is_fresh():
                self._reload(refused=False)
            return self._identity_or_failure()

    def send_as(self, identity: Identity, send: Callable[[Identity], T]) -> T:
        """Calls `send`. If that raises `Unauthorized` and a reload gives another identity, calls it once more."""
        try:
            return send(identity)
        except Unauthorized:
            if (renewed := self.after_refusal(identity)) == identity:
                raise
        return send(renewed)

    def after_refusal(self, refused: Identity) -> Identity:
        """The identity to try after a 401; equal to `refused` if there is nothing better."""
        with self._lock:
            now = self._clock()
            if self._identity == refused and abs(now - self._last_refusal) >= MIN_RELOAD_SECONDS:
                self._last_refusal = now
                self._reload(refused=True)
            return self._identity_or_failure()

    def _is_fresh(self) -> bool:
        # Expiry times are wall-clock times, and that clock can be set back.
        return self._loaded <= self._clock() < self._fresh_until

    def _identity_or_failure(self) -> Identity:
        if self._identity is None:
            raise ConfigError(self._failure)
        return self._identity

    def _reload(self, refused: bool) -> None:
        try:
            self._identity = self._load(refused)
        except ConfigError as error:
            self._failure = str(error)
            if refused or self._lifetime() <= 0:
                self._identity = None
            elif self._identity is not None:
                logger.warning("Keeping the credentials in use, since reloading them failed: {}", error)
        self._loaded = self._clock()
        self._fresh_until = self._loaded + max(MIN_RELOAD_SECONDS, min(RELOAD_SECONDS, self._lifetime()))

    def _lifetime(self) -> float:
        if self._identity is None:
            return 0.0
        expires = self._identity.expires
        return float("inf") if expires is None else expires - self._clock()


@dataclass(frozen=True)
class ClusterConfig:
    """How to connect to a cluster.

    `namespace` is the context's, or the pod's own. `reaches_pods` says that pod IPs can be dialled.
    """

    server: str
    credentials: Credentials
    namespace: str = "default"
    in_cluster: bool = False
    reaches_pods: bool = False
    verify: bool = True
    tls_server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)


def read_file(path: str | Path, what: str) -> bytes:
    """A token, a certificate or a key. Errors say `what` and not the path, where people paste the secret itself."""
    limit = _MAX_FILE_MEBIBYTES * 2**20
    content = read_start(path, what, limit + 1)
    if len(content) > limit:
        raise ConfigError(f"{what} is too large: the limit is {_MAX_FILE_MEBIBYTES} MiB")
    return content


def read_start(path: str | Path, what: str, size: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise ConfigError(f"cannot read {what}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"cannot read {what}: its path has a NUL character") from None


def bearer(token: str | bytes, origin: str) -> tuple[str, str]:
    """The Authorization header for a token. It is validated here, since the HTTP library's error quotes it."""
    text = token.decode(errors="replace") if isinstance(token, bytes) else token
    text = text.lstrip("\ufeff").strip()
    if not text:
        raise ConfigError(f"the token in {origin} is empty")
    if not (text.isascii() and text.isprintable()):
        raise ConfigError(f"the token in {origin} has characters that no token can have")
    return "Authorization", f"Bearer {text}"


def service_account_config(
    environ: Mapping[str, str] = os.environ, folder: Path = SERVICE_ACCOUNT
) -> ClusterConfig | None:
    """The pod's own service account; None outside a pod."""
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        return None
    token, authority = folder / "token", folder / "ca.crt"
    if not token.exists():
        raise ConfigError(
            f"this pod has no service account token at {token}: "
            "set automountServiceAccountToken, or pass --kubeconfig"
        )

    def load(refused: bool) -> Identity:
        header = bearer(read_file(token, f"the token file {token}"), str(token))
        return Identity((header,), Tls(read_file(authority, f"the certificate authority {authority}")))

    namespace = folder / "namespace"
    return ClusterConfig(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        credentials=Credentials(load),
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        in_cluster=True,
        reaches_pods=True,
    )
