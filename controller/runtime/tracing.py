"""Spans for syncs, stages and calls. They hold names and reasons, and never a message, which may quote a secret."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_NO_SPAN = nullcontext()
#: The tracer of the sync that this thread works for.
current_tracer: ContextVar["Tracer | None"] = ContextVar("tracer", default=None)


def span(name: str, /, **attributes: str) -> AbstractContextManager[None]:
    tracer = current_tracer.get()
    return _NO_SPAN if tracer is None else _span(tracer, name, attributes)


def mark_failed(reason: str) -> None:
    """Marks the present span as failed."""
    if current_tracer.get() is not None:
        from opentelemetry import trace

        trace.get_current_span().set_status(trace.StatusCode.ERROR, reason)


@contextmanager
def _span(tracer: "Tracer", name: str, attributes: dict[str, str]) -> Iterator[None]:
    prefixed = {f"kubestage.{key}": value for key, value in attributes.items()}
    with tracer.start_as_current_span(
        name, attributes=prefixed, record_exception=False, set_status_on_exception=False
    ):
        try:
            yield
        except Exception as error:
            mark_failed(type(error).__name__)
            raise
