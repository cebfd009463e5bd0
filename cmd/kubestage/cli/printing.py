"""Prints manifests for `kubectl apply`."""

from collections.abc import Sequence
from typing import Any


def as_yaml(manifests: Sequence[dict[str, Any]]) -> str:
    import yaml

    from controller.kube.jsondiff import round_trip

    # Through JSON, so that shared parts do not become YAML anchors.
    return yaml.safe_dump_all(round_trip(manifests), sort_keys=False, width=110)
