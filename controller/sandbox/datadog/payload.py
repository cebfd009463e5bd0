"""Validates an SLO payload and converts it to the form that Datadog stores."""

import copy
import re
from typing import Any

_TYPE_IDS = {"monitor": 0, "metric": 1, "time_slice": 2}
_MAX_TAGS = 32
_MAX_GROUPS = 100


class InvalidPayload(Exception):
    """A request body that is rejected with status 400."""


def stored_form(payload: dict[str, Any], slo_type: Any) -> dict[str, Any]:
    """Validate a request's payload, and return the fields that Datadog would store for it."""
    try:
        return _stored_form(copy.deepcopy(payload), slo_type)
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidPayload(f"a member is missing or has the wrong type: {error}") from None


def _stored_form(payload: dict[str, Any], slo_type: str) -> dict[str, Any]:
    _require(slo_type in _TYPE_IDS, "unknown type")
    _require(payload.get("name"), "must specify a name")
    _require(payload.get("thresholds"), "must specify thresholds")
    _require(len(payload.get("tags") or []) <= _MAX_TAGS, f"at most {_MAX_TAGS} tags")
    thresholds = [_threshold(entry, slo_type) for entry in payload["thresholds"]]
    stored = {
        "name": payload["name"],
        "tags": sorted({_tag(tag) for tag in payload.get("tags") or []} - {""}),
        "monitor_tags": [],
        "thresholds": thresholds,
        "type": slo_type,
        "type_id": _TYPE_IDS[slo_type],
        "description": payload.get("description") or "",
        "timeframe": thresholds[0]["timeframe"],
        "target_threshold": thresholds[0]["target"],
    }
    if "warning" in thresholds[0]:
        stored["warning_threshold"] = thresholds[0]["warning"]
    if payload.get("groups"):
        stored["groups"] = payload["groups"]
    return stored | _indicator(payload, slo_type)


def _indicator(payload: dict[str, Any], slo_type: str) -> dict[str, Any]:
    if slo_type == "metric":
        _require(payload.get("query"), "must specify the query for count types")
        for part in ("numerator", "denominator"):
            _require(re.search(r"\{.*\}", payload["query"][part]), f"the {part} is not a metric query")
        return {"query": payload["query"]}
    if slo_type == "monitor":
        groups = payload.get("groups") or []
        _require(payload.get("monitor_ids"), "must specify monitor_ids")
        _require(not groups or len(payload["monitor_ids"]) == 1, "groups need exactly one monitor")
        _require(len(groups) <= _MAX_GROUPS, f"at most {_MAX_GROUPS} groups")
        return {"monitor_ids": payload["monitor_ids"]}
    _require(payload.get("sli_specification"), "must specify sli_specification")
    time_slice = payload["sli_specification"]["time_slice"]
    _require(time_slice["comparator"] in (">", ">=", "<", "<="), "unknown comparator")
    _require(isinstance(time_slice["threshold"], int | float), "the threshold must be a number")
    return {"sli_specification": {"time_slice": {"query_interval_seconds": 300} | time_slice}}


def _threshold(entry: dict[str, Any], slo_type: str) -> dict[str, Any]:
    _require(entry["timeframe"] in ("7d", "30d", "90d"), "unknown timeframe")
    _require(0 < entry["target"] < 100, "the target must be between 0 and 100")
    _require(entry.get("warning", 100) > entry["target"], "the warning must be greater than the target")
    stored = {"timeframe": entry["timeframe"]}
    for name in ("target", "warning"):
        if name in entry:
            whole, decimals = f"{entry[name]:.12f}".split(".")
            if slo_type == "monitor":
                decimals = decimals[: 3 if entry["timeframe"] == "90d" else 2]
            display = f"{whole}.{decimals.rstrip('0')}"
            stored |= {name: float(display), f"{name}_display": display}
    return stored


def _tag(tag: str) -> str:
    kept = ""
    for character in tag.lower():
        if not kept and not character.isalpha():
            continue
        if character.isalnum() or character in "-:./":
            kept += character
        elif not kept.endswith("_"):
            kept += "_"
    return kept[:200].rstrip("_")


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise InvalidPayload(complaint)
