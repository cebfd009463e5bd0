"""Leader election on a Lease.

Only local clocks are trusted. A leader counts its term from when it sent its last renewal. A candidate waits
the whole lease duration from when it saw the Lease change, which is later and longer. This narrows the time
in which two processes could write, but it is not fencing: a paused process can still send late.

A leader whose precedence is below `INSTALLED` also polls the cluster's other Leases, and works only while no
other leader's scope overlaps with its own.
"""

import math
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
from loguru import logger

from controller.kube.client import Api, Request
from controller.kube.election.competitors import Competitor, CompetitorTracker
from controller.kube.election.leaders import (
    DUTIES_ANNOTATION,
    LeaderLister,
    LeaderRecord,
    LeaderScope,
    Lease,
    Precedence,
)
from controller.kube.election.shard_table import MAX_SHARDS, group_name
from controller.kube.resources import LEASES
from controller.kube.times import micro_time
from informers import AlreadyExists, ApiError, Conflict, Manifest, NotFound, Object, ServerError
from informers.objects import is_earlier

# An installed operator starts without asking, so both may work for this long before we notice it.
_COMPETITOR_POLL_SECONDS = 0.5
# How often a leader whose renewal failed tries in each retry period.
_TRIES_A_PERIOD = 4


@dataclass(frozen=True)
class Election:
    """Which Lease to hold, and the timings in seconds."""

    namespace: str
    name: str
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0
    identity: str = field(default_factory=lambda: f"{socket.gethostname()}_{secrets.token_hex(4)}")
    precedence: Precedence = Precedence.INSTALLED
    #: With 1 or more, all replicas work, and share out this many shards of the namespaces.
    shards: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.shards <= MAX_SHARDS:
            raise ValueError(f"the number of shards must be from 0 to {MAX_SHARDS}")
        if not self.lease_duration > self.renew_deadline > 1.2 * self.retry_period > 0:
            raise ValueError(
                "the lease duration must exceed the renew deadline, and that 1.2 times the retry period"
            )

    @property
    def holder(self) -> str:
        """The Lease's holder during our term."""
        return group_name(self.shards) if self.shards else self.identity

    def __str__(self) -> str:
        return f"the lease {self.namespace}/{self.name}"


