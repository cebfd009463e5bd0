"""`kubestage backup list`: the NdbBackups, or what a store holds once those are lost."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec
from rich.filesize import decimal

from controller.kube.times import timestamp
from controller.ndb.api.backup_spec import NDB_BACKUPS, Bucket, NdbBackup, Storage
from controller.ndb.backup.explain import BACKUP_COLUMNS, backup_row
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored.folder import FolderStore
from controller.ndb.backup.stored.inventory import Inventory
from controller.ndb.backup.stored.store import Store
from informers import View
from kubestage.cli import terminal
from kubestage.cli.backup.taking import require_crd
from kubestage.cli.connection import Connection, connection_options

_CLUSTER = re.compile(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9]*")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class _Stored(View, frozen=True):
    id: str
    state: str
    bytes: int
    snapshot_time: str = ""
    schedule: str = ""
    encrypted: bool = False
    note: str = ""


@click.command("list")
@click.argument("cluster_name", metavar="[CLUSTER]", default="")
@click.option("-n", "--namespace", metavar="NS", help="Default: the context's, or with --from, `default`.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option(
    "--from",
    "place",
    metavar="PLACE",
    help="List the cluster's backups in s3://BUCKET/PREFIX or in a folder. It needs no Kubernetes.",
)
@click.option("--endpoint", default="", metavar="URL", help="The S3 server, unless it is Amazon's.")
@click.option("--region", default="us-east-1", show_default=True, help="The bucket's region.")
@click.option(
    "--ca-file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The server's authority."
)
@terminal.output_option
@connection_options
def list_backups(
    cluster_name: str,
    namespace: str | None,
    all_namespaces: bool,
    place: str | None,
    endpoint: str,
    region: str,
    ca_file: Path | None,
    output: str,
    connection: Connection,
) -> None:
    """List the NdbBackups, oldest first. With --from, list what the storage itself holds.

    The keys for a bucket are read from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN.
    """
    if all_namespaces and (namespace or place is not None):
        raise click.UsageError("-A goes with neither -n nor --from.")
    if place is None:
        _list_resources(connection, "" if all_namespaces else namespace, cluster_name, output)
        return
    cluster = f"{namespace or 'default'}/{cluster_name}"
    if not _CLUSTER.fullmatch(cluster):
        raise click.UsageError(
            "--from needs the name of the CLUSTER that was backed up, and its namespace after -n."
        )
    try:
        _list_store(_open(place, cluster, endpoint, region, ca_file), output)
    except Failure as failure:
        raise click.ClickException(terminal.text(failure.message).plain) from None


def _list_resources(connection: Connection, namespace: str | None, cluster_name: str, output: str) -> None:
    with connection.open() as cluster:
        require_crd(cluster)
        namespace = cluster.config.namespace if namespace is None else namespace
        found = cluster.client.list(NDB_BACKUPS, namespace)
    backups = [obj for obj in found if cluster_name in ("", obj.view(NdbBackup).spec.cluster_name)]
    backups.sort(key=lambda obj: (obj.namespace, obj.created, obj.name))
    if output == "json":
        terminal.show_json({"backups": [obj.to_dict() for obj in backups]})
        return
    skip = 1 if namespace else 0
    rows = [(obj.namespace, *backup_row(obj))[skip:] for obj in backups]
    nothing = "There is no NdbBackup. To see what a storage holds, add --from."
    _show(rows, ("Namespace", *BACKUP_COLUMNS)[skip:], nothing)


def _open(place: str, cluster: str, endpoint: str, region: str, ca_file: Path | None) -> Store:
    if not place.startswith("s3://"):
        return FolderStore(Path(place), cluster, f"{place.rstrip('/')}/{cluster}")
    from controller.ndb.backup.stored.bucket import BucketStore

    name, _, prefix = place.removeprefix("s3://").partition("/")
    try:
        bucket = msgspec.convert(
            {"bucket": name, "prefix": prefix, "endpoint": endpoint, "region": region}, Bucket
        )
    except msgspec.ValidationError as error:
        raise click.UsageError(f"the bucket is invalid: {error}") from None
    # Otherwise the library would spend a minute looking for a cloud's identity.
    if missing := [key for key in _KEYS if not os.environ.get(key)]:
        raise click.ClickException(f"set {' and '.join(missing)} to the bucket's keys")
    return BucketStore(bucket, Storage(bucket).folder(cluster), {}, ca_file.read_bytes() if ca_file else b"")


def _list_store(store: Store, output: str) -> None:
    backups = sorted(_entries(Inventory.of(store)), key=lambda entry: entry.id)
    if output == "json":
        terminal.show_json({"backups": backups})
        return
    rows = [
        (
            each.id,
            each.state,
            each.snapshot_time,
            decimal(each.bytes),
            each.schedule,
            "yes" * each.encrypted,
            each.note,
        )
        for each in backups
    ]
    _show(
        rows,
        ("Id", "State", "Data as of", "Size", "Schedule", "Encrypted", "Note"),
        f"{store.url} holds no backup.",
    )


def _entries(found: Inventory) -> Iterator[_Stored]:
    for manifest in found.manifests:
        state, note = "Completed", f"{len(manifest.left_out)} left out" if manifest.left_out else ""
        if manifest.id not in found.intact:
            state, note = "Damaged", "a file is missing or has another size"
        time, is_encrypted = timestamp(manifest.snapshot_time), manifest.encryption is not None
        yield _Stored(
            manifest.id, state, found.sizes[manifest.id], time, manifest.schedule, is_encrypted, note
        )
    yield from (_Stored(id, "Unfinished", found.sizes[id]) for id in found.unfinished)
    yield from (_Stored(id, "Unreadable", found.sizes[id], note=why) for id, why in found.unreadable.items())


def _show(rows: Sequence[Sequence[str]], columns: Sequence[str], nothing: str) -> None:
    terminal.show(terminal.table(rows, columns) if rows else terminal.text(nothing))
