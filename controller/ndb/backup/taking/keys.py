"""Keeps each password that a backup is encrypted with, so that a new one leaves the old backups openable.

The Secret has no owner, since backups outlast their cluster.
"""

from controller.kube.resources import SECRETS
from controller.ndb import passwords
from controller.ndb.api.names import PASSWORD_KEY
from controller.ndb.backup.jobs.builder import kept_keys_secret
from controller.ndb.backup.taking.context import BackupContext
from controller.runtime import Sensitive


def password_in(ctx: BackupContext, secret: str) -> Sensitive | None:
    password = passwords.values_of(ctx.read(SECRETS, secret)).get(PASSWORD_KEY)
    return password if password and password.reveal().rstrip("\n") else None


def keep(ctx: BackupContext, password: Sensitive) -> str:
    """Returns the password's name in the Secret."""
    secret = kept_keys_secret(ctx.names)
    stored = ctx.read(SECRETS, secret)
    kept = passwords.values_of(stored)
    name = passwords.name_for(password, kept, 0)
    data = {name: passwords.encoded(password)}
    if stored is None:
        metadata = {"name": secret, "labels": ctx.names.labels("ndb-backup-keys-secret")}
        ctx.create(SECRETS, {"metadata": metadata, "data": data}, owned=False)
    elif name not in kept:
        ctx.patch(stored, {"data": data})
    return name
