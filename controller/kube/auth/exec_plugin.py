"""Credential plugins: programs that a kubeconfig names and that print a token or a certificate.

The `kubernetes` package runs them without a time limit and carries on anonymously when they fail.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from loguru import logger

from controller.kube.auth.credentials import ConfigError, Identity, Tls, bearer
from controller.kube.yaml_files import Budget, YamlError, parse_values

# A person may have to log in with a browser first, even without a terminal. Device codes last this long.
TIMEOUT_SECONDS = 900.0
_WARN_AFTER_SECONDS = 30.0
_MAX_MEBIBYTES = 1
# A credential must still be good when the request arrives.
EXPIRY_MARGIN_SECONDS = 10.0


class _Variable(msgspec.Struct, frozen=True):
    name: str
    value: str = ""


class ExecConfig(msgspec.Struct, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str | None, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = "IfAvailable"


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Reply(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


class ExecPlugin:
    """Runs a plugin and keeps its answer until that expires or is refused. The caller holds a lock."""

    def __init__(self, config: ExecConfig, cluster: dict[str, Any], timeout: float = TIMEOUT_SECONDS) -> None:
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
        # Like kubectl, search our own PATH, and not one that the kubeconfig sets for the plugin.
        program = shutil.which(config.command) or config.command
        try:
            # Standard error stays ours, since that is where a plugin tells a person how to log in.
            process = subprocess.Popen(
                [program, *(argument or "" for argument in config.args)],
                env=self._environment(interactive),
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
        except OSError as error:
            hint = " ".join(config.install_hint.split())
            raise ConfigError(f"cannot run {self._name}: {error.strerror}. {hint}".strip()) from None
        except ValueError:
            raise ConfigError(f"cannot run {self._name}: its args or env have an illegal character") from None
        try:
            return self._output_of(process)
        finally:
            process.kill()
            process.wait()

    def _output_of(self, process: subprocess.Popen[bytes]) -> bytes:
        limit, printed = _MAX_MEBIBYTES * 2**20, bytearray()

        def read() -> None:
            assert process.stdout is not None
            with process.stdout as output:
                printed.extend(output.read(limit + 1))
            if len(printed) <= limit:
                process.wait()

        # A thread, because `communicate` has no limit on size, and a read from a pipe has none on time.
        reader = threading.Thread(target=read, name="credential-plugin", daemon=True)
        reader.start()
        reader.join(min(self._timeout, _WARN_AFTER_SECONDS))
        if reader.is_alive() and self._timeout > _WARN_AFTER_SECONDS:
            logger.warning("Waiting for {}, for up to {:g} s", self._name, self._timeout)
            reader.join(self._timeout - _WARN_AFTER_SECONDS)
        if reader.is_alive():
            raise ConfigError(f"{self._name} did not answer within {self._timeout:g} s")
        if len(printed) > limit:
            raise ConfigError(f"{self._name} printed too much: the limit is {_MAX_MEBIBYTES} MiB")
        if process.returncode != 0:
            raise ConfigError(f"{self._name} exited with {process.returncode}")
        return bytes(printed)

    def _environment(self, interactive: bool) -> dict[str, str]:
        spec: dict[str, Any] = {"interactive": interactive}
        if self.config.provide_cluster_info:
            spec["cluster"] = self._cluster
        request = {"apiVersion": self.config.api_version, "kind": "ExecCredential", "spec": spec}
        added = {variable.name: variable.value for variable in self.config.env}
        return {**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request)}

    def _parse(self, output: bytes) -> Identity:
        try:
            documents = parse_values(
                output, "its output", Budget("a plugin's output", _MAX_MEBIBYTES), most=1
            )
            reply = msgspec.convert(documents[0] if documents else None, _Reply)
        except (YamlError, msgspec.ValidationError) as error:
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
