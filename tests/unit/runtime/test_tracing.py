from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from controller.runtime import PortError
from controller.runtime.tracing import current_tracer
from controller.testing import FakeCluster
from tests.support.runtime.widgets import FakeRegistry, Registry, keep_parts, widget, widgets


class BrokenRegistry(FakeRegistry):
    def add(self, name):
        raise PortError("the password hunter2 was refused")


def register(ctx):
    ctx.port(Registry).add(ctx.name)


def test_a_sync_its_stages_and_their_calls_are_nested_spans_without_messages():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    ports = {Registry: BrokenRegistry()}
    cluster = FakeCluster(widgets(keep_parts, register), [widget()], ports=ports)
    token = current_tracer.set(provider.get_tracer("test"))
    cluster.sync("a")
    current_tracer.reset(token)

    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [
        (span.parent and names[span.parent.span_id], span.name, span.status.description) for span in spans
    ] == [
        ("keep parts", "create ConfigMap", None),
        ("sync widget", "keep parts", None),
        ("register", "Registry.add", "PortError"),
        ("sync widget", "register", "PortError"),
        ("write status", "patch Widget", None),
        ("sync widget", "write status", None),
        (None, "sync widget", "PortError"),
    ]
    assert spans[-1].attributes["kubestage.key"] == "default/a"
    assert "hunter2" not in "".join(span.to_json() for span in spans)
