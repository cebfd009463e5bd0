"""`kubestage rollout status`: follows a rollout until it is complete or has failed."""

import time
from contextlib import suppress
from typing import Literal, NamedTuple

import click

from controller.collaset.api import names
from controller.kube.client import Client
from controller.runtime.conditions import READY, STALLED, find_condition, holds, stored_status
from informers import Object, ServerError, TooManyRequests, Unreachable
from kubestage.cli import terminal
from kubestage.cli.rollout.selection import existing
from kubestage.cli.rollout.stored import progress_of, title

_POLL_SECONDS = 0.5
# While a rollout is judged, these are either left from before a retry, or for its deadline to decide.
_NOT_FINAL = ("PodFailing", "ProgressDeadlineExceeded", "SLOBurning", "Aborted")


class Verdict(NamedTuple):
    state: Literal["waiting", "complete", "failed"]
    message: str


def verdict(obj: Object) -> Verdict:
    status, progress = stored_status(obj), progress_of(obj)
    ready = find_condition(status, READY)
    # Under Kuperator's CRD, the request for an abort stays when it has been handled.
    handled = names.ABORT if ready and ready["reason"] == "Aborted" else ""
    has_request = any(key in obj.annotations for key in names.ROLLOUT_REQUESTS if key != handled)
    if ready is None or status.get("observedGeneration") != obj.generation or has_request:
        return Verdict("waiting", f"Waiting for the operator to see the change of {title(obj)}")
    if progress and progress.failed:
        fate = "It is rolled back to" if progress.phase == "RolledBack" else "The other pods stay on"
        return Verdict("failed", f"{progress.message}. {fate} {status.get('currentRevision')}")
    is_judged = progress is not None and progress.phase != "Resting"
    if holds(obj, STALLED) and not (is_judged and ready["reason"] in _NOT_FINAL):
        return Verdict("failed", ready["message"])
    replicas = obj.to_dict()["spec"].get("replicas", 0)
    count = f"{status.get('updatedAvailableReplicas', 0)} of {replicas} pods are updated and available"
    if is_judged or not holds(obj, READY) or ready["reason"] == "Paused":
        return Verdict("waiting", f"Waiting for {title(obj)}: {count}; {ready['message']}")
    if status.get("updatedRevision") != status.get("currentRevision"):
        return Verdict(
            "complete", f"{title(obj)} is rolled out as far as its partition or labels allow: {count}"
        )
    return Verdict("complete", f"{title(obj)} successfully rolled out")


def follow(client: Client, obj: Object, *, watch: bool, timeout: float, pinned: str) -> None:
    """Prints each new state. With `pinned`, the rollout of any other revision is a failure."""
    deadline, shown, uid = time.monotonic() + timeout, "", obj.uid
    while True:
        if obj.uid != uid or obj.deleting:
            raise click.ClickException(f"{title(obj)} has been deleted")
        status = stored_status(obj)
        if status.get("observedGeneration") == obj.generation and pinned not in (
            "",
            status.get("updatedRevision"),
        ):
            raise click.ClickException(
                f"{title(obj)} rolls out {status.get('updatedRevision')}, not {pinned}"
            )
        state, message = verdict(obj)
        if state == "failed":
            raise click.ClickException(f"{title(obj)}: {terminal.text(message).plain}")
        if message != shown:
            terminal.show(terminal.text(shown := message))
        if state == "complete" or not watch:
            return
        if timeout and time.monotonic() >= deadline:
            raise click.ClickException(f"timed out waiting for {title(obj)}")
        time.sleep(_POLL_SECONDS)
        with suppress(
            ServerError, TooManyRequests, Unreachable
        ):  # a rollout outlasts an API server's restart
            obj = existing(client, obj.namespace, obj.name)
