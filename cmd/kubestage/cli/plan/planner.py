"""Works out what applying manifests would do: dry-runs them, then calls each controller's `plan` hook."""

import difflib
import functools
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from controller.kube.client import Request
from controller.kube.discovery import is_served
from controller.kube.http.transport import Transport
from controller.kube.jsondiff import differences
from controller.runtime import Controller, Step
from controller.runtime.loop.offline import list_once, offline_reconciler
from controller.runtime.loop.reconciler import Reconciler
from informers import Event, MalformedObject, Object, Resource, Scope
from informers.objects import split_key
from kubestage.cli.plan.dry_apply import LAST_APPLIED, DryRunResult, dry_apply
from kubestage.cli.plan.files import Document, ManifestError

_MAX_FIELDS_NAMED = 6
# Allows one wrong letter. `InnoDBCluster`, which shares our API group, is less similar than this.
_TYPO_SIMILARITY = 0.9


class PlannedStep(NamedTuple):
    namespace: str
    step: Step


class Plan(NamedTuple):
    steps: list[PlannedStep]
    ignored: list[str]  # the kinds that no controller looks at


class Planner:
    def __init__(self, transport: Transport, controllers: Sequence[Controller[Any]]) -> None:
        self._transport = transport
        self._controllers = [controller for controller in controllers if controller.plan]
        self._ours = {controller.resource for controller in controllers if controller.resource.group}
        named = {
            watch.resource
            for controller in controllers
            for watch in controller.watches
            if watch.metadata_only
        }
        self._known = {resource.kind: resource for resource in self._ours | named}
        self._proposed: dict[tuple[Resource, str], Object] = {}
        self._listed = functools.cache(functools.partial(list_once, transport))
        self._is_served = functools.cache(functools.partial(is_served, transport))

    def plan(self, documents: Sequence[Document], namespace: str, *, namespace_given: bool) -> Plan:
        wanted = [(self._resource_of(document), document) for document in documents]
        dry_runs = {
            (dry_run.resource, dry_run.namespace, dry_run.name): dry_run  # the last of a name wins
            for resource, document in wanted
            if resource and (dry_run := self._dry_run(resource, document, namespace, namespace_given))
        }.values()
        self._proposed = {
            (dry_run.resource, dry_run.proposed.key): dry_run.proposed
            for dry_run in dry_runs
            if dry_run.proposed
        }
        steps = [
            PlannedStep(dry_run.namespace, step) for dry_run in dry_runs for step in _apply_step(dry_run)
        ]
        for place in dict.fromkeys(dry_run.namespace for dry_run in dry_runs):
            here = [dry_run for dry_run in dry_runs if dry_run.namespace == place and dry_run.proposed]
            for controller in self._controllers:
                steps += [
                    PlannedStep(place, step) for step in self._controller_steps(controller, place, here)
                ]
        ignored = sorted({document.manifest["kind"] for resource, document in wanted if resource is None})
        return Plan(steps, ignored)

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        """Serves the hooks' API requests. A Secret or ConfigMap in the manifests reads as if applied."""
        proposed = self._proposed.get((request.resource, f"{request.namespace}/{request.name}"))
        if request.verb == "get" and proposed and request.resource not in self._ours:
            return msgspec.json.encode(proposed.to_dict())
        return self._transport.send(request, timeout)

    def _resource_of(self, document: Document) -> Resource | None:
        kind, api_version = document.manifest["kind"], document.manifest["apiVersion"]
        resource = self._known.get(kind)
        if resource and api_version == resource.api_version:
            return resource
        # A typo in either field must not pass for a foreign kind, which would give a plan of no changes.
        for ours in self._ours:
            in_our_group = api_version.partition("/")[0] == ours.group
            if kind == ours.kind or (in_our_group and _is_typo_for(kind, ours.kind)):
                raise ManifestError(
                    f"{document.origin}: write apiVersion: {ours.api_version} and kind: {ours.kind}"
                )
        return None

    def _dry_run(
        self, resource: Resource, document: Document, namespace: str, namespace_given: bool
    ) -> DryRunResult:
        metadata = document.manifest.get("metadata")
        if (
            not isinstance(metadata, dict)
            or not metadata.get("name")
            or not isinstance(metadata["name"], str)
        ):
            raise ManifestError(f"{document.origin} has no metadata.name")
        own = str(metadata.get("namespace") or namespace) if resource.namespaced else ""
        if namespace_given and own not in ("", namespace):
            raise ManifestError(f"{document.origin} is for the namespace {own!r}, not {namespace!r}")
        if not self._is_served(resource):
            remedy = "kubestage crds | kubectl apply --server-side -f -"
            raise ManifestError(f"this cluster has no CRD for {resource.kind}. Install it with: {remedy}")
        manifest = {**document.manifest, "metadata": {**metadata, "namespace": own}}
        return dry_apply(
            self._transport, resource, manifest, fallback_namespace=self._transport.config.namespace
        )

    def _controller_steps(
        self, controller: Controller[Any], namespace: str, dry_runs: list[DryRunResult]
    ) -> Iterator[Step]:
        watched = {controller.resource, *(watch.resource for watch in controller.watches)}
        relevant = [dry_run for dry_run in dry_runs if dry_run.resource in watched]
        if not relevant or not self._is_served(controller.resource):
            return
        reconciler = offline_reconciler(
            controller, functools.partial(self._fetch, controller), self, namespaces=[namespace]
        )
        for key in sorted({key for dry_run in relevant for key in _keys_to_sync(reconciler, dry_run)}):
            stored = reconciler.caches.listers[controller.resource].get(*split_key(key))
            obj = self._proposed.get((controller.resource, key), stored)
            if obj is None or controller.plan is None:
                continue
            try:
                ctx = controller.context(reconciler.dependencies_for(obj, proposed=obj is not stored))
                # Only one resource's repeats are dropped. Equal steps of two resources both happen.
                yield from dict.fromkeys(controller.plan(ctx))
            except MalformedObject as error:
                yield Step("refuse", obj.resource.kind, obj.name, str(error))

    def _fetch(self, controller: Controller[Any], scope: Scope) -> list[Object]:
        """The stored objects, overlaid with the proposed ones. The controller's own kind is not overlaid."""
        stored = self._listed(scope) if self._is_served(scope.resource) else []
        if scope.resource == controller.resource:
            return stored
        return stored + [
            obj for obj in self._proposed.values() if obj.resource == scope.resource and scope.covers(obj)
        ]


