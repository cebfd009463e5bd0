"""The definition that a spec asks for, and whether an SLO in Datadog has it."""

import hashlib
from decimal import ROUND_DOWN, Decimal
from typing import Any

import msgspec

from controller.kube.jsondiff import includes
from controller.kube.quantity import parse_quantity
from controller.runtime import replayable_digest
from controller.slo.api.spec import Spec, TimeSlice
from controller.slo.datadog.port import Definition, Slo, Threshold
from controller.slo.datadog.tags import REQUIRED_TAG, Marker, normalized

#: The time slice interval that Datadog fills in. Any other value is an edit made there.
_SLICE_SECONDS = 300
#: The names that our requests use, at any depth.
_SENT_MEMBERS = frozenset(
    {
        "name",
        "type",
        "description",
        "thresholds",
        "monitor_ids",
        "groups",
        "query",
        "numerator",
        "denominator",
    }
    | {"time_slice", "comparator", "threshold", "formulas", "formula", "queries", "data_source"}
)


def definition_of(spec: Spec, uid: str) -> Definition:
    """The request for a valid spec. Our tags go in here, and never into the spec."""
    warning = None if spec.warning_threshold is None else _number(spec.warning_threshold)
    monitor = spec.type == "monitor"
    definition = Definition(
        name=spec.name,
        type=spec.type,
        thresholds=(Threshold(spec.timeframe, _number(spec.target_threshold), warning),),
        description=spec.description,
        tags=tags_of(spec),
        query=msgspec.to_builtins(spec.query) if spec.type == "metric" else None,
        monitor_ids=spec.monitor_ids if monitor else None,
        groups=spec.groups if monitor and spec.groups else None,
        sli_specification=_sli_specification(spec.time_slice) if spec.time_slice else None,
    )
    return Marker.OWNER.added(definition, uid)


def tags_of(spec: Spec) -> tuple[str, ...]:
    """The tags that need a slot. Our markers can do without one."""
    if spec.controller_options.disable_required_tags or REQUIRED_TAG in map(normalized, spec.tags):
        return spec.tags
    return (*spec.tags, REQUIRED_TAG)


def definition_in(slo: Slo) -> Definition:
    """The request that leaves an SLO as it is. Datadog has no call that changes only the tags."""
    query = slo.query if slo.type == "metric" else None
    return Definition(
        name=slo.name,
        type=slo.type,
        thresholds=slo.thresholds,
        description=slo.description,
        tags=slo.tags,
        query=query,
        monitor_ids=slo.monitor_ids or None,
        groups=slo.groups or None,
        sli_specification=None if query else slo.sli_specification,
    )


def digest(definition: Definition) -> str:
    """A hash of the definition, which ignores the spellings and orders that Datadog does not tell apart."""
    return f"{definition.type}:{_sha256(_comparable(definition))[:32]}"


def fingerprint(definition: Definition) -> str:
    """A hash that is equal for a request and the SLO that it made, until somebody edits that SLO.

    Unlike `digest`, it leaves out the tags, which Datadog may rewrite, and the members that Datadog adds.
    """
    members = _comparable(definition)
    del members["tags"]
    return _sha256(_as_sent(members))[:16]


@replayable_digest
def _sha256(value: Any) -> str:
    """Hashes a value. It is recorded for replay, since a journal redacts text that looks like a secret."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _as_sent(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_sent(inner) for name, inner in value.items() if name in _SENT_MEMBERS}
    if isinstance(value, list):
        return [_as_sent(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def type_in(stored_digest: str) -> str:
    """The type of the SLO that a digest was stored for, so a plan need not ask Datadog. Empty for upstream's."""
    return stored_digest.rpartition(":")[0]


def differences(wanted: Definition, actual: Definition) -> list[str]:
    """The fields in which `actual` differs from `wanted`, apart from Datadog's own rewriting."""
    ours, theirs = _comparable(wanted), _comparable(actual)
    return [name for name in ours if not includes(theirs.get(name), ours[name])]


def _number(quantity: int | str) -> int | float:
    # Converted last, and only once: 99900 * 0.001 would be sent as 99.90000000000001.
    value = parse_quantity(quantity)
    return int(value) if value == int(value) and abs(value) < 2**53 else float(value)


def _sli_specification(time_slice: TimeSlice) -> dict[str, Any]:
    metric = {"data_source": "metrics", "name": "query1", "query": time_slice.query}
    return {
        "time_slice": {
            "query": {"formulas": [{"formula": "query1"}], "queries": [metric]},
            "comparator": time_slice.comparator,
            "threshold": _number(time_slice.threshold),
        }
    }


def _comparable(definition: Definition) -> dict[str, Any]:
    definition = Marker.CREATE.removed(definition)  # not worth an update of its own
    members: dict[str, Any] = {
        "name": definition.name,
        "type": definition.type,
        "description": definition.description or "",
        "tags": sorted({normalized(tag) for tag in definition.tags or ()} - {""}),
        "thresholds": [_as_kept(threshold, definition.type) for threshold in definition.thresholds],
    }
    if definition.type == "monitor":
        members["monitor_ids"] = sorted(definition.monitor_ids or ())
        members["groups"] = sorted(definition.groups or ())
    elif definition.type == "metric":
        members["query"] = definition.query
    else:
        time_slice = (definition.sli_specification or {}).get("time_slice")
        if isinstance(time_slice, dict):
            members["time_slice"] = {"query_interval_seconds": _SLICE_SECONDS} | time_slice
    return members


def _as_kept(threshold: Threshold, slo_type: str) -> list[Any]:
    percents = [threshold.target, threshold.warning]
    if slo_type == "monitor":
        # Datadog silently drops further decimals. Comparing them would cause an update at every check.
        scale = 1000 if threshold.timeframe == "90d" else 100
        percents = [
            percent and int((Decimal(str(percent)) * scale).to_integral(ROUND_DOWN)) for percent in percents
        ]
    return [threshold.timeframe, *percents]
