"""The end state that two runs of a scenario must share. Whatever depends on chance or timing is masked."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from controller.kube.resources import PODS, SECRETS
from controller.testing.cluster import FakeCluster
from controller.testing.server.api import Change
from informers import Manifest, Object

_COUNTERS = frozenset({"resourceVersion", "generation", "observedGeneration"})
_BY_CHANCE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UID
    r"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z"
    r"|\b\d{19}\b"  # Unix time in nanoseconds
)
_WORD = re.compile(r"[a-z0-9][-a-z0-9]*")


def end_state(cluster: FakeCluster, mask: Callable[[Manifest], Manifest | None]) -> list[str]:
    """Every object as text, in a fixed order."""
    generated = {
        change.new.name: prefix + "*" for change in cluster.api.history if (prefix := _generated_from(change))
    }
    texts = []
    for obj in cluster.api.objects():
        manifest = mask(_comparable(obj))
        if manifest is not None:
            text = msgspec.json.format(msgspec.json.encode(manifest, order="sorted").decode())
            text = _BY_CHANCE.sub("*", text)
            texts.append(_WORD.sub(lambda word: generated.get(word[0], word[0]), text) if generated else text)
    return sorted(texts)


def _generated_from(change: Change) -> str:
    return "" if change.old else str(change.new.derive(Object.to_dict)["metadata"].get("generateName", ""))


def _comparable(obj: Object) -> Manifest:
    manifest: Manifest = _without_counters(obj.to_dict())
    status = manifest.get("status", {})
    if "conditions" in status:
        status["conditions"].sort(key=lambda condition: condition["type"])
    if obj.resource == SECRETS:
        manifest["data"] = sorted(manifest.get("data", ()))  # generated passwords differ
    if obj.resource == PODS:
        status.pop("podIP", None)
        for container in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())):
            container.pop("containerID", None)
    return manifest


def _without_counters(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_counters(inner) for name, inner in value.items() if name not in _COUNTERS}
    return [_without_counters(item) for item in value] if isinstance(value, list) else value


def turnover(history: Sequence[Change]) -> Counter[str]:
    """How many objects of each kind were created and deleted. A needless restart shows here and nowhere else."""
    return Counter(
        f"{change.new.resource.kind} {'deleted' if change.gone else 'created'}"
        for change in history
        if change.gone or change.old is None
    )


def difference(expected: Sequence[str], found: Sequence[str]) -> str:
    only_expected, only_found = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
    one, other = ("\n".join(texts.elements()).splitlines() for texts in (only_expected, only_found))
    return "\n".join(list(difflib.unified_diff(one, other, "undisturbed", "this run", lineterm="", n=4))[:80])