def _is_typo_for(typed: str, kind: str) -> bool:
    plain = unicodedata.normalize("NFKC", typed).lower()
    return difflib.SequenceMatcher(None, plain, kind.lower()).ratio() >= _TYPO_SIMILARITY


def _keys_to_sync(reconciler: Reconciler, dry_run: DryRunResult) -> Iterator[str]:
    """The keys that the change would enqueue. A Secret alone can restart a cluster that no file names."""
    own = dry_run.resource == reconciler.controller.resource
    if not own and dry_run.stored and not _changed_fields(dry_run):
        return
    for informer, watch in reconciler.caches.feeds:
        for state in (dry_run.stored, dry_run.proposed):
            if state and informer.scope.resource == state.resource and informer.scope.covers(state):
                yield from reconciler.caches.keys_for(watch, Event("added", state))


def _apply_step(dry_run: DryRunResult) -> Iterator[Step]:
    kind, name = dry_run.resource.kind, dry_run.name
    if dry_run.proposed is None:
        yield Step("refuse", kind, name, dry_run.refusal)
    elif dry_run.stored is None:
        yield Step("create", kind, name, "it does not exist yet")
    elif fields := _changed_fields(dry_run):
        more = f" and {len(fields) - _MAX_FIELDS_NAMED} more" if len(fields) > _MAX_FIELDS_NAMED else ""
        yield Step("update", kind, name, ", ".join(fields[:_MAX_FIELDS_NAMED]) + more)


def _changed_fields(dry_run: DryRunResult) -> list[str]:
    """The paths of the fields that change. Values are left out, since they may be a Secret's."""
    before, after = (_user_fields(state) for state in (dry_run.stored, dry_run.proposed))
    return list(_differing(before, after, ""))


def _user_fields(obj: Object | None) -> dict[str, Any]:
    if obj is None:
        return {}
    annotations = {name: value for name, value in obj.annotations.items() if name != LAST_APPLIED}
    metadata = {"labels": dict(obj.labels), "annotations": annotations, "finalizers": obj.finalizers}
    return {**obj.to_dict(), "metadata": metadata, "status": None}


def _differing(before: Any, after: Any, path: str) -> Iterator[str]:
    for found, was, now in differences(before, after, path):
        if not (was and now) and (was or now) and isinstance(was or now, dict):
            yield from _differing(was or {}, now or {}, found)  # name the fields of an added or removed map
        else:
            yield found.removeprefix(".")
