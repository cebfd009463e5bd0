"""`kubestage run --trace` as a process, with the SDK set up in the user's own module."""

import json

from tests.support.sandbox.polling import eventually

MODULE = """\
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from kubestage import Continue, Controller, resources

provider = TracerProvider()
exporter = ConsoleSpanExporter(out=open({path!r}, "w"), formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)


def look_up_namespace(ctx):
    ctx.read(resources.NAMESPACES, ctx.namespace)
    return Continue()


controller = Controller(name="traced", resource=resources.CONFIG_MAPS, stages=[look_up_namespace])
"""


def test_a_request_is_traced_within_its_stage_and_its_sync(operator_process, kubectl, namespace, tmp_path):
    module, exported = tmp_path / "traced.py", tmp_path / "spans"
    module.write_text(MODULE.format(path=str(exported)))
    kubectl("create", "configmap", "settings")

    operator = operator_process(f"--load={module}", "--trace")
    eventually(lambda: exported.exists() and f"{namespace}/settings" in exported.read_text())
    assert operator.terminate() == 0

    spans = [json.loads(line) for line in exported.read_text().splitlines()]
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    assert {(names.get(span["parent_id"]), span["name"]) for span in spans} >= {
        (None, "sync traced"),
        ("sync traced", "look up namespace"),
        ("look up namespace", "get Namespace"),
    }
