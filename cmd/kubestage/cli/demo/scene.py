"""Helpers for the demo's scenes: change a resource, then print its progress until it converges."""

import json
import shlex
import textwrap
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.resources import files
from queue import Empty, SimpleQueue
from typing import Any

import click
import yaml

from controller.kube.resources import PODS
from controller.runtime.conditions import SYNCED, find_condition, holds, stored_status
from controller.runtime.stopped_stages import StoppedStage, stored_in
from controller.sandbox.cluster import Sandbox
from controller.sandbox.processes import Process
from informers import Event, InformerFactory, Object, Resource, Scope
from kubestage.cli.demo.narrator import Narrator

NAMESPACE = "default"

# Seconds for one step. Ten are usual; the rest is so that the demo does not fail on a busy laptop.
_STEP_TIMEOUT = 240.0


class Scene:
    """Changes resources and prints what happens to them.

    Informers feed one queue and the main thread prints from it, so lines come in the order of events.
    """

    def __init__(self, sandbox: Sandbox, operator: Process, narrator: Narrator) -> None:
        self.sandbox = sandbox
        self.client = sandbox.client
        self.narrator = narrator
        self._operator = operator
        self._informers = InformerFactory(sandbox.cluster.transport)
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._latest: dict[tuple[Resource, str], Object] = {}
        self._last_printed: dict[tuple[str, str], object] = {}
        self._waiting: StoppedStage | None = None
        self._watch(PODS)

    def close(self) -> None:
        self._informers.stop()

    def create(self, resource: Resource, file: str) -> Object:
        text = files("kubestage.cli.demo").joinpath(file).read_text(encoding="utf-8")
        self.narrator.action("kubectl apply -f -")
        self.narrator.say(textwrap.indent(text.rstrip(), "    "))
        manifest = yaml.safe_load(text)
        manifest["metadata"]["namespace"] = NAMESPACE
        self._waiting = None
        self._watch(resource)
        return self.client.create(resource, manifest)

    def patch(self, obj: Object, patch: Mapping[str, Any]) -> Object:
        target = f"{obj.resource.kind.lower()} {obj.name}"
        self.narrator.action(f"kubectl patch {target} --type merge -p {shlex.quote(json.dumps(patch))}")
        return self.client.patch(obj.resource, NAMESPACE, obj.name, patch)

    def converge(self, obj: Object, done: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        """Waits until this generation is synced and `done(status)` is true. Returns the status."""

        def converged() -> bool:
            latest = self._latest.get((obj.resource, obj.name))
            synced = (find_condition(stored_status(latest), SYNCED) if latest else None) or {}
            current = synced.get("status") == "True" and synced.get("observedGeneration", 0) >= obj.generation
            return bool(latest and latest.uid == obj.uid and current and done(stored_status(latest)))

        self.until(converged, f"{obj.resource.kind} {obj.name} to converge")
        return stored_status(self._latest[obj.resource, obj.name])

    def until(self, done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _STEP_TIMEOUT
        while not (self._events.empty() and done()):
            self.check()
            self.require(
                time.monotonic() < deadline, f"gave up waiting for {what}. Last seen: {self._waiting}"
            )
            with suppress(Empty):
                self._print_event(self._events.get(timeout=0.1))

    def check(self) -> None:
        self.sandbox.control_plane.check()
        self._operator.check()
        faults = self.sandbox.faults()
        self.require(not faults, "; ".join(faults))

    def require(self, fact: object, problem: str) -> None:
        if not fact:
            log = textwrap.indent(self._operator.log_tail(10), "  ")
            raise click.ClickException(
                f"The demo failed: {problem}.\nThe end of the operator's log (--dir DIR keeps all logs):\n{log}"
            )

    def pods(self, prefix: str) -> list[Object]:
        found = [pod for pod in self.client.list(PODS, NAMESPACE) if pod.name.startswith(prefix)]
        return sorted(found, key=lambda pod: pod.name)

    def _watch(self, resource: Resource) -> None:
        self._informers.informer(Scope(resource, NAMESPACE)).add_handler(self._events.put)
        self._informers.start()
        self._informers.wait_for_sync()

    def _print_event(self, event: Event) -> None:
        obj = event.object
        self._latest[obj.resource, obj.name] = obj
        if obj.resource == PODS:
            if not (obj.controller and obj.controller.kind == "Job"):  # the stages tell how those fare
                self._print_pod(obj)
        elif entries := stored_in(stored_status(obj)):
            self._print_stage(obj, entries[0])

    def _print_stage(self, obj: Object, entry: StoppedStage) -> None:
        """Prints one line for each wait, however often its message changes meanwhile."""
        repeated = self._waiting is not None and self._waiting.message == entry.message
        self._waiting = entry
        if self._changed(obj, (obj.generation, entry.stage, entry.reason)) and entry.message and not repeated:
            self.narrator.stage(f"{entry.stage}: {entry.message}", failed=entry.verb in ("failed", "refused"))

    def _print_pod(self, pod: Object) -> None:
        status = stored_status(pod)
        ready = holds(pod, "Ready")
        was_printed = (pod.resource.kind, pod.uid) in self._last_printed
        if pod.deleting:
            if self._changed(pod, "stopping"):
                self.narrator.pod(f"{pod.name} is stopping", up=False)
        elif ready and self._changed(pod, "ready"):
            image = pod.to_dict()["spec"]["containers"][0]["image"]
            where = f"again, with {image}" if was_printed else f"at {status['podIP']}"
            self.narrator.pod(f"{pod.name} is ready {where}", up=True)
        elif not ready and was_printed and self._changed(pod, "drained"):
            self.narrator.pod(f"{pod.name} is out of service", up=False)

    def _changed(self, obj: Object, state: object) -> bool:
        key = (obj.resource.kind, obj.uid)
        before, self._last_printed[key] = self._last_printed.get(key), state
        return state != before
