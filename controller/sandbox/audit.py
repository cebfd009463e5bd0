"""Reads the API server's audit log of the requests made by service accounts."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

# The control plane and the kubelet use no service account, so only the programs under test are logged.
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


@dataclass(frozen=True)
class AuditedRequest:
    verb: str
    """The RBAC verb: get, list, watch, create, update, patch, delete or deletecollection."""
    resource: str
    """The plural and any subresource, such as `pods/status`. For a non-resource request, the URL path."""
    namespace: str
    name: str
    code: int
    dry_run: bool = False
    received: datetime | None = field(default=None, compare=False)

    @property
    def writes(self) -> bool:
        return self.verb not in ("get", "list", "watch")


def flags(log: Path) -> dict[str, object]:
    policy = log.with_name("audit-policy.json")
    policy.write_text(json.dumps(_POLICY), encoding="utf-8")
    # The size is in megabytes. By default the log is rotated at 100, which would hide earlier requests.
    return {"audit-policy-file": policy, "audit-log-path": log, "audit-log-maxsize": 1_000_000}


def requests(log: Path, username: str) -> list[AuditedRequest]:
    """The user's requests, in the order they were answered. A watch counts once, when it begins."""
    found: dict[str, AuditedRequest] = {}
    whole_lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
    for line in whole_lines:
        if username.encode() not in line:
            continue
        entry = json.loads(line)
        if entry["user"]["username"] == username:
            target = entry.get("objectRef", {})
            resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
            request = AuditedRequest(
                verb=entry["verb"],
                resource=resource or entry["requestURI"],
                namespace=target.get("namespace", ""),
                name=target.get("name", ""),
                code=entry.get("responseStatus", {}).get("code", 0),
                dry_run="dryRun" in parse_qs(urlsplit(entry["requestURI"]).query),
                received=datetime.fromisoformat(entry["requestReceivedTimestamp"]),
            )
            found.setdefault(entry["auditID"], request)
    return list(found.values())
