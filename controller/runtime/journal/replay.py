"""Replays a recorded sync on the current stages, and reports where they decide differently."""

import dataclasses
import typing
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from controller.kube import jsondiff
from controller.kube.client import Request
from controller.kube.jsondiff import round_trip
from controller.runtime.definition import Controller
from controller.runtime.digests import exchanging
from controller.runtime.effects.environment import Interceptor
from controller.runtime.journal import own_texts
from controller.runtime.journal.exchanges import asked_of_api, asked_of_port, error_of, events_of, from_plain
from controller.runtime.journal.own_texts import OwnTexts
from controller.runtime.journal.reader import RecordedSync
from controller.runtime.journal.records import Exchange, StageRecord
from controller.runtime.loop.offline import offline_reconciler
from controller.runtime.loop.reconciler import SyncReport
from controller.runtime.loop.sync import sync
from controller.runtime.ports import PortCall
from controller.runtime.results import Continue, Retry
from controller.runtime.stopped_stages import STOPPED_STAGES
from informers import Object, Resource
from informers.objects import Metadata

T = TypeVar("T")

_MAX_VALUE_LENGTH = 80


class _OffRecord(BaseException):
    """The sync asked what the journal cannot answer, so nothing after this point can be compared."""


class _ReplayInterceptor(Interceptor):
    """Answers a sync from the journal. It also serves as the recorder and the API, so no request gets out."""

    def __init__(self, recorded: RecordedSync) -> None:
        self.differences: list[str] = []
        #: Pseudonyms, each with a text that today's code sent in its place.
        self.matches: list[tuple[str, str]] = []
        #: Requests that the journal has in another form, or not at all.
        self.unmatched: list[tuple[Request, Any]] = []
        self._objects = recorded.objects
        self._unused: dict[str, list[Exchange]] = defaultdict(list)
        self._last_facts: dict[str, Exchange] = {}
        for exchange in recorded.record.exchanges:
            self._unused[exchange.label].append(exchange)

    @property
    def omitted(self) -> list[Exchange]:
        return [exchange for unused in self._unused.values() for exchange in unused if exchange.is_decision]

    def request(self, request: Request, send: Callable[[], bytes]) -> bytes:
        asked = asked_of_api(request)
        if all(exchange.sent != asked.sent for exchange in self._unused[asked.label]):
            self.unmatched.append((request, asked.sent))
        answer = self._answer(asked)
        items = [self._objects[id].to_dict() for id in answer.objects]
        return msgspec.json.encode(
            {"metadata": answer.value, "items": items} if request.verb == "list" else items[0]
        )

    def call(self, call: PortCall, invoke: Callable[[], Any]) -> Any:
        shape = typing.get_type_hints(call.declaration).get("return", Any)
        return round_trip(self._answer(asked_of_port(call)).value, shape)

    def observe(self, label: str, shape: Any, look: Callable[[], T]) -> T:
        # Reading the clock more often than the recorded sync did is not a difference: repeat the last value.
        if self._unused[label] or label not in self._last_facts:
            self._last_facts[label] = self._answer(Exchange("fact", label))
        fact = self._last_facts[label]
        if isinstance(shape, Resource):
            return cast(T, self._objects[fact.objects[0]] if fact.objects else None)
        return cast(T, from_plain(fact.value, shape))

    def noticed(self, label: str, look: Callable[[], bool]) -> bool:
        return bool(self._unused[label])

    def _answer(self, asked: Exchange) -> Exchange:
        unused = self._unused[asked.label]
        if not unused:
            verb = "does" if asked.is_decision else "asks what the journal cannot answer"
            self.differences.append(f"now {verb}: {asked.label}")
            raise _OffRecord
        # Concurrent requests were recorded in any order, so match by content first and by position second.
        answer = unused.pop(
            next((place for place, exchange in enumerate(unused) if exchange.sent == asked.sent), 0)
        )
        if answer.sent != asked.sent:
            self.matches += own_texts.matches(answer.sent, asked.sent)
        was, now = _without_stopped_stages(answer.sent), _without_stopped_stages(asked.sent)
        if asked.is_decision and was != now:
            self.differences.append(f"{asked.label}: {_first_change(was, now)}")
        if answer.failure:
            raise error_of(answer.failure)
        return answer

    def interceptor(self, memory: Mapping[str, Any], failures: int) -> Interceptor:
        return self

    def synced(self, report: SyncReport) -> None:
        """The reconciler only builds the context here."""

    def forgotten(self, controller: Controller[Any], key: str) -> None:
        """The reconciler only builds the context here."""

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        raise AssertionError(f"a replay has no API server to {request!r}")


