"""The real Datadog client, joined to the simulated Datadog without a socket, and specs to send through it."""

import copy
from urllib.parse import parse_qsl, urlsplit

import msgspec

from controller.sandbox.datadog.api import API_KEY, APP_KEY, Call
from controller.slo.api.spec import Spec
from controller.slo.datadog.client import DatadogClient
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import NoAnswer
from controller.slo.datadog.transport import Response
from controller.slo.decide.desired import definition_of

KEYS = {"DD_API_KEY": API_KEY, "DD_APP_KEY": APP_KEY}
UID = "0b5c1e7a-1111-4222-8333-444455556666"

_SHARED = {"name": "Checkout", "timeframe": "7d", "targetThreshold": "99.9", "tags": ["env:prod"]}
METRIC = _SHARED | {"type": "metric", "query": {"numerator": "sum:good{*}", "denominator": "sum:all{*}"}}
MONITOR = _SHARED | {"type": "monitor", "monitorIDs": [7]}
TIME_SLICE = _SHARED | {
    "type": "time_slice",
    "timeSlice": {"query": "p95:latency{*}", "comparator": "<", "threshold": "300m"},
}


def spec_dict(base=METRIC, **changes):
    """A spec with these changes. A value of None removes the field."""
    return copy.deepcopy({name: value for name, value in (base | changes).items() if value is not None})


def spec_of(base=METRIC, **changes):
    return msgspec.convert(spec_dict(base, **changes), Spec)


def definition(base=METRIC, uid=UID, **changes):
    return definition_of(spec_of(base, **changes), uid)


def payload(base=METRIC, uid=UID, **changes):
    return msgspec.json.decode(msgspec.json.encode(definition(base, uid, **changes)))


class Wire:
    """A transport that ends in the simulated Datadog."""

    def __init__(self, datadog):
        self.datadog = datadog
        self.after_reply = None

    def send(self, method, target, headers, body):
        url = urlsplit(target)
        lowered = {name.lower(): value for name, value in headers.items()}
        reply = self.datadog.handle(
            Call(method, url.path, dict(parse_qsl(url.query)), lowered, body or b"")
        ).reply
        if self.after_reply:
            self.after_reply()
        if reply is None:
            raise NoAnswer("the reply was lost")
        return Response(
            reply.status, {name.lower(): value for name, value in reply.headers.items()}, reply.body
        )


def client_of(datadog, clock=lambda: 0.0, keys=KEYS):
    return DatadogClient(Wire(datadog), KeySource(keys, None), clock)
