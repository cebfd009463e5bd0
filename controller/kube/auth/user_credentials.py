"""Turns a kubeconfig's entries into certificates and headers. `where` names the entry in errors."""

import base64
import re
import tempfile
import time
from types import SimpleNamespace
from urllib.parse import quote

import msgspec

from controller.kube.auth.credentials import ConfigError, Tls, bearer, read_file
from controller.kube.auth.kubeconfig_files import AuthProvider, ClusterEntry, UserEntry

Header = tuple[str, str]

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
# What `kubectl config view` prints in place of a secret.
_PLACEHOLDERS = ("DATA+OMITTED", "REDACTED")
_REPLACEMENTS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}


def certificates(cluster: ClusterEntry, user: UserEntry, where: str) -> Tls:
    """Loads the authority and the client's certificate, through the `kubernetes` package."""
    from kubernetes.config import ConfigException
    from kubernetes.config.kube_config import KubeConfigLoader

    authority = _source(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data, where
    )
    client = _source("client-certificate", user.client_certificate, user.client_certificate_data, where)
    if client:  # kubectl ignores a key without a certificate
        if not (key := _source("client-key", user.client_key, user.client_key_data, where)):
            raise ConfigError(f"{where} has a client certificate, but no client-key or client-key-data")
        client |= key
    document = {
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        # The package looks only at the scheme of the server.
        "clusters": [{"name": "chosen", "cluster": {"server": "https://chosen", **authority}}],
        "users": [{"name": "chosen", "user": client}],
    }
    loaded = SimpleNamespace(api_key={}, ssl_ca_cert=None, cert_file=None, key_file=None)
    try:
        # The package writes embedded keys to files, which must not outlive a killed process.
        with tempfile.TemporaryDirectory() as scratch:
            KubeConfigLoader(document, "chosen", temp_file_path=scratch).load_and_set(loaded)
            paths = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
            return Tls(*(read_file(path, f"a certificate of {where}") if path else None for path in paths))
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot load the certificates of {where}: {error}") from None


def _source(field: str, path: str, data: str, where: str) -> dict[str, str]:
    """The field that gives a certificate or key. It is checked here, since the package's errors name no field."""
    if path and data:
        raise ConfigError(f"{where} has both {field} and {field}-data: remove one")
    if path:
        read_file(path, f"the {field} file of {where}")
        return {field: path}
    _refuse_placeholder(f"{field}-data", data, where)
    compact = "".join(data.split())
    if not _BASE64.fullmatch(compact):
        raise ConfigError(f"the {field}-data of {where} is not base64")
    return {f"{field}-data": compact} if compact else {}


def _refuse_placeholder(field: str, value: str, where: str) -> None:
    if value in _PLACEHOLDERS:
        raise ConfigError(f"the {field} of {where} is {value}: save it with `kubectl config view --raw`")


def authorization(user: UserEntry, where: str) -> Header | None:
    """The Authorization header for a token, a password or an auth-provider. None if the user has none of them."""
    if (user.token or user.token_file) and user.username:
        raise ConfigError(f"{where} has both a token and a username: remove one")
    if user.auth_provider and user.exec:
        raise ConfigError(f"{where} has both an auth-provider and an exec plugin: remove one")
    if user.token_file:
        what = f"the tokenFile of {where}"
        try:
            return bearer(read_file(user.token_file, what), what)
        except ConfigError:
            if not user.token:
                raise
    if user.token:
        _refuse_placeholder("token", user.token, where)
        return bearer(user.token, where)
    if user.username:
        return basic(f"{user.username}:{user.password}")
    return bearer(_provided_token(user.auth_provider, where), where) if user.auth_provider else None


def basic(login: str) -> Header:
    return "Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"


def _provided_token(provider: AuthProvider, where: str) -> str:
    if provider.name != "oidc":
        example = f", such as {_REPLACEMENTS[provider.name]}" if provider.name in _REPLACEMENTS else ""
        raise ConfigError(
            f"{where} has the auth-provider {provider.name!r}, which is not supported: use an exec plugin{example}"
        )
    token = provider.config.get("id-token")
    if not token or _has_expired(token):
        # Renewing it here would use up the refresh token that kubectl keeps in the file.
        raise ConfigError(
            f"the oidc id-token of {where} is missing or has expired, and renewing it is not supported: "
            "run `kubectl version`, which renews it, or use an exec plugin such as kubelogin"
        )
    return token


class _Claims(msgspec.Struct):
    exp: float


def _has_expired(token: str) -> bool:
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{claims}=="), type=_Claims).exp <= time.time()
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False  # the server will judge it


def impersonation(user: UserEntry, where: str) -> tuple[Header, ...]:
    """The impersonation headers. Without them we would have more rights than the kubeconfig intends."""
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise ConfigError(f"{where} has as-uid, as-groups or as-user-extra, but names no user in `as`")
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # Headers are sent as Latin-1, and the server reads UTF-8.
    return tuple((name, value.encode().decode("latin-1")) for name, value in headers if value)
