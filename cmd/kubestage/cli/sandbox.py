"""`kubestage sandbox`: starts a local cluster. `kubestage demo` starts its cluster here too."""

from __future__ import annotations

import shlex
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

if TYPE_CHECKING:
    from controller.sandbox.cluster import Sandbox
    from controller.sandbox.datadog.server import DatadogServer
    from controller.sandbox.processes import Process

REAL = "etcd, kube-apiserver, kube-controller-manager, kube-scheduler, MySQL, the backup helper"
SIMULATED = "nodes, volumes, the NDB management and data node daemons, ndb_restore, Datadog"

directory_option = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to put the kubeconfig and the logs.  [default: a temporary folder]",
)
version_option = click.option(
    "--kubernetes-version",
    metavar="VERSION",
    help="The version of Kubernetes to run, such as 1.29. Also KUBESTAGE_KUBERNETES_VERSION.",
)


@click.command()
@directory_option
@version_option
def sandbox(directory: Path | None, kubernetes_version: str | None) -> None:
    """Run a local cluster, with the CRDs and without the operator, until interrupted.

    DIR/kubeconfig appears when all is ready. The cluster's contents last only as long as this command.
    """
    try:
        with local_cluster(directory, kubernetes_version) as (cluster, _):
            click.echo(
                f"The sandbox is ready, with Kubernetes {cluster.kubernetes_version}. Ctrl-C stops it.\n"
                f"  Real:      {REAL}\n  Simulated: {SIMULATED}\n"
            )
            click.echo(f"In another terminal:\n{instructions(cluster)}\n  kubestage run")
            serve(cluster)
    except KeyboardInterrupt:
        click.echo("The sandbox has stopped.")


@contextmanager
def local_cluster(directory: Path | None, version: str | None) -> Iterator[tuple[Sandbox, DatadogServer]]:
    """A sandbox with our CRDs, and the Datadog stand-in. SIGTERM and SIGHUP end it as Ctrl-C does."""
    from controller.sandbox import servers
    from controller.sandbox.errors import SandboxError

    try:
        servers.require_linux()
        servers.require_extra()
        _interrupt_on_signals()
        with ExitStack() as stack:
            yield _start(stack, directory, version)
    except SandboxError as error:
        raise click.ClickException(str(error)) from None


def instructions(cluster: Sandbox) -> str:
    script = shlex.quote(str(cluster.directory / "sandbox.env"))
    return f"  . {script}    # sets KUBECONFIG, kubectl's PATH and the Datadog stand-in"


def serve(cluster: Sandbox, operator: Process | None = None) -> NoReturn:
    """Blocks until interrupted, or until a process exits. Prints each new fault of a simulated cluster."""
    reported = set(cluster.faults())
    while True:
        time.sleep(0.5)
        cluster.control_plane.check()
        if operator:
            operator.check()
        for fault in cluster.faults():
            if fault not in reported:
                reported.add(fault)
                click.echo(f"Fault: {fault}", err=True)


def _start(stack: ExitStack, directory: Path | None, version: str | None) -> tuple[Sandbox, DatadogServer]:
    from controller.runtime.logs import configure_logs
    from controller.sandbox import servers
    from controller.sandbox.cluster import Sandbox
    from controller.sandbox.datadog.server import DatadogServer
    from kubestage.cli.registry import all_crds

    configure_logs("error")
    if directory is None:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubestage-")))
    datadog = stack.enter_context(DatadogServer())
    # Only the first SQL pod needs MySQL, but a failed download should show at the start.
    cluster = Sandbox(
        directory,
        kubernetes_version=version,
        crds=all_crds(),
        environment=datadog.environment,
        prefetch=[servers.MYSQL, servers.MYSQL_CLIENT],
    )
    return stack.enter_context(cluster), datadog


def _interrupt_on_signals() -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        # A second Ctrl-C, or make forwarding the first, must not interrupt the cleanup.
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
