"""The plan: the spec being rolled out, and what must be remembered while it is.

It is stored as JSON in the cluster's ConfigMap, so this is a released format: add only fields with defaults,
and raise `FORMAT` for anything that an older reader would get wrong.
"""

import hashlib
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import field

from controller.ndb.api.backup_spec import Cause
from controller.ndb.api.names import NodeType
from controller.ndb.api.restore_spec import Ending, RestoredBackup
from controller.ndb.api.spec import Spec
from controller.runtime import replayable_digest
from informers import View
from informers.stored_json import decode_stored

FORMAT = 1
PLAN_KEY = "plan.json"

#: The fields whose change restarts a pod: a digest of each value, by field name.
Inputs = dict[str, str]


class Files(View, frozen=True):
    """What a data node's files were made for. Changing either part takes an initial restart."""

    #: A digest of the parameters that shape the files; empty while a wipe may be under way.
    layout: str
    #: The name of the encryption key; empty for none.
    key: str = ""


class Inherited(View, frozen=True):
    """A StatefulSet as the Go operator left it."""

    #: Pods of this revision have no inputs annotation, and count as having `inputs`.
    #: Empty if its template lagged behind the ConfigMap, so that all of its pods are outdated.
    revision: str
    inputs: Inputs
    #: These two are never read, but format 1 requires them.
    template: str = ""
    sources: str = ""


class Stopping(View, frozen=True):
    """Data pods whose nodes the operator stops through a management server, before it deletes them."""

    #: The pods' UIDs.
    pods: tuple[str, ...]
    since: datetime


class Repair(View, frozen=True):
    """The latest restart of a pod that hung or had lost contact."""

    uid: str
    at: datetime
    #: How many repairs in a row pods of this name have had.
    count: int


class Tls(View, frozen=True, omit_defaults=True):
    """How the pods of one rollout use TLS."""

    #: On the way to `required` the nodes have certificates and are `offered` TLS. On the way back it is `relaxed`.
    mode: Literal["off", "offered", "required", "relaxed"] = "off"
    #: The number of the nodes' certificate; 0 for none.
    certificate: int = 0
    #: The number of another certificate whose authority the nodes trust too, while one replaces the other.
    also_trusts: int = 0
    #: Whether the SQL servers have a certificate for their clients.
    sql: bool = False

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(number for number in (self.certificate, self.also_trusts) if number)

    @property
    def bundle(self) -> str:
        """The stored entry with the certificate, followed by the authorities to trust."""
        return f"nodes-{'-'.join(map(str, self.numbers))}.pem"

    @property
    def key(self) -> str:
        return f"nodes-{self.certificate}.key"


class FailedAttempt(View, frozen=True):
    at: datetime
    generation: int
    cause: Cause


class Restore(View, frozen=True):
    """The restore that the cluster begins with. Times are in RFC 3339."""

    start_time: str
    failed_attempts: int = 0
    #: The latest of those.
    failure: FailedAttempt | None = None

    #: None while the data nodes may hold a part of the backup.
    ending: Ending | None = None
    completion_time: str | None = None
    backup: RestoredBackup | None = None
    not_created: int = 0


