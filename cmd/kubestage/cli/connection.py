"""The options of every command that talks to a cluster."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from controller.kube.auth.overrides import Overrides
    from controller.kube.cluster import Cluster, PodAccessMode

_OPTIONS = (
    click.option(
        "--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, or the pod's own account."
    ),
    click.option("--context", metavar="NAME", help="The kubeconfig's context. Default: its current one."),
    click.option("--master", metavar="URL", help="The API server's address, in place of the kubeconfig's."),
    click.option(
        "--pod-access",
        type=click.Choice(["auto", "pod-ip", "port-forward"]),
        default="auto",
        help="How servers in pods are reached. Auto: by pod IP inside a cluster, else by port-forwarding.",
    ),
    click.option(
        "--strict-tls/--no-strict-tls",
        default=False,
        help="Also refuse certificates that break RFC 5280's formal rules. Default: verify as kubectl does.",
    ),
)


@dataclass(frozen=True)
class Connection:
    kubeconfig: str | None
    context: str | None
    master: str | None
    pod_access: "PodAccessMode"
    strict_tls: bool

    def open(
        self, *, qps: float | None = None, burst: int | None = None, overrides: "Overrides | None" = None
    ) -> "Cluster":
        from controller.kube.auth.kubeconfig import load_config
        from controller.kube.auth.overrides import NO_OVERRIDES
        from controller.kube.cluster import Cluster
        from controller.kube.http.transport import Transport

        config = load_config(self.kubeconfig, self.context, self.master, overrides=overrides or NO_OVERRIDES)
        return Cluster(Transport(config, qps=qps, burst=burst, strict_tls=self.strict_tls), self.pod_access)


def connection_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and passes them to the command as one argument named `connection`."""

    @functools.wraps(command)
    def with_connection(*arguments: Any, **options: Any) -> Any:
        chosen = {name: options.pop(name) for name in Connection.__dataclass_fields__}
        return command(*arguments, connection=Connection(**chosen), **options)

    for option in reversed(_OPTIONS):
        option(with_connection)
    return with_connection