def replay(recorded: RecordedSync, controller: Controller[Any]) -> list[str]:
    """Replays a sync with its recorded settings, objects and answers. Returns the differences, if any."""
    if controller.settings is not None and recorded.settings is not None:
        controller = dataclasses.replace(
            controller, settings=round_trip(recorded.settings, type(controller.settings))
        )
    if recorded.format == 1:  # release 0.1.0 did not write these conditions
        controller = dataclasses.replace(controller, ready_conditions=False)
    keeps_own_texts = controller.privacy is not None and controller.privacy.stand_in is not None
    known = {} if keeps_own_texts else recorded.own_texts
    while True:
        attempt = _with_texts(recorded, known)
        interceptor = _ReplayInterceptor(attempt)
        with exchanging(recorded.digests):
            differences = _differences(attempt, controller, interceptor)
        if not differences:
            recorded.own_texts.update(known)
            return []
        more = known if keeps_own_texts else _learn(attempt, interceptor, known)
        if more == known:
            return differences
        known = more


def _with_texts(recorded: RecordedSync, known: OwnTexts) -> RecordedSync:
    if not known:
        return recorded
    named = {id: recorded.objects[id] for id in recorded.record.object_ids}
    objects = {
        id: Object.from_dict(obj.resource, own_texts.restored(obj.to_dict(), known))
        for id, obj in named.items()
    }
    exchanges = tuple(
        replace(exchange, sent=own_texts.restored(exchange.sent, known))
        for exchange in recorded.record.exchanges
    )
    return dataclasses.replace(
        recorded, record=replace(recorded.record, exchanges=exchanges), objects=objects
    )


def _learn(recorded: RecordedSync, interceptor: _ReplayInterceptor, known: OwnTexts) -> OwnTexts:
    """Extends `known` from the texts that the replay sent where the journal has pseudonyms.

    A write that the journal lacks may only restore a text that the object holds as a pseudonym.
    """
    record = recorded.record
    read = (
        id
        for exchange in record.exchanges
        if not exchange.is_decision and not exchange.sent
        for id in exchange.objects
    )
    before = [recorded.objects[id] for id in (record.object, *record.inputs, *read)]
    found = list(interceptor.matches)
    targets = {
        (request.resource, request.namespace, request.name): sent for request, sent in interceptor.unmatched
    }
    given = []
    for obj in before:
        if (place := (obj.resource, obj.namespace, obj.name)) in targets:
            found += own_texts.matches(obj.to_dict(), targets[place])
        if obj.uid == recorded.object.uid:
            # Its annotations may be the controller's.
            given.append(Object(obj.resource, Metadata(), obj.body))
        elif obj.controller is None and place not in targets:
            given.append(obj)
    return own_texts.extended(known, found, given)


def _differences(
    recorded: RecordedSync, controller: Controller[Any], interceptor: _ReplayInterceptor
) -> list[str]:
    inputs = recorded.inputs
    reconciler = offline_reconciler(
        controller,
        lambda scope: [obj for obj in inputs if obj.resource == scope.resource and not scope.metadata_only],
        interceptor,
        recorder=interceptor,
    )
    dependencies = reconciler.dependencies_for(recorded.object)
    dependencies.state.memory.update(round_trip(recorded.record.memory, dict[str, Any]))
    ctx = controller.context(dependencies)
    try:
        outcome = sync(controller, ctx, dependencies, recorded.record.failures)
    except _OffRecord:
        return interceptor.differences
    stages = [StageRecord(run.stage, run.result) for run in outcome.runs]
    was, now = Counter(recorded.record.events), Counter(events_of(dependencies.output))
    return [
        *_stage_changes(list(recorded.record.stages), stages),
        *interceptor.differences,
        *(f"now leaves out: {exchange.label}" for exchange in interceptor.omitted),
        *(f"now leaves out the event {event.reason}: {event.message}" for event in was - now),
        *(f"now records the event {event.reason}: {event.message}" for event in now - was),
    ]


def _stage_changes(was: list[StageRecord], now: list[StageRecord]) -> Iterator[str]:
    """Reports stages that now stop differently. Adding, dropping or renaming one that continues is no change."""
    stops = [[_without_stalled(run) for run in stages if run.result != Continue()] for stages in (was, now)]
    if stops[0] != stops[1]:
        before, after = (
            "; ".join(f"{run.stage}: {run.result!r}" for run in side) or "in sync" for side in stops
        )
        yield f"was {before}, now {after}"


def _without_stalled(run: StageRecord) -> StageRecord:
    """Drops a retry's `stalled`, which is compared as part of the status. Format 1 journals lack it."""
    return replace(run, result=replace(run.result, stalled=False)) if isinstance(run.result, Retry) else run


def _without_stopped_stages(body: Any) -> Any:
    """Drops `stoppedStages`, which repeats results that are compared anyway. Format 1 journals lack it."""
    if not isinstance(body, dict) or not isinstance(status := body.get("status"), dict):
        return body
    return body | {"status": {name: value for name, value in status.items() if name != STOPPED_STAGES}}


def _first_change(before: Any, after: Any) -> str:
    # In a merge patch, null and absent mean different things.
    path, was, now = next(jsondiff.differences(before, after, absent=msgspec.UNSET))
    if msgspec.UNSET in (was, now):
        return f"{path} is now {'set' if was is msgspec.UNSET else 'left out'}"
    return f"{path} was {repr(was)[:_MAX_VALUE_LENGTH]}, now {repr(now)[:_MAX_VALUE_LENGTH]}"