class Plan(View, frozen=True, kw_only=True):
    format: int = FORMAT
    generation: int
    #: The spec, with its pvcSpecs filled in.
    spec: Spec
    complete: bool = False
    #: Stored rather than derived, so that no new version of this code can find a pod outdated.
    inputs: dict[NodeType, Inputs] = field(default_factory=dict)
    restarts: dict[NodeType, tuple[str, str]] = field(default_factory=dict)
    init_scripts: dict[str, tuple[str, ...]] = field(default_factory=dict)

    config_version: int = 1
    #: What follows the namespace in a node's host name.
    host_suffix: str
    sql_slots: int
    #: For each version of config.ini since the last complete plan, a digest of what data nodes take from it.
    served: dict[int, str] = field(default_factory=dict)
    #: The pool size of the last complete plan.
    settled_pool_size: int = 1
    #: How many SQL servers the last complete plan had, while this one is not complete; else 0.
    settled_sql_servers: int = 0
    #: The value at the last complete plan (empty if unset) of each whole-cluster parameter changed since.
    settled_parameters: dict[str, str] = field(default_factory=dict)

    #: How many data nodes are known to be in node groups; 0 until the cluster first starts.
    members: int = 0
    #: How many may be in node groups. It is raised before groups are created, and `members` afterwards.
    committed: int = 0
    redistributing: bool = False
    #: The SQL pod that reorganizes the tables, and is kept out of the ready Service for that.
    redistributing_on: str = ""

    #: Whether NDB was seen to store the marker account, so that its absence shows an empty start.
    marked: bool = False
    #: When an empty start was found; empty once the user has acknowledged it.
    started_empty_at: str = ""
    #: How many have been found. Backups and logs from before one belong to other data.
    empty_starts: int = 0

    #: Whether the NetworkPolicy has ever had no `OpenTo` exception. If so, a deleted one is recreated without any.
    ports_closed: bool = False

    files: Files
    #: By ordinal, the data nodes whose files are not yet `files`.
    old_files: dict[int, Files] = field(default_factory=dict)
    #: The highest key number ever used. No name is used twice, so a stale mount cannot give a wrong key.
    last_key: int = 0

    tls: Tls = Tls()
    #: The other values of `tls` that pods may still have, until this plan is complete.
    earlier_tls: tuple[Tls, ...] = ()

    #: The node types whose claims the operator sizes.
    sized: tuple[NodeType, ...] = ()
    #: The node types that ran without claims, until the plan that gives them claims is complete.
    moving: tuple[NodeType, ...] = ()

    #: The number that the next consent must carry.
    next_consent: int = 1
    #: Whether a consent without a number is spent. True for plans of release 0.1.0, where it never expired.
    consent_spent: bool = True
    #: The nodes that are being restarted under the present consent.
    consent_used_on: NodeType | None = None
    #: If those are the SQL servers: the pods whose losses the consent covers.
    consent_servers: tuple[str, ...] = ()
    #: Since when a consent has been given with no change that needs it.
    consent_idle_since: datetime | None = None

    inherited: dict[NodeType, Inherited] = field(default_factory=dict)

    restore: Restore | None = None

    stopping: Stopping | None = None
    #: By pod UID, since when the pod has hung or been out of contact.
    suspects: dict[str, datetime] = field(default_factory=dict)
    #: The latest repair of each pod, by pod name.
    repairs: dict[str, Repair] = field(default_factory=dict)

    @property
    def started(self) -> bool:
        """Whether the data nodes may hold data."""
        return self.members > 0

    @property
    def restoring(self) -> bool:
        """Whether clients must be kept out, because the data is not complete."""
        return self.restore is not None and self.restore.ending is None

    @property
    def keys(self) -> set[str]:
        return {files.key for files in (self.files, *self.old_files.values()) if files.key}

    @property
    def has_sql_certificates(self) -> bool:
        """Whether every SQL server has a certificate of ours, and is to keep it."""
        return all(tls.sql for tls in (self.tls, *self.earlier_tls))

    def but(self, **changes: Any) -> "Plan":
        return msgspec.structs.replace(self, **changes)

    def encode(self) -> str:
        return msgspec.json.encode(msgspec.to_builtins(self, str_keys=True), order="sorted").decode()


class NewerFormat(Exception):
    """The plan was written by a later kubestage."""


class _Header(msgspec.Struct):
    format: int


def decode(text: str) -> Plan | None:
    """Reads a stored plan. Returns None if the text is not one, so that the caller can try the backup copy."""
    header = decode_stored(text, _Header, None)
    if header and header.format > FORMAT:
        raise NewerFormat(
            f"the stored plan has format {header.format}, and this kubestage reads only {FORMAT}"
        )
    plan = decode_stored(text, Plan, None) if header else None
    return plan if plan and _is_whole(plan) else None


def _is_whole(plan: Plan) -> bool:
    """Whether the plan has the entries that every release has written, and that the stages look up."""
    return plan.config_version in plan.served and plan.inputs.keys() == set(NodeType)


@replayable_digest
def digest(value: object) -> str:
    return hashlib.sha256(
        msgspec.json.encode(msgspec.to_builtins(value, str_keys=True), order="sorted")
    ).hexdigest()[:12]
