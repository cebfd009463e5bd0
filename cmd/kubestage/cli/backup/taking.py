"""`kubestage backup take`: creates an NdbBackup, and shows its progress until it ends."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from queue import SimpleQueue

import click
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from controller.kube.cluster import Cluster
from controller.kube.discovery import is_served
from controller.ndb.api.backup_spec import NDB_BACKUPS, Cause, NdbBackup, NdbBackupStatus, Phase
from controller.ndb.api.names import NDB_CLUSTERS
from controller.ndb.api.spec import NdbCluster
from controller.runtime import configure_logs
from controller.runtime.conditions import stored_status
from controller.runtime.stopped_stages import stored_in
from informers import Event, InformerFactory, Object, Scope
from kubestage.cli import terminal
from kubestage.cli.connection import Connection, connection_options


@click.command()
@click.argument("cluster_name", metavar="CLUSTER")
@click.option("-n", "--namespace", metavar="NS", help="Default: the context's.")
@click.option("--name", help="The NdbBackup's name. Default: the cluster's, and the time.")
@click.option(
    "--wait/--no-wait", default=True, help="Whether to show the progress until it ends. Default: yes."
)
@connection_options
def take(
    cluster_name: str, namespace: str | None, name: str | None, wait: bool, connection: Connection
) -> None:
    """Back up an NdbCluster to its spec.backup.storage. It exits with 1 if the backup fails."""
    configure_logs("warning")
    with connection.open() as cluster:
        namespace = namespace or cluster.config.namespace
        require_crd(cluster)
        _require_storage(cluster, namespace, cluster_name)
        metadata = {
            "namespace": namespace,
            "name": name or f"{cluster_name}-{datetime.now(UTC):%Y%m%d-%H%M%S}",
        }
        created = cluster.client.create(
            NDB_BACKUPS, {"metadata": metadata, "spec": {"clusterName": cluster_name}}
        )
        terminal.show(terminal.text(f"Created NdbBackup {created.key}."))
        if not wait:
            return
        try:
            status = _follow(cluster, created)
        except KeyboardInterrupt:
            cancel = f"kubectl -n {namespace} delete ndbbackup {created.name}"
            click.echo(f"The backup goes on. To cancel it, run: {cancel}", err=True)
            raise
    _conclude(status)


def require_crd(cluster: Cluster) -> None:
    if not is_served(cluster.transport, NDB_BACKUPS):
        remedy = "kubestage crds | kubectl apply --server-side -f -"
        raise click.ClickException(f"this cluster has no CRD for NdbBackup.\nInstall it with: {remedy}")


def _require_storage(cluster: Cluster, namespace: str, name: str) -> None:
    found = cluster.client.get(NDB_CLUSTERS, namespace, name) if name else None
    if found is None:
        raise click.ClickException(f"there is no NdbCluster {name!r} in the namespace {namespace!r}")
    if found.view(NdbCluster).spec.backup is None:
        raise click.ClickException(f"NdbCluster {name} has no spec.backup.storage to keep backups in")


def _follow(cluster: Cluster, backup: Object) -> NdbBackupStatus:
    with _progress() as show, closing(_versions(cluster, backup)) as versions:
        for version in versions:
            status = version.view(NdbBackup).status
            if status.phase.is_final:
                return status
            show(status, _awaited(version, status))
    raise click.ClickException(f"NdbBackup {backup.name} was deleted before it ended")


def _awaited(backup: Object, status: NdbBackupStatus) -> str:
    """What it waits for, until the data nodes are at work."""
    if status.phase is Phase.WAITING and not status.conditions:
        return "no operator has seen it yet"
    stops = stored_in(stored_status(backup))
    return stops[0].message if stops and status.phase in (Phase.WAITING, Phase.STARTING) else ""


def _versions(cluster: Cluster, backup: Object) -> Generator[Object, None, None]:
    """Each state of the resource, until it is deleted."""
    factory, changes = InformerFactory(cluster.transport), SimpleQueue[Event]()
    informer = factory.informer(Scope(NDB_BACKUPS, backup.namespace))
    informer.add_handler(changes.put)
    try:
        factory.start()
        factory.wait_for_sync()
        while (found := informer.lister.get(backup.namespace, backup.name)) and found.uid == backup.uid:
            yield found
            changes.get()
    finally:
        factory.stop()


@contextmanager
def _progress() -> Iterator[Callable[[NdbBackupStatus, str], None]]:
    """A bar at a terminal. In a pipe, a line for each phase, each tenth of the work and each cause of a wait."""
    console = Console()
    what = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), what
    bar = Progress(*columns, console=console, transient=True)
    task, printed = bar.add_task("", total=100), set()

    def show(status: NdbBackupStatus, why: str) -> None:
        text = terminal.text(f"{status.phase}: {why.partition(chr(10))[0]}".removesuffix(": ")).plain
        bar.update(task, completed=status.progress, description=text)
        step = status.phase, status.progress // 10, why if status.phase is Phase.WAITING else ""
        if not console.is_terminal and step not in printed:
            printed.add(step)
            click.echo(f"{status.progress:3}% {text}")

    with bar if console.is_terminal else nullcontext():
        yield show


def _conclude(status: NdbBackupStatus) -> None:
    if status.phase is Phase.FAILED:
        cause = status.cause or Cause("Failed")
        raise click.ClickException(
            terminal.text(f"the backup failed ({cause.reason}): {cause.message}").plain
        )
    done = f"Completed: {decimal(status.bytes)} in {status.location}, with the data as of {status.snapshot_time}."
    terminal.show(terminal.text(done, "green"))
    more = status.left_out_count - len(status.left_out)
    for what in (*status.left_out, *([f"{more} more, which the manifest names"] if more > 0 else [])):
        terminal.show(terminal.text(f"Left out: {what}", "yellow"))
