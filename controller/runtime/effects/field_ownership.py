"""Hands the fields of a child that `create` or `ensure` made to the manager that applies it from now on.

Otherwise the API server takes them for another writer's, and keeps each one that a later manifest drops.
"""

import json

from controller.kube.client import FIELD_MANAGER, Patch, Request
from controller.runtime.effects.gateway import EffectGateway
from informers import Conflict, Object
from informers.nesting import at_any_depth


def handover(gateway: EffectGateway, child: Object, manager: str) -> Patch:
    """The JSON patch that turns our plain writes into an apply by `manager`. Empty if there is nothing to turn."""

    def look() -> tuple[str, int | None]:
        # The caches drop `managedFields`, so only the answer goes into the journal.
        request = Request("get", child.resource, child.namespace, child.name)
        live = at_any_depth(json.loads, gateway.unrecorded_reader.api.send(request))["metadata"]
        writers = [
            (entry["manager"], entry["operation"], entry.get("subresource", ""))
            for entry in live.get("managedFields", ())
        ]
        plain = (FIELD_MANAGER, "Update", "")
        is_due = plain in writers and (manager, "Apply", "") not in writers
        return live["resourceVersion"], writers.index(plain) if is_due else None

    label = f"plain writes to {child.resource.kind} {child.key}"
    version, index = gateway.interceptor.observe(label, tuple[str, int | None], look)
    if index is None:
        return []
    if version != child.resource_version:
        raise Conflict(f"{child.resource.kind} {child.name} has changed")
    entry = f"/metadata/managedFields/{index}"
    changes = {
        "/metadata/resourceVersion": version,
        f"{entry}/manager": manager,
        f"{entry}/operation": "Apply",
    }
    return [{"op": "replace", "path": path, "value": value} for path, value in changes.items()]
