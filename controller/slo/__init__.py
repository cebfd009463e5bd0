"""DatadogSLO: service level objectives kept in Datadog, one for each resource."""

from collections.abc import Mapping
from pathlib import Path

from controller.runtime.operator import Launch, Operator, Ports
from controller.slo.api.settings import Settings
from controller.slo.crd import crds
from controller.slo.datadog.address import api_address, proxy_for
from controller.slo.datadog.client import DatadogClient
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import Datadog
from controller.slo.datadog.transport import HttpTransport
from controller.slo.definition import controllers

__all__ = ["OPERATOR", "Settings", "controllers", "crds", "ports"]


def ports(environment: Mapping[str, str], keys_dir: Path | None = None) -> Ports:
    """Builds the Datadog client.

    A malformed address or key raises `ConfigurationError`. Missing keys are reported on each resource.
    """
    if keys_dir is None and (folder := environment.get("KUBESTAGE_DATADOG_KEYS_DIR")):
        keys_dir = Path(folder)
    address = api_address(environment)
    transport = HttpTransport(address, proxy_for(address, environment))
    return {Datadog: DatadogClient(transport, KeySource(environment, keys_dir))}


def _configure(launch: Launch) -> tuple[Settings, Ports]:
    settings = launch.with_flags(Settings.from_environment(launch.environ))
    return settings, ports(launch.environ, launch.flags["datadog_keys_dir"])


OPERATOR = Operator(controllers, crds, Settings(), _configure)
