"""Sort keys that decide which pods are removed or updated first."""

from controller.collaset.api.pods import Pod

_PHASES = {"Pending": 0, "Unknown": 1, "Running": 2}

Rank = tuple[float, ...]

#: Sorts before the `least_valuable` key of any pod.
NO_POD: Rank = (-1,)


def least_valuable(pod: Pod) -> Rank:
    """A sort key that is lowest for the pod whose loss matters least."""
    return (
        bool(pod.node),
        _PHASES.get(pod.status.phase, 0),
        pod.ready,
        -pod.ready_changed if pod.ready else 0.0,
        -pod.restarts,
        -pod.created,
    )


def healthiest(pod: Pod) -> tuple[Rank, str]:
    """A sort key that is highest for the pod that should keep an ID which several pods have."""
    return (not pod.to_delete, pod.available, *least_valuable(pod)), pod.name