def uptime() -> float:
    """Seconds since boot. Unlike the monotonic clock, this counts the time that a laptop sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


class Elector:
    """Acquires and renews a Lease for one term. A lost term is final, since another leader may have acted.

    One thread calls `step`; any may read `leading`. `on_change` is called when the term begins or ends.
    `on_restore` is called when the Lease's version goes back, which means that etcd was restored.
    `controllers` gives the namespaces of each controller that the leader runs; none means all.
    """

    def __init__(
        self,
        api: Api,
        election: Election,
        on_change: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = uptime,
        *,
        controllers: Mapping[str, Sequence[str]] | None = None,
        on_restore: Callable[[], None] = lambda: None,
    ) -> None:
        self.election = election
        self._api = api
        self._on_change = on_change
        self._on_restore = on_restore
        self._clock = clock
        self._stopping = threading.Event()
        self._wake = threading.Event()
        self._lease: Object | None = None
        self._seen = LeaderRecord()
        self._seen_at = 0.0
        self._version = ""  # of the server's last reply
        self._restored_at = -math.inf
        self._may_hold_lease = False
        self._term_ends: float | None = None
        self._loss: str | None = None
        self._scope = LeaderScope(controllers or {}, election.precedence, election.holder)
        self._duties = msgspec.json.encode(self._scope).decode()
        self._tracker = CompetitorTracker(
            LeaderLister(api), f"{election.namespace}/{election.name}", self._scope, clock
        )
        self._awaited: str | None = None
        self._begun = False
        #: Whether the term ended because a leader with precedence appeared.
        self.yielded = False
        self.has_looked = False
        self.last_error: str | None = None
        self.thread = threading.Thread(target=self._run, name="leader election", daemon=True)

    @property
    def loss(self) -> str | None:
        """Why the term has ended, if it has."""
        if self._loss is None and self._term_ends is not None and self._clock() >= self._term_ends:
            cause = f": {self.last_error}" if self.last_error else ""
            self._loss = f"{self.election} was not renewed within {self.election.renew_deadline:g} s{cause}"
        return self._loss

    @property
    def leading(self) -> bool:
        return self._begun and self.loss is None

    @property
    def runs_unsharded(self) -> bool:
        """Whether this is the one replica that runs the controllers which are not sharded."""
        return self.leading

    def start(self) -> None:
        self.thread.start()

    def stop(self, *, release: bool) -> None:
        """Stops electing. Pass `release` only if nothing can write any more; otherwise let the Lease expire."""
        self._stopping.set()
        self._wake.set()
        if release and self.thread.is_alive():
            self.thread.join(self.election.renew_deadline)
        self._loss = self.loss or f"{self.election} was given up"
        if release and self._may_hold_lease:
            try:
                self._release()
            except ApiError as error:
                logger.warning("Could not release {}, which will lapse: {}", self.election, error)

    def step(self) -> float:
        """Tries once to acquire or renew the Lease. Returns the seconds until the next try."""
        if self.loss:
            return 0.0
        began = self._clock()
        try:
            if self._term_ends is None:
                self._try_acquire()
            else:
                self._hold()
            self.last_error = None
        except (Conflict, AlreadyExists):
            self._lease = None  # another candidate wrote first
        except ApiError as error:
            self._lease = None
            if str(error) != self.last_error:
                logger.warning("Will keep trying for {}: {}", self.election, error)
            self.last_error = str(error)
        return self._pause(began)

    def _run(self) -> None:
        while not self.loss:
            self._wake.wait(self.step())
            self._wake.clear()
            if self._stopping.is_set():
                return
        self._on_change()

    def _pause(self, began: float) -> float:
        period, now = self.election.retry_period, self._clock()
        if self._term_ends is not None:
            # The time that a try took counts as waiting, so a hung request is followed by another at once.
            failed = self._lease is None
            period = max(0.0, began + (period / _TRIES_A_PERIOD if failed else period) - now)
            period = min(period, _COMPETITOR_POLL_SECONDS) if self._defers else period
            return 0.0 if self.loss else min(period, self._term_ends - now)
        # Keep the jitter small and try at the moment of expiry, since both add to the failover time.
        pause = period * random.uniform(0.6, 1.2)
        return min(pause, self._expires_at - now) if self._expires_at > now else pause

    @property
    def _expires_at(self) -> float:
        if self._seen.holder_identity in ("", self.election.holder):
            # A restored Lease may look free while the leader that it has forgotten still works.
            return self._restored_at + self.election.lease_duration
        lasts = self._seen.lease_duration_seconds or self.election.lease_duration
        return max(self._seen_at + lasts, self._restored_at + self.election.lease_duration)

    def _try_acquire(self) -> None:
        lease = self._fetch()
        self.has_looked = True
        # The holder of a deleted Lease still thinks that it leads, so the last record seen still applies.
        if lease is not None and (record := lease.view(Lease).spec) != self._seen:
            if record.holder_identity not in ("", self._seen.holder_identity, self.election.holder):
                logger.info("Standing by: {} holds {}", record.holder_identity, self.election)
            self._seen, self._seen_at = record, self._clock()
        if self._clock() < self._expires_at or self._stopping.is_set() or not self._may_acquire(lease):
            return
        if ahead := [
            competitor
            for competitor in self._live_competitors()
            if competitor.precedence >= self.election.precedence
        ]:
            self._stand_by(ahead[0])
            return
        self._write_as_holder(lease)
        self._check_competitors()

    def _may_acquire(self, lease: Object | None) -> bool:
        """Whether we may write a Lease that is free, expired or already ours."""
        return True

    def _hold(self) -> None:
        # Check first, so that a leader that cannot list its competitors also stops renewing.
        self._check_competitors()
        if not self.loss and (not self._defers or self._renewal_is_due):
            self._renew()

    @property
    def _renewal_is_due(self) -> bool:
        assert self._term_ends is not None
        return self._clock() - (self._term_ends - self.election.renew_deadline) >= self.election.retry_period

    def _check_competitors(self) -> None:
        """Begins the term if there is no competitor, and ends it if one outranks us.

        This runs after our Lease is written, so of two who acquire at once, at least one sees the other.
        """
        competitors = self._live_competitors()
        if winner := next(filter(self._outranks_us, competitors), None):
            self.yielded = True
            self._loss = str(winner)
        elif self._begun:
            return
        elif competitors:
            self._stand_by(competitors[0])
        else:
            self._begun = True
            self._announce()
            self._on_change()

    def _announce(self) -> None:
        logger.info("Leading: {} holds {}", self.election.identity, self.election)

    @property
    def _defers(self) -> bool:
        return self.election.precedence < Precedence.INSTALLED

    def _live_competitors(self) -> list[Competitor]:
        return self._tracker.live(self._timeout()) if self._defers else []

    def _outranks_us(self, competitor: Competitor) -> bool:
        """Whether we must give way. At equal precedence a working leader stays; otherwise the lower key wins."""
        if not competitor.leader.record.holder_identity:
            return False
        if competitor.precedence != self.election.precedence:
            return competitor.precedence > self.election.precedence
        return not self._begun and competitor.leader.key < f"{self.election.namespace}/{self.election.name}"

    def _stand_by(self, reason: Competitor | str) -> None:
        if (awaited := str(reason)) != self._awaited:
            self._awaited = awaited
            logger.info("Standing by: {}", awaited)

    def _renew(self) -> None:
        if self._lease is not None:
            try:
                return self._write_as_holder(self._lease)
            except (Conflict, NotFound):
                pass
        lease = self._fetch()
        if lease is None or (holder := lease.view(Lease).spec.holder_identity) == self.election.identity:
            return self._write_as_holder(lease)
        self._loss = f"{self.election} was taken by {holder}" if holder else f"{self.election} was cleared"
        return None

    def _write_as_holder(self, lease: Object | None) -> None:
        self._may_hold_lease, sent_at = True, self._clock()
        self._lease = self._write(lease, {}, **self._holder_spec(lease))
        self._extend_term(sent_at)

    def _holder_spec(self, lease: Object | None) -> dict[str, object]:
        record = lease.view(Lease).spec if lease else self._seen
        ours = record.holder_identity == self.election.holder
        now = micro_time(datetime.now(UTC))
        return {
            "holderIdentity": self.election.holder,
            "leaseDurationSeconds": math.ceil(self.election.lease_duration),
            "acquireTime": record.acquire_time if ours else now,
            "renewTime": now,
            "leaseTransitions": record.lease_transitions + (lease is not None and not ours),
        }

    def _extend_term(self, sent_at: float) -> None:
        if not self.loss:
            self._term_ends = sent_at + self.election.renew_deadline

    def _release(self) -> None:
        lease = self._fetch()
        if lease is not None and lease.view(Lease).spec.holder_identity == self.election.identity:
            self._write(lease, {}, holderIdentity="", leaseDurationSeconds=1)
            logger.info("Released {}", self.election)

    def _fetch(self) -> Object | None:
        try:
            return self._send(Request("get", LEASES, self.election.namespace, self.election.name))
        except NotFound:
            return None

    def _write(self, lease: Object | None, annotations: Mapping[str, str | None], **spec: object) -> Object:
        """Creates or replaces the Lease. An annotation that is given as None is removed."""
        namespace, name = self.election.namespace, self.election.name
        blank = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": {"name": name}}
        manifest: Manifest = lease.to_dict() if lease else blank
        merged = {**(lease.annotations if lease else {}), DUTIES_ANNOTATION: self._duties, **annotations}
        kept = {key: text for key, text in merged.items() if text is not None}
        metadata = {**manifest["metadata"], "annotations": kept}
        body = {**manifest, "metadata": metadata, "spec": {**manifest.get("spec", {}), **spec}}
        return self._send(Request("replace" if lease else "create", LEASES, namespace, name, body=body))

    def _timeout(self) -> float:
        # Half the deadline, so that one hung request leaves time for another.
        timeout = self.election.renew_deadline / 2
        if self._term_ends is not None and self._loss is None:
            timeout = min(timeout, self._term_ends - self._clock())
        return timeout

    def _send(self, request: Request) -> Object:
        try:
            lease = Object.from_json(LEASES, self._api.send(request, self._timeout()))
            lease.view(Lease)
        except ValueError as error:
            raise ServerError(f"the reply is no Lease: {error}") from None
        if is_earlier(lease.resource_version, self._version):
            logger.warning("The version of {} went back, so etcd was probably restored", self.election)
            self._restored_at = self._clock()
            self._on_restore()
        self._version = lease.resource_version
        return lease
