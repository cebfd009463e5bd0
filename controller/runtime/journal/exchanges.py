"""Converts a sync's requests, port calls and errors to journal records, for both recording and replay."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from controller.kube.client import Request
from controller.kube.resources import SECRETS
from controller.runtime.effects.dependencies import SyncOutput
from controller.runtime.errors import DeadlineExceeded, NotLeading
from controller.runtime.journal.records import EventRecord, Exchange, Failure
from controller.runtime.ports import PortCall, PortError, Sensitive
from informers import ApiError


def plain(value: object) -> Any:
    """A value as JSON would give it back, with nothing `Sensitive` in it."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_placeholder))


def from_plain(value: Any, shape: Any) -> Any:
    """A recorded value as `shape`. Each `Sensitive` in it holds the placeholder."""
    return msgspec.json.decode(
        msgspec.json.encode(value), type=shape, dec_hook=lambda _, text: Sensitive(text)
    )


def _placeholder(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return repr(value) if isinstance(value, Sensitive) else f"<{type(value).__name__}>"


def body_of(request: Request) -> Any:
    """The request's body as JSON. For a write to a Secret, only the keys that it touches."""
    body = plain(request.body)
    if request.resource != SECRETS or request.verb == "delete" or body is None:
        return body
    if isinstance(body, list):
        return [{"op": operation["op"], "path": operation["path"]} for operation in body]
    return {field: sorted(body[field] or ()) for field in ("data", "stringData") if field in body}


def asked_of_api(request: Request) -> Exchange:
    query = request.query or {}
    label = f"{request!r} (dry run)" if "dryRun" in query else repr(request)
    sent = plain(query) if request.verb == "list" else body_of(request)
    return Exchange("write" if request.writes else "read", label, sent)


def asked_of_port(call: PortCall) -> Exchange:
    return Exchange("effect" if call.is_effect else "query", repr(call), plain(call.arguments))


def failure_of(error: Exception) -> Failure:
    return Failure(type(error).__module__, type(error).__name__, str(error), plain(vars(error)))


def error_of(failure: Failure) -> Exception:
    """Rebuilds a recorded error. It uses only loaded classes, so a journal cannot make us import anything."""
    known = (
        kind
        for base in (ApiError, PortError, DeadlineExceeded, NotLeading)
        for kind in _with_subclasses(base)
    )
    same_name = [kind for kind in known if kind.__name__ == failure.type]
    fallback: type[Exception] = type(failure.type, (Exception,), {})
    # Match the most similar module, since a later release may have moved the class.
    parts = set(failure.module.split("."))
    kind = max(
        same_name, key=lambda kind: len(parts.intersection(kind.__module__.split("."))), default=fallback
    )
    error = Exception.__new__(kind)
    error.args = (failure.message,)
    vars(error).update(failure.attributes)
    return error


def _with_subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for child in base.__subclasses__():
        yield from _with_subclasses(child)


def events_of(output: SyncOutput) -> tuple[EventRecord, ...]:
    return tuple(
        EventRecord(
            f"{event.about.resource.kind} {event.about.key}", event.reason, event.message, event.warning
        )
        for event in output.events
    )
