"""Finds the cluster as kubectl does: a named kubeconfig, $KUBECONFIG, ~/.kube/config, or the pod's account.

The `kubernetes` package interprets the chosen context. Files are read and merged here, because it reads
them in the locale's encoding and quotes whole entries, tokens included, in its errors.
"""

import base64
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import msgspec

from controller.kube.addresses import Address, is_loopback
from controller.kube.auth.credentials import (
    ClusterConfig,
    ConfigError,
    Credentials,
    Identity,
    Tls,
    bearer,
    read_file,
    service_account_config,
)
from controller.kube.auth.exec_plugin import ExecConfig, ExecPlugin
from controller.kube.yaml_files import YamlError, parse_values

SANDBOX_EXTENSION = "kubestage.io/sandbox"
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# The `kubernetes` package would never reload these, so we handle them ourselves.
_RENEWABLE = ("exec", "token", "tokenFile", "auth-provider")


def load_config(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    master: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> ClusterConfig:
    """Loads the cluster's config. `master` replaces the server's address; alone, it needs no credentials."""
    config = _find(kubeconfig, context, _server_url(master) if master else None, environ)
    if _is_remote_http(config.server):  # like kubectl, send credentials only over TLS
        return replace(config, credentials=Credentials(lambda refused: Identity()))
    return config


def _find(
    kubeconfig: str | os.PathLike[str] | None,
    context: str | None,
    master: str | None,
    environ: Mapping[str, str],
) -> ClusterConfig:
    if kubeconfig:
        return _Kubeconfig([Path(kubeconfig).expanduser()], context, master).config()
    listed = [Path(part).expanduser() for part in environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    candidates = listed or [Path(environ.get("HOME") or os.path.expanduser("~"), ".kube", "config")]  # noqa: PTH111
    if found := [path for path in candidates if os.path.exists(path)]:  # noqa: PTH110 (never raises)
        return _Kubeconfig(found, context, master).config()
    # Somebody who named a file or a context does not mean whichever cluster this pod is in.
    if not listed and not context and (own := service_account_config(environ)):
        return replace(own, server=master or own.server)
    if master and not context:
        return ClusterConfig(master, Credentials(lambda refused: Identity()))
    raise ConfigError(
        f"no kubeconfig at {', '.join(map(str, candidates))}: pass --kubeconfig or set KUBECONFIG "
        "(`kubestage sandbox` starts a local cluster)"
    )


def _is_remote_http(server: str) -> bool:
    try:
        address = Address.parse("the server's address", server)
    except ValueError:
        return False  # nothing can be sent to it, and the dialer says why
    return address.scheme == "http" and not is_loopback(address.host)


def _server_url(address: str) -> str:
    return (address if "://" in address else f"https://{address}").rstrip("/")


@dataclass(frozen=True)
class _Context:
    name: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any]


class _Kubeconfig:
    """One context, pinned at the start: `kubectl config use-context` does not move a running process."""

    def __init__(self, paths: Sequence[Path], context: str | None, master: str | None) -> None:
        self._paths = [path.absolute() for path in paths]
        self._origin = "the kubeconfig " + ", ".join(map(str, paths))
        self._first = self._read(context)
        server = master or self._first.cluster.get("server")
        if not server:
            raise ConfigError(f"{self._origin} has no server for the context {self._first.name!r}")
        self._server = _server_url(str(server))
        self._plugin: ExecPlugin | None = None

    def config(self) -> ClusterConfig:
        cluster = self._first.cluster
        return ClusterConfig(
            server=self._server,
            credentials=Credentials(self._identity),
            namespace=self._first.namespace,
            reaches_pods=SANDBOX_EXTENSION in _extensions(cluster),
            verify=cluster.get("insecure-skip-tls-verify") is not True,
            tls_server_name=cluster.get("tls-server-name"),
            proxy=cluster.get("proxy-url"),
        )

    def _read(self, name: str | None) -> _Context:
        files = [(path, _parse(path)) for path in self._paths]
        name = name or next((file.current_context for _, file in files if file.current_context), None)
        contexts, clusters, users = (_merge(files, kind) for kind in ("context", "cluster", "user"))
        known = ", ".join(contexts) or "none"
        if not name:
            raise ConfigError(f"{self._origin} has no current context: pass --context (it has: {known})")
        if name not in contexts:
            raise ConfigError(f"{self._origin} has no context {name!r} (it has: {known})")
        context = contexts[name]
        cluster, user = str(context.get("cluster") or ""), str(context.get("user") or "")
        if cluster not in clusters:
            raise ConfigError(f"{self._origin} lacks the cluster {cluster!r} of the context {name!r}")
        if user and user not in users:
            raise ConfigError(f"{self._origin} lacks the user {user!r} of the context {name!r}")
        namespace = str(context.get("namespace") or "default")
        return _Context(name, namespace, clusters[cluster], users.get(user, {}))

    def _identity(self, refused: bool) -> Identity:
        context = self._read(self._first.name)
        if context.cluster.get("server") != self._first.cluster.get("server"):
            raise ConfigError(f"the context {context.name!r} now names another server; restart to use it")
        identity = self._static_identity(context)
        if token := self._token(context.user):
            identity = replace(identity, headers=(token,))
        elif context.user.get("exec"):
            issued = self._plugin_for(context, identity.tls).identity(refused)
            tls = replace(issued.tls, authority=identity.tls.authority) if issued.tls.key else identity.tls
            identity = replace(issued, tls=tls)
        return replace(identity, headers=identity.headers + self._impersonation(context.user))

    def _static_identity(self, context: _Context) -> Identity:
        """Loads the certificates and basic authentication, through the `kubernetes` package."""
        from kubernetes.config import ConfigException
        from kubernetes.config.kube_config import KubeConfigLoader

        user = {key: value for key, value in context.user.items() if key not in _RENEWABLE}
        document = {
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": {**context.cluster, "server": self._server}}],
            "users": [{"name": "chosen", "user": user}],
        }
        loaded = SimpleNamespace(api_key={}, ssl_ca_cert=None, cert_file=None, key_file=None)
        try:
            # The package writes embedded keys to files, which must not outlive a killed process.
            with tempfile.TemporaryDirectory() as scratch:
                KubeConfigLoader(document, "chosen", temp_file_path=scratch).load_and_set(loaded)
                paths = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
                tls = Tls(*(read_file(path, "TLS file") if path else None for path in paths))
        except (ConfigException, OSError, ValueError, TypeError) as error:
            raise ConfigError(f"cannot load the certificates of {self._origin}: {error}") from None
        if bool(tls.certificate) != bool(tls.key):
            raise ConfigError(f"{self._origin} needs both a client certificate and its key, but has only one")
        return Identity(tuple(("Authorization", value) for value in loaded.api_key.values()), tls)

    def _token(self, user: dict[str, Any]) -> tuple[str, str] | None:
        if path := user.get("tokenFile"):
            return bearer(read_file(str(path), "token file"), path)
        if token := user.get("token"):
            return bearer(str(token), self._origin)
        match user.get("auth-provider"):
            case None:
                return None
            # kubectl renews it in the file. Renewing it here would use up the user's refresh token.
            case {"name": "oidc", "config": {"id-token": str(token)}}:
                return bearer(token, self._origin)
        raise ConfigError(f"{self._origin} has an auth-provider without a token: use an exec plugin")

    def _plugin_for(self, context: _Context, tls: Tls) -> ExecPlugin:
        try:
            config = msgspec.convert(context.user["exec"], ExecConfig)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{self._origin} has a bad exec entry: {error}") from None
        if self._plugin is None or self._plugin.config != config:
            shown = ("tls-server-name", "insecure-skip-tls-verify", "proxy-url")
            cluster = {key: context.cluster[key] for key in shown if key in context.cluster}
            cluster |= {"server": self._server, "config": _extensions(context.cluster).get(_PLUGIN_EXTENSION)}
            if tls.authority:
                cluster["certificate-authority-data"] = base64.b64encode(tls.authority).decode()
            self._plugin = ExecPlugin(config, cluster)
        return self._plugin

    def _impersonation(self, user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
        """The impersonation headers. Without them we would have more rights than the kubeconfig intends."""
        try:
            wanted = msgspec.convert(user, _Impersonation)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{self._origin} has a bad user entry: {error}") from None
        headers = [("Impersonate-User", wanted.user), ("Impersonate-Uid", wanted.uid)]
        headers += [("Impersonate-Group", group) for group in wanted.groups]
        for key, values in wanted.extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        # Headers are sent as Latin-1, and the server reads UTF-8.
        return tuple((name, value.encode().decode("latin-1")) for name, value in headers if value)


class _Impersonation(msgspec.Struct):
    user: str = msgspec.field(default="", name="as")
    uid: str = msgspec.field(default="", name="as-uid")
    groups: list[str] = msgspec.field(default_factory=list, name="as-groups")
    extra: dict[str, list[str]] = msgspec.field(default_factory=dict, name="as-user-extra")


class _Entry(msgspec.Struct):
    name: str
    context: dict[str, Any] | None = None
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None


def _parse(path: Path) -> _File:
    try:
        documents = [value for value in parse_values(read_file(path, "kubeconfig"), str(path)) if value]
        if len(documents) > 1:
            raise ConfigError(
                f"the kubeconfig {path} has several documents: list separate files in KUBECONFIG"
            )
        return msgspec.convert(documents[0] if documents else {}, _File)
    except YamlError as error:
        where = f" (line {error.line})" if error.line else ""
        raise ConfigError(f"the kubeconfig {path} is not valid YAML{where}") from None
    except msgspec.ValidationError as error:
        raise ConfigError(f"{path} is not a kubeconfig: {error}") from None


def _merge(files: Sequence[tuple[Path, _File]], kind: str) -> dict[str, dict[str, Any]]:
    """Merges the files' entries by name. The first file with a name wins, and paths are relative to it."""
    merged: dict[str, dict[str, Any]] = {}
    for path, file in files:
        for entry in getattr(file, f"{kind}s") or ():
            merged.setdefault(entry.name, _with_absolute_paths(getattr(entry, kind) or {}, path.parent))
    return merged


def _with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    fields = {key: value for key, value in fields.items() if value not in (None, "")}
    fields |= {key: str(folder / str(fields[key])) for key in _PATH_FIELDS if key in fields}
    match fields.get("exec"):
        case {"command": str(command)} if os.sep in command:
            fields["exec"] = {**fields["exec"], "command": str(folder / command)}
    return fields


def _extensions(cluster: dict[str, Any]) -> dict[str, Any]:
    entries = [entry for entry in cluster.get("extensions") or () if isinstance(entry, dict)]
    return {str(entry.get("name")): entry.get("extension") for entry in entries}
