"""`kubestage backup`."""

import click

from kubestage.cli.backup.listing import list_backups
from kubestage.cli.backup.taking import take

backup = click.Group(
    "backup", [take, list_backups], help="Take a backup of an NdbCluster, or list its backups."
)
