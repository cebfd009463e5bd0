"""The checks behind `/healthz` (would a restart help?) and `/readyz` (is what we know current?)."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from controller.kube.election.elector import Elector
from controller.runtime.manager.server import Page
from controller.runtime.manager.workers import ControllerRunner


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str = ""

    def __str__(self) -> str:
        head = f"[+]{self.name} ok" if self.ok else f"[-]{self.name} failed"
        return f"{head}: {' '.join(self.detail.split())}" if self.detail else head


def page_of(probe: str, checks: Sequence[Check], verbose: bool) -> Page:
    """The response to a probe, in the format that the API server uses for its own."""
    passed = all(check.ok for check in checks)
    if passed and not verbose:
        return Page(200, b"ok")
    lines = [*map(str, checks), f"{probe} check {'passed' if passed else 'failed'}", ""]
    return Page(200 if passed else 500, "\n".join(lines).encode())


def threads_alive(threads: Iterable[threading.Thread]) -> Check:
    dead = sorted({thread.name for thread in threads if thread.ident is not None and not thread.is_alive()})
    return Check("threads", not dead, f"died: {', '.join(dead)}" if dead else "")


def syncs_moving(runners: Iterable[ControllerRunner], limit: float) -> Check:
    stuck = [
        f"{runner.controller.name} {key} has run for {seconds:.0f} s"
        for runner in runners
        for key, seconds in runner.queue.stats().running.items()
        if seconds > limit
    ]
    return Check("syncs", not stuck, "; ".join(stuck))


def lease_valid(elector: Elector) -> Check:
    loss = elector.loss
    return Check("leader-election", not loss, loss or ("leading" if elector.leading else "standing by"))


def lease_reachable(elector: Elector) -> Check:
    """Fails until the lease has been read, so that a rollout cannot replace a working replica with a cut-off one."""
    if elector.has_looked:
        return lease_valid(elector)
    return Check("leader-election", False, elector.last_error or "starting")


def caches_current(runner: ControllerRunner, limit: float) -> Check:
    name = f"caches-{runner.controller.name}"
    if not runner.has_synced:
        return Check(name, False, runner.waiting_for or "the first lists are being delivered")
    for informer in runner.caches.informers:
        if informer.silence > limit:
            cause = informer.reflector.last_error or f"nothing about {informer.scope}"
            return Check(name, False, f"out of contact for {informer.silence:.0f} s: {cause}")
    return Check(name, True)
