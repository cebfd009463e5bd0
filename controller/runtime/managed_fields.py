"""Reads `managedFields`, which the caches drop."""

import msgspec

from controller.kube.client import Request
from controller.runtime.context import SyncContext


def was_applied(ctx: SyncContext, *path: str) -> bool:
    """Asks the API server whether a server-side apply set this field, in this version of the sync's object."""

    def look() -> bool:
        request = Request("get", ctx.object.resource, ctx.namespace, ctx.name)
        live = msgspec.json.decode(ctx._gateway.unrecorded_reader.api.send(request))["metadata"]
        sets = [entry["fieldsV1"] for entry in live.get("managedFields", ()) if entry["operation"] == "Apply"]
        for step in path:
            sets = [fields[f"f:{step}"] for fields in sets if f"f:{step}" in fields]
        return bool(sets) and live["resourceVersion"] == ctx.object.resource_version

    return ctx._gateway.interceptor.observe(f"applied {'.'.join(path)}", bool, look)
