"""Which pods go first."""

from controller.collaset.api.pods import Pod

_PHASES = {"Pending": 0, "Unknown": 1, "Running": 2}

Rank = tuple[float, ...]

#: Before every pod, as `least_valuable` ranks them.
NO_POD: Rank = (-1,)


def least_valuable(pod: Pod) -> Rank:
    """Lowest for the pod whose loss would be felt least."""
    return (
        bool(pod.node),
        _PHASES.get(pod.status.phase, 0),
        pod.ready,
        -pod.ready_changed if pod.ready else 0.0,
        -pod.restarts,
        -pod.created,
    )


def healthiest(pod: Pod) -> tuple[Rank, str]:
    """Highest for the pod that should keep an ID which several have."""
    return (not pod.to_delete, pod.available, *least_valuable(pod)), pod.name
