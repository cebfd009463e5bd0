"""Recorded exchanges with the real Datadog."""

import json

from tests.support.reference import reference


def exchange(name):
    recorded = json.loads(reference(f"slo/exchanges/{name}.json").read_text())
    return recorded["request"], recorded["response"]
