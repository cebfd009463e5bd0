"""Validates what the CRD's schema does not check."""

import re
from collections.abc import Iterator
from decimal import Decimal

from controller.kube.quantity import QuantityError, parse_quantity
from controller.slo.api.spec import ADOPT_ANNOTATION, DELETE, POLICY_ANNOTATION, RETAIN, Spec, WithSpec
from controller.slo.datadog.port import ID_PATTERN
from controller.slo.datadog.tags import MAX_TAGS, REQUIRED_TAG, Marker
from controller.slo.decide.desired import tags_of
from informers import MalformedObject, Object

_TYPES = ("metric", "monitor", "time_slice")
_TIMEFRAMES = ("7d", "30d", "90d")
_MAX_GROUPS = 100


def refusal(resource: Object) -> str:
    """Everything that is wrong with a resource, as one line; empty if nothing is."""
    try:
        found = problems(resource.view(WithSpec).spec)
    except MalformedObject as error:
        return str(error)
    adopted = resource.annotations.get(ADOPT_ANNOTATION)
    if adopted and not re.match(ID_PATTERN, adopted):
        found.append(f"the annotation {ADOPT_ANNOTATION} must be the id of an SLO, not {adopted[:80]!r}")
    policy = resource.annotations.get(POLICY_ANNOTATION)
    if policy is not None and policy not in (RETAIN, DELETE):
        found.append(f"the annotation {POLICY_ANNOTATION} must be {RETAIN} or {DELETE}, not {policy[:80]!r}")
    return "; ".join(found)


def type_change(stored: str, wanted: str) -> str:
    if stored == wanted:
        return ""
    return (
        f"the SLO is of type {stored}, and Datadog cannot change that to {wanted}. Dashboards and alerts hold "
        "its id, so it is not replaced: restore spec.type, or delete this resource and create it again"
    )


def problems(spec: Spec) -> list[str]:
    return [*_general(spec), *_thresholds(spec), *_indicator(spec)]


def _general(spec: Spec) -> Iterator[str]:
    if not spec.name.strip():
        yield "spec.name must not be empty"
    if spec.type not in _TYPES:
        yield f"spec.type must be metric, monitor or time_slice, not {spec.type!r}"
    if spec.timeframe not in _TIMEFRAMES:
        yield f"spec.timeframe must be 7d, 30d or 90d, not {spec.timeframe!r}"
    if (count := len(tags_of(spec))) > MAX_TAGS:
        added = f", counting {REQUIRED_TAG}" if count > len(spec.tags) else ""
        yield f"spec.tags has {count} tags{added}, and Datadog takes at most {MAX_TAGS}"
    # Copied from another SLO, a marker would make this one look like a duplicate of that one.
    for marker in Marker:
        if marker.values(spec.tags, spec.description):
            yield f"spec.tags and spec.description must not hold {marker}: it marks the resource that owns an SLO"


def _thresholds(spec: Spec) -> Iterator[str]:
    percents: list[Decimal] = []
    for name, quantity in (("target", spec.target_threshold), ("warning", spec.warning_threshold)):
        if quantity is None:
            continue
        try:
            percent = parse_quantity(quantity)
        except QuantityError as error:
            yield f"spec.{name}Threshold: {error}"
            continue
        if 0 < percent < 100:
            percents.append(percent)
        else:
            yield f"spec.{name}Threshold must be above 0 and below 100, not {percent:f}"
    if len(percents) == 2 and percents[1] <= percents[0]:
        yield f"spec.warningThreshold ({percents[1]:f}) must be above spec.targetThreshold ({percents[0]:f})"


def _indicator(spec: Spec) -> Iterator[str]:
    if spec.type == "time_slice":
        yield from _time_slice(spec)
    elif spec.time_slice is not None:
        yield "spec.timeSlice is only for type time_slice"
    if spec.type == "metric" and not (spec.query and spec.query.numerator and spec.query.denominator):
        yield "type metric needs spec.query with a numerator and a denominator"
    if spec.type == "monitor":
        if not spec.monitor_ids:
            yield "type monitor needs at least one id in spec.monitorIDs"
        if spec.groups and len(spec.monitor_ids) > 1:
            yield "spec.groups needs exactly one id in spec.monitorIDs"
        if len(spec.groups) > _MAX_GROUPS:
            yield f"spec.groups takes at most {_MAX_GROUPS} entries"


def _time_slice(spec: Spec) -> Iterator[str]:
    if spec.query is not None:
        yield "spec.query is not for type time_slice: use spec.timeSlice.query"
    if spec.monitor_ids:
        yield "spec.monitorIDs is not for type time_slice"
    if spec.time_slice is None:
        yield "type time_slice needs spec.timeSlice"
        return
    if not spec.time_slice.query.strip():
        yield "spec.timeSlice.query must not be empty"
    try:
        parse_quantity(spec.time_slice.threshold)
    except QuantityError as error:
        yield f"spec.timeSlice.threshold: {error}"
