"""What the operator and the helper agree on: environment variables, and the report at the helper's end."""

from typing import Generic, TypeVar

from controller.ndb.api.backup_spec import Cause, Storage
from informers import View

T = TypeVar("T")

HELPER = "ndb-backup-helper"
PROGRESS_PORT = 8470
#: Kubernetes cuts a longer termination message.
MOST_REPORT_BYTES = 4096

# The first two hold JSON, the third an address, and the others paths.
REQUEST = "NDB_BACKUP_REQUEST"
PLACE = "NDB_BACKUP_PLACE"
POD_IP = "NDB_POD_IP"
REPORT = "NDB_BACKUP_REPORT"
SCRATCH = "NDB_BACKUP_SCRATCH"
CLAIM = "NDB_BACKUP_CLAIM"
CREDENTIALS = "NDB_BACKUP_CREDENTIALS"
AUTHORITY = "NDB_BACKUP_AUTHORITY"
GIVEN_KEYS = "NDB_BACKUP_GIVEN_KEYS"
KEPT_KEYS = "NDB_BACKUP_KEPT_KEYS"
# Set only for a cluster with TLS. With `_ARGUMENTS` appended they are always set, to the options for the tools.
NDB_TLS = "NDB_TLS"
SQL_TLS = "SQL_TLS"


class Place(View, frozen=True):
    """One cluster's part of a storage."""

    storage: Storage
    #: "namespace/name".
    cluster: str


class Report(View, Generic[T], frozen=True, omit_defaults=True):
    """The helper's termination message."""

    result: T | None = None
    failure: Cause | None = None
