"""What the API server fills into a pod. A template that spells one of these out builds the same pod."""

from typing import Any

from controller.collaset.api.fields import Json

_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}

#: Default values, by the name of the parent field.
_DEFAULTS: dict[str, Json] = {
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "enableServiceLinks": True,
    },
    "ports": {"protocol": "TCP"},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "fieldRef": {"apiVersion": "v1"},
    "serviceAccountToken": {"expirationSeconds": 3600},
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{source: {"defaultMode": 0o644} for source in ("configMap", "secret", "downwardAPI", "projected")},
}


def with_defaults(value: Any, other: Any, field: str = "spec") -> Any:
    """A pod's spec with the default of each field that it lacks and `other` has.

    Other defaults are left out: the pull policy follows the tag, and a new tag alone must update in place.
    """
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return [
            with_defaults(item, counterpart, field) for item, counterpart in zip(value, other, strict=True)
        ]
    if not isinstance(value, dict) or not isinstance(other, dict):
        return value
    defaults = _DEFAULTS.get(field, {})
    if defaults is _CONTAINER:
        defaults = {**defaults, "imagePullPolicy": _pull_policy(value.get("image", ""))}
    filled = {key: default for key, default in defaults.items() if key in other}
    return filled | {key: with_defaults(item, other.get(key), key) for key, item in value.items()}


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"
