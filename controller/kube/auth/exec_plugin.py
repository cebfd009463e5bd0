"""Credential plugins: programs that a kubeconfig names and that print a token or a certificate.

The `kubernetes` package runs them without a time limit and carries on anonymously when they fail.
"""

import json
import os
import subprocess
import sys
import time
from datetime import datetime
from typing import Any

import msgspec

from controller.kube.auth.credentials import ConfigError, Identity, Tls, bearer

TIMEOUT_SECONDS = 30.0
# A person may have to log in with a browser first.
INTERACTIVE_TIMEOUT_SECONDS = 300.0
# A credential must still be good when the request arrives.
EXPIRY_MARGIN_SECONDS = 10.0


class _Variable(msgspec.Struct, frozen=True):
    name: str
    value: str = ""


class ExecConfig(msgspec.Struct, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Reply(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


class ExecPlugin:
    """Runs a plugin and keeps its answer until that expires or is refused. The caller holds a lock."""

    def __init__(self, config: ExecConfig, cluster: dict[str, Any], timeout: float | None = None) -> None:
        self.config = config
        self._cluster = cluster
        self._timeout = timeout
        self._name = f"the credential plugin {config.command}"
        self._kept: Identity | None = None

    def identity(self, refused: bool) -> Identity:
        kept = self._kept
        if kept is None or refused or (kept.expires is not None and kept.expires <= time.time()):
            self._kept = None
            kept = self._kept = self._parse(self._run())
        return kept

    def _run(self) -> bytes:
        config = self.config
        interactive = config.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
        if config.interactive_mode == "Always" and not interactive:
            raise ConfigError(f"{self._name} needs a terminal, and there is none")
        timeout = self._timeout or (INTERACTIVE_TIMEOUT_SECONDS if interactive else TIMEOUT_SECONDS)
        try:
            finished = subprocess.run(
                [config.command, *(config.args or ())],
                env=self._environment(interactive),
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if interactive else subprocess.PIPE,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{self._name} did not answer within {timeout:g} s") from None
        except OSError as error:
            hint = " ".join((config.install_hint or "").split())
            raise ConfigError(f"cannot run {self._name}: {error.strerror}. {hint}".strip()) from None
        if finished.returncode != 0:
            complaint = " ".join((finished.stderr or b"").decode(errors="replace").split())[-300:]
            raise ConfigError(f"{self._name} exited with {finished.returncode}: {complaint}".rstrip(": "))
        return finished.stdout

    def _environment(self, interactive: bool) -> dict[str, str]:
        spec: dict[str, Any] = {"interactive": interactive}
        if self.config.provide_cluster_info:
            spec["cluster"] = self._cluster
        request = {"apiVersion": self.config.api_version, "kind": "ExecCredential", "spec": spec}
        added = {variable.name: variable.value for variable in self.config.env or ()}
        return {**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}

    def _parse(self, output: bytes) -> Identity:
        try:
            reply = msgspec.json.decode(output, type=_Reply)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ConfigError(f"{self._name} did not print an ExecCredential: {error}") from None
        if reply.api_version != self.config.api_version:
            raise ConfigError(f"{self._name} answered in {reply.api_version}, not {self.config.api_version}")
        status = reply.status
        certificate, key = status.client_certificate_data, status.client_key_data
        if bool(certificate) != bool(key) or not (status.token or certificate):
            raise ConfigError(f"{self._name} printed neither a token nor a certificate with its key")
        expiry = status.expiration_timestamp
        return Identity(
            headers=(bearer(status.token, f"the answer of {self._name}"),) if status.token else (),
            tls=Tls(None, certificate.encode(), key.encode()) if certificate and key else Tls(),
            expires=expiry.timestamp() - EXPIRY_MARGIN_SECONDS if expiry else None,
        )
