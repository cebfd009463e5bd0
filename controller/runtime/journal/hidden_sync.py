"""The record of one sync, with its secrets hidden."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from controller.runtime.journal.exchanges import events_of
from controller.runtime.journal.messages import Messages
from controller.runtime.journal.recording import Asked, RecordingInterceptor
from controller.runtime.journal.records import Exchange, StageRecord, Sync
from controller.runtime.journal.redaction import Redactor
from controller.runtime.loop.reconciler import SyncReport
from controller.runtime.privacy import Subject
from controller.runtime.results import Continue, StageResult
from informers import Object

# A word up to this long, such as "available", may be both in a message and a hidden value by coincidence.
_LONGEST_COMMON_WORD = 11


class HiddenSync:
    def __init__(self, report: SyncReport, redactor: Redactor, messages: Messages) -> None:
        assert isinstance(report.interceptor, RecordingInterceptor)
        self._report = report
        self._interceptor = report.interceptor
        self._redactor = redactor
        self._messages = messages
        answers = (obj for asked in self._interceptor.exchanges for obj in asked.objects)
        self.objects = [report.object, *report.inputs, *answers]

    def record(self, ids: Callable[[Sequence[Object]], tuple[int, ...]]) -> Sync:
        """Builds the redacted record. If that finds a newly quoted secret, redact again: earlier output may hold it."""
        report, hidden = self._report, self._messages.hidden
        exchanges = tuple(self._exchange(asked, ids(asked.objects)) for asked in self._interceptor.exchanges)
        events = events_of(report.output)
        results = [run.result for run in report.outcome.runs if not isinstance(run.result, Continue)]
        for message in {item.message for item in (*results, *events)}:
            self._messages.search(message, self._may_be_coincidence)
        return Sync(
            controller=report.controller.name,
            time=self._interceptor.began,
            object=ids([report.object])[0],
            inputs=ids(report.inputs),
            stages=tuple(StageRecord(run.stage, self._result(run.result)) for run in report.outcome.runs),
            memory={
                hidden(name): self._redactor.value(value) for name, value in self._interceptor.memory.items()
            },
            failures=self._interceptor.failures,
            exchanges=exchanges,
            events=tuple(replace(event, message=hidden(event.message)) for event in events),
            seconds=round(report.seconds, 4),
        )

    def _exchange(self, asked: Asked, objects: tuple[int, ...]) -> Exchange:
        exchange, redactor = asked.exchange, self._redactor
        if asked.request is None:
            sent = redactor.value(exchange.sent)
        else:
            sent = redactor.body(exchange.sent, self._subject(asked)) if exchange.sent else exchange.sent
        if failure := exchange.failure:
            redactor.object(self._report.object)  # so that its texts are among the recent ones
            for text in (failure.message, *_texts(failure.attributes)):
                self._messages.search(text)
            failure = replace(
                failure,
                message=self._messages.hidden(failure.message),
                attributes=redactor.value(failure.attributes),
            )
        return replace(
            exchange, sent=sent, value=redactor.value(exchange.value), objects=objects, failure=failure
        )

    def _subject(self, asked: Asked) -> Subject:
        """The object that a request is about. A patch lacks its labels, so take them from the reply or the inputs."""
        request, body = asked.request, asked.exchange.sent
        assert request is not None
        place = request.resource, request.namespace, request.name
        candidates = asked.objects or self.objects
        target = next((obj for obj in candidates if (obj.resource, obj.namespace, obj.name) == place), None)
        sent_labels = (body.get("metadata") or {}).get("labels") if isinstance(body, dict) else None
        return Subject(request.resource, request.name, target.labels if target else sent_labels or {}, True)

    def _result(self, result: StageResult) -> StageResult:
        if isinstance(result, Continue):
            return result
        return replace(result, message=self._messages.hidden(result.message))

    def _may_be_coincidence(self, secret: str) -> bool:
        """Whether a message may contain this text by coincidence, as when a variable's value is a pod's name."""
        if secret.isalpha() and len(secret) <= _LONGEST_COMMON_WORD:
            return True
        readable = self._redactor.object(self._report.object) | {"status": None}
        return (
            any(secret in obj.key for obj in self.objects) or secret in msgspec.json.encode(readable).decode()
        )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
