"""The CollaSet settings that come from the command line, and the pace of its controllers."""

import msgspec

#: For the controllers that every change of a pod wakes. A pod changes about ten times in an update.
#: A longer interval would slow a rollout that takes one pod at a time.
MIN_INTERVAL = 0.25

_RECLAIM_DELETED = "ReclaimPodToDelete"
_RECLAIM_ALL = ("ReclaimPodScaleStrategy", "ReclaimScaleStrategy")
_UNSUPPORTED = ("GraceDeleteWebhook", "AlibabaCloudSlb")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    #: Take the names of pods that are gone out of `podToDelete`.
    reclaim_pod_to_delete: bool = True
    #: Take handled names out of `podToExclude` and `podToInclude`.
    reclaim_exclude_include: bool = False
    #: Patterns for the hosts that rules' webhooks may call, besides the cluster's Services.
    webhook_allowed_hosts: tuple[str, ...] = ()
    #: Honour `failurePolicy: Ignore`. Kuperator stores it by default, but has always held pods on an error.
    webhook_fail_open: bool = False

    @classmethod
    def from_feature_gates(cls, text: str) -> "Settings":
        """Parses `Name=true,Other=false`. Raises ValueError with a message for the user."""
        deleted, others = True, False
        for gate in filter(None, map(str.strip, text.split(","))):
            name, _, word = map(str.strip, gate.partition("="))
            enabled = _BOOLEANS.get(word.lower())
            if name not in (_RECLAIM_DELETED, *_RECLAIM_ALL, *_UNSUPPORTED):
                known = ", ".join((_RECLAIM_DELETED, *_RECLAIM_ALL))
                raise ValueError(f"unknown feature gate {name!r}; the gates are {known}")
            if enabled is None:
                raise ValueError(f"write the feature gate as {name}=true or {name}=false")
            if name == _RECLAIM_DELETED:
                deleted = enabled
            elif name in _RECLAIM_ALL:
                deleted = others = enabled
            elif enabled:
                instead = ", and set the chart's deletionGuard.enabled" * (name == "GraceDeleteWebhook")
                raise ValueError(f"Kuperator's feature gate {name} is not supported; leave it out{instead}")
        return cls(reclaim_pod_to_delete=deleted, reclaim_exclude_include=others)
