"""The events that an SLO counts, and the history that Datadog works out from them."""

from typing import Any, NamedTuple

_BUCKET_SECONDS = 20


class Events(NamedTuple):
    time: float
    good: float
    total: float


def history(slo: dict[str, Any], events: list[Events], start: int, end: int) -> dict[str, Any]:
    counted = [each for each in events if start <= each.time < end]
    times = range(start, end, max(_BUCKET_SECONDS, (end - start) // 300))
    good, total = [0.0] * len(times), [0.0] * len(times)
    for each in counted:
        bucket = int(each.time - start) // times.step
        good[bucket] += each.good
        total[bucket] += each.total
    reply = {"from_ts": start, "to_ts": end, "type": slo["type"], "overall": _overall(slo, good, total)}
    if slo["type"] == "metric":
        reply["series"] = {
            "times": [time * 1000.0 for time in times],
            "interval": times.step,
            "numerator": {"values": good, "sum": sum(good), "count": len(good)},
            "denominator": {"values": total, "sum": sum(total), "count": len(total)},
        }
    return reply


def _overall(slo: dict[str, Any], good: list[float], total: list[float]) -> dict[str, Any]:
    if not sum(total):
        error = {"error_type": "ZERO_VALUED_DENOMINATOR", "error_message": "The denominator is zero"}
        return {"sli_value": None, "state": "no_data", "errors": [error]}
    value = 100 * sum(good) / sum(total)
    state = "ok" if value >= slo["thresholds"][0]["target"] else "breached"
    return {"sli_value": value, "state": state, "errors": None}
