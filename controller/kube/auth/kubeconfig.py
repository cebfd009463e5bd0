"""Finds the cluster as kubectl does: a named kubeconfig, $KUBECONFIG, ~/.kube/config, or the pod's account."""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from controller.kube.addresses import Address, is_loopback
from controller.kube.auth.credentials import (
    ClusterConfig,
    ConfigError,
    Credentials,
    Identity,
    Tls,
    service_account_config,
)
from controller.kube.auth.exec_plugin import ExecConfig, ExecPlugin
from controller.kube.auth.kubeconfig_files import (
    ClusterEntry,
    Context,
    KubeconfigFiles,
    NoCurrentContext,
    UserEntry,
)
from controller.kube.auth.overrides import NO_OVERRIDES, Overrides
from controller.kube.auth.user_credentials import authorization, basic, certificates, impersonation

SANDBOX_EXTENSION = "kubestage.io/sandbox"
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


def load_config(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    master: str | None = None,
    environ: Mapping[str, str] = os.environ,
    *,
    overrides: Overrides = NO_OVERRIDES,
) -> ClusterConfig:
    """Loads the cluster's config. `master` replaces the server's address; alone, it needs no credentials."""
    master = _server_url(master, "https") if master else None
    named = [kubeconfig] if kubeconfig else environ.get("KUBECONFIG", "").split(os.pathsep)
    listed = [Path(os.path.expanduser(part)) for part in named if part]  # noqa: PTH111 (never raises)
    paths = listed or [Path(environ.get("HOME") or os.path.expanduser("~"), ".kube", "config")]  # noqa: PTH111
    if overrides != NO_OVERRIDES:
        # Never the pod's own account, to which a flag such as --as would not apply.
        files = paths if kubeconfig else _existing(paths, required=not master)
        return _Kubeconfig(files, context, master, overrides).config()
    try:
        return _Kubeconfig(paths if kubeconfig else _existing(paths), context, master).config()
    except NoCurrentContext:
        # Somebody who named a file or a context does not mean whichever cluster this pod is in.
        own = None if listed or context else service_account_config(environ)
        if own and not master:
            return own
        if context or not master:
            raise
    anonymous = Credentials(lambda refused: Identity())
    config = replace(own, server=master) if own else ClusterConfig(master, anonymous)
    return replace(config, credentials=anonymous) if _is_remote_http(_address(master)) else config


def _existing(paths: Sequence[Path], *, required: bool = True) -> list[Path]:
    found = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (never raises)
    if found or not required:
        return found
    raise NoCurrentContext(
        f"no kubeconfig at {', '.join(map(str, paths))}: pass --kubeconfig or set KUBECONFIG "
        "(`kubestage sandbox` starts a local cluster)"
    )


def _server_url(address: str, default_scheme: str) -> str:
    return (address if "://" in address else f"{default_scheme}://{address}").rstrip("/")


def _address(server: str) -> Address:
    try:
        return Address.parse("the API server's address", server)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _is_remote_http(address: Address) -> bool:
    """Whether credentials would leave this machine unencrypted. Like kubectl, we then send none."""
    return address.scheme == "http" and not is_loopback(address.host)


class _Kubeconfig:
    """One context, pinned at the start: `kubectl config use-context` does not move a running process."""

    def __init__(
        self,
        paths: Sequence[Path],
        context: str | None,
        master: str | None,
        overrides: Overrides = NO_OVERRIDES,
    ) -> None:
        self._files = KubeconfigFiles(paths)
        self._overrides = overrides
        self._needs_context = overrides == NO_OVERRIDES or not (master or overrides.cluster)
        self._first = first = self._context(context)
        self._where = f"the context {first.name!r} in {self._files.origin}"
        if overrides != NO_OVERRIDES:
            self._where = f"{self._where} with the flags given" if first.name else "the command line"
        if first.cluster is None and not master:
            raise ConfigError(f"{self._where} names the cluster {first.cluster_name!r}, which is missing")
        self._cluster = cluster = first.cluster or ClusterEntry()
        if not (master or cluster.server):
            raise ConfigError(f"{self._where} has no server")
        # To kubectl, an address without a scheme is plain HTTP. We agree unless something here needs TLS.
        secure = (
            cluster.has_authority or cluster.insecure_skip_tls_verify or first.user not in (None, UserEntry())
        )
        self._server = master or _server_url(cluster.server, "https" if secure else "http")
        self._address = _address(self._server)
        if self._address.scheme == "https" and cluster.has_authority and cluster.insecure_skip_tls_verify:
            raise ConfigError(
                f"{self._where} has both a certificate authority and insecure-skip-tls-verify: remove one"
            )
        self._user_of(first)  # so that a missing one is reported at the start
        self._plugin: ExecPlugin | None = None

    def config(self) -> ClusterConfig:
        return ClusterConfig(
            server=f"{self._address}{self._address.path}",  # without the URL's password, if it has one
            credentials=Credentials(self._identity),
            namespace=self._first.namespace,
            reaches_pods=SANDBOX_EXTENSION in self._cluster.extensions_by_name(),
            verify=not self._cluster.insecure_skip_tls_verify,
            tls_server_name=self._cluster.tls_server_name or None,
            proxy=self._cluster.proxy_url or None,
        )

    def _context(self, name: str | None) -> Context:
        flags = self._overrides
        return flags.applied_to(
            self._files.context(name, cluster=flags.cluster, user=flags.user, required=self._needs_context)
        )

    def _user_of(self, context: Context) -> UserEntry:
        # Plain HTTP, as to `kubectl proxy`, needs no user.
        if context.user is None and context.user_name and self._address.scheme == "https":
            raise ConfigError(f"{self._where} names the user {context.user_name!r}, which is missing")
        return context.user or UserEntry()

    def _identity(self, refused: bool) -> Identity:
        context = self._context(self._first.name)
        cluster, user = context.cluster or ClusterEntry(), self._user_of(context)
        if (context.name, cluster.server) != (self._first.name, self._cluster.server):
            raise ConfigError(f"the context {context.name!r} now names another server; restart to use it")
        acting_as = impersonation(user, self._where)
        identity = (
            Identity() if _is_remote_http(self._address) else self._authenticate(cluster, user, refused)
        )
        return replace(identity, headers=identity.headers + acting_as)

    def _authenticate(self, cluster: ClusterEntry, user: UserEntry, refused: bool) -> Identity:
        tls = certificates(cluster, user, self._where) if self._address.scheme == "https" else Tls()
        header = basic(self._address.login) if self._address.login else authorization(user, self._where)
        # Like kubectl, run the plugin only if there are no other credentials.
        if header or tls.certificate or not user.exec:
            return Identity((header,) if header else (), tls)
        issued = self._plugin_for(user.exec, cluster, tls).identity(refused)
        return replace(issued, tls=replace(issued.tls, authority=tls.authority))

    def _plugin_for(self, config: ExecConfig, cluster: ClusterEntry, tls: Tls) -> ExecPlugin:
        if self._plugin is None or self._plugin.config != config:
            shown: dict[str, Any] = {
                "server": self._server,
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": base64.b64encode(tls.authority or b"").decode(),
                "proxy-url": cluster.proxy_url,
                "disable-compression": cluster.disable_compression,
            }
            shown = {key: value for key, value in shown.items() if value}
            shown["config"] = cluster.extensions_by_name().get(_PLUGIN_EXTENSION)
            self._plugin = ExecPlugin(config, shown)
        return self._plugin
