"""Records one sync's requests and replies. Only Secrets in requests are hidden at this point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from controller.kube.client import Request
from controller.runtime.effects.environment import Interceptor
from controller.runtime.effects.jobs import in_job
from controller.runtime.journal.exchanges import asked_of_api, asked_of_port, failure_of, plain
from controller.runtime.journal.records import Exchange
from controller.runtime.ports import PortCall
from informers import Object
from informers.wire import decode_page

T = TypeVar("T")


class Asked(NamedTuple):
    exchange: Exchange
    objects: Sequence[Object]  # of the answer
    request: Request | None  # if it went to the API server


class RecordingInterceptor(Interceptor):
    def __init__(self, memory: Mapping[str, Any], failures: int) -> None:
        self.began = datetime.now(UTC)
        self.memory = plain(memory)
        self.failures = failures
        self.exchanges: list[Asked] = []

    def request(self, request: Request, send: Callable[[], bytes]) -> bytes:
        def summarize(reply: bytes) -> tuple[Any, Sequence[Object]]:
            if request.verb != "list":
                return None, [Object.from_json(request.resource, reply)]
            page = decode_page(request.resource, reply)
            return {"resourceVersion": page.resource_version, "continue": page.token}, page.items

        return self._record(asked_of_api(request), send, summarize, request)

    def call(self, call: PortCall, invoke: Callable[[], Any]) -> Any:
        if in_job.get():
            return invoke()  # the sync is told only how the job ended
        return self._record(asked_of_port(call), invoke, lambda reply: (plain(reply), ()))

    def observe(self, label: str, shape: Any, look: Callable[[], T]) -> T:
        def summarize(fact: T) -> tuple[Any, Sequence[Object]]:
            return (None, [fact]) if isinstance(fact, Object) else (plain(fact), ())

        return self._record(Exchange("fact", label), look, summarize)

    def noticed(self, label: str, look: Callable[[], bool]) -> bool:
        return look() and self.observe(label, bool, lambda: True)

    def _record(
        self,
        asked: Exchange,
        ask: Callable[[], T],
        summarize: Callable[[T], tuple[Any, Sequence[Object]]],
        request: Request | None = None,
    ) -> T:
        try:
            answer = ask()
        except Exception as error:  # noted and passed on
            self.exchanges.append(Asked(replace(asked, failure=failure_of(error)), (), request))
            raise
        value, objects = summarize(answer)
        self.exchanges.append(Asked(replace(asked, value=value), objects, request))
        return answer
