"""`connect`, and the `Cluster` that it returns."""

import os
from typing import Literal, Self

from controller.kube.auth.credentials import ClusterConfig
from controller.kube.auth.kubeconfig import load_config
from controller.kube.client import Client
from controller.kube.http.transport import Transport
from controller.kube.pods import PodAccess, PodIpAccess

PodAccessMode = Literal["auto", "pod-ip", "port-forward"]


class Cluster:
    """One API server: `client` for requests, `transport` for informers, `pods` for the servers in pods."""

    def __init__(self, transport: Transport, pod_access: PodAccessMode = "auto") -> None:
        self.transport = transport
        self.config: ClusterConfig = transport.config
        self.client = Client(transport)
        self.pods = _pod_access(transport, pod_access)

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(
    kubeconfig: str | os.PathLike[str] | None = None,
    *,
    context: str | None = None,
    master: str | None = None,
    pod_access: PodAccessMode = "auto",
    qps: float | None = None,
    burst: int | None = None,
    strict_tls: bool = False,
) -> Cluster:
    """Finds the cluster as kubectl does, or raises `ConfigError`. Nothing is sent yet."""
    config = load_config(kubeconfig, context, master)
    return Cluster(Transport(config, qps=qps, burst=burst, strict_tls=strict_tls), pod_access)


def _pod_access(transport: Transport, mode: PodAccessMode) -> PodAccess:
    if mode == "pod-ip" or (mode == "auto" and transport.config.reaches_pods):
        return PodIpAccess()
    from controller.kube.portforward import PortForwardAccess

    return PortForwardAccess(transport.dialer, transport.config.credentials)
