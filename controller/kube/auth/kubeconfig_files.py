"""Reads and merges kubeconfig files, and picks out one context with its cluster and its user.

The `kubernetes` package would read them in the locale's encoding, and quote whole entries in its errors.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from controller.kube.auth.credentials import ConfigError, read_start
from controller.kube.auth.exec_plugin import ExecConfig
from controller.kube.yaml_files import Budget, YamlError, parse_values

T = TypeVar("T")

# Enough for two thousand clusters with embedded certificates.
_MAX_MEBIBYTES = 16
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class ClusterEntry(msgspec.Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()

    @property
    def has_authority(self) -> bool:
        return bool(self.certificate_authority or self.certificate_authority_data)

    def extensions_by_name(self) -> dict[str, Any]:
        return {entry.name: entry.extension for entry in self.extensions}


class AuthProvider(msgspec.Struct):
    name: str = ""
    config: dict[str, str] = {}


class UserEntry(msgspec.Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: ExecConfig | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _ContextEntry(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    name: str = ""
    context: dict[str, Any] = {}
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}


class _File(msgspec.Struct, rename="kebab"):
    api_version: Literal["v1", ""] = msgspec.field(default="", name="apiVersion")
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    contexts: tuple[_Named | None, ...] = ()
    clusters: tuple[_Named | None, ...] = ()
    users: tuple[_Named | None, ...] = ()

    def entries(self, kind: str) -> list[_Named]:
        return [entry for entry in getattr(self, f"{kind}s") if entry]


@dataclass(frozen=True, repr=False)
class Context:
    """A context with the entries that it names. `cluster` or `user` is None if no file has that entry."""

    name: str
    namespace: str
    cluster_name: str
    cluster: ClusterEntry | None
    user_name: str
    user: UserEntry | None


class NoCurrentContext(ConfigError):
    """The files choose no context, and the caller named none."""


class KubeconfigFiles:
    """The files of one kubeconfig, read afresh for each call. The first file that has a name wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.origin = "the kubeconfig " + ", ".join(map(str, paths))
        self._paths = list(dict.fromkeys(path.absolute() for path in paths))
        self._piped: dict[Path, bytes] = {}

    def context(
        self, name: str | None, *, cluster: str = "", user: str = "", required: bool = True
    ) -> Context:
        """The named context, or else the current one. `cluster` and `user` name entries in place of its own.

        Unless one is `required`, files that choose no context give an empty one.
        """
        budget = Budget("kubeconfigs", _MAX_MEBIBYTES)
        files = {path: self._parse(path, budget) for path in self._paths}
        name = name or next((file.current_context for file in files.values() if file.current_context), "")
        context = _entry(files, "context", name, _ContextEntry)
        if context is None and not (name or required):
            context = _ContextEntry()
        if context is None:
            names = {entry.name for file in files.values() for entry in file.entries("context")}
            known = ", ".join(map(repr, sorted(names))) or "none"
            if name:
                raise ConfigError(f"{self.origin} has no context {name!r} (it has: {known})")
            raise NoCurrentContext(f"{self.origin} has no current context: pass --context (it has: {known})")
        found = Context(
            name,
            context.namespace or "default",
            cluster or context.cluster,
            _entry(files, "cluster", cluster or context.cluster, ClusterEntry),
            user or context.user,
            _entry(files, "user", user or context.user, UserEntry),
        )
        for kind, wanted, entry in (("cluster", cluster, found.cluster), ("user", user, found.user)):
            if wanted and entry is None:
                raise ConfigError(f"{self.origin} has no {kind} {wanted!r}")
        return found

    def _parse(self, path: Path, budget: Budget) -> _File:
        origin = f"the kubeconfig {path}"
        content = self._piped.get(path) or read_start(path, origin, budget.bytes + 1)
        if path.is_fifo():  # as with `--kubeconfig <(command)`, which can be read only once
            self._piped[path] = content
        try:
            # kubectl reads only the first document.
            documents = parse_values(content, origin, budget, most=1)
            return msgspec.convert(_without_nulls(next(iter(documents), None) or {}), _File)
        except YamlError as error:
            raise ConfigError(str(error)) from None
        except msgspec.ValidationError as error:
            raise ConfigError(f"{path} is not a kubeconfig: {error}") from None


def _without_nulls(value: Any) -> Any:
    """Drops null fields, which mean the same as absent ones. An extension is another program's, and stays whole."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if isinstance(value, dict):
        present = ((key, inner) for key, inner in value.items() if inner is not None)
        return {key: inner if key == "extension" else _without_nulls(inner) for key, inner in present}
    return value


def _entry(files: dict[Path, _File], kind: str, name: str, shape: type[T]) -> T | None:
    for path, file in files.items():
        found = [getattr(entry, kind) for entry in file.entries(kind) if entry.name == name]
        if len(found) > 1:
            raise ConfigError(f"the kubeconfig {path} has the {kind} {name!r} more than once")
        if found:
            try:
                return msgspec.convert(_with_absolute_paths(found[0], path.parent), shape)
            except msgspec.ValidationError as error:
                raise ConfigError(f"the kubeconfig {path} has a bad {kind} {name!r}: {error}") from None
    return None


def _with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(path: Any) -> Any:
        return os.path.normpath(folder / path) if path and isinstance(path, str) else path

    fields = fields | {key: absolute(fields[key]) for key in _PATH_FIELDS if key in fields}
    match fields.get("exec"):
        case {"command": str(command)} if os.sep in command:
            fields["exec"] = {**fields["exec"], "command": absolute(command)}
    return fields
