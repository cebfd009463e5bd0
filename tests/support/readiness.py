"""Reading a resource as deploy tools do."""

from controller.runtime.conditions import find_condition


def kstatus(manifest):
    """The verdict of Helm and Flux, with the reason of the condition that decides it."""
    status = manifest.get("status", {})
    if (
        status.get("observedGeneration", manifest["metadata"]["generation"])
        != manifest["metadata"]["generation"]
    ):
        return "InProgress", "NotObserved"
    ready, reconciling, stalled = (
        find_condition(status, type) or {} for type in ("Ready", "Reconciling", "Stalled")
    )
    assert [reconciling.get("status"), stalled.get("status")] != ["True", "True"]
    if reconciling.get("status") == "True":
        return "InProgress", reconciling["reason"]
    if stalled.get("status") == "True":
        return "Failed", stalled["reason"]
    return "Current" if ready.get("status", "True") == "True" else "InProgress", ready.get("reason", "")


def versions(cluster, resource, generation=None):
    """Every stored state of a kind's objects, or those of one generation."""
    found = (change.new for change in cluster.api.history if change.new.resource == resource)
    return [obj.to_dict() for obj in found if generation in (None, obj.generation)]


def verdicts(cluster, resource):
    """The verdicts that a deploy tool has seen on the latest generation, without repeats."""
    latest = versions(cluster, resource)[-1]["metadata"]["generation"]
    seen = [kstatus(manifest)[0] for manifest in versions(cluster, resource, latest)]
    return [verdict for place, verdict in enumerate(seen) if seen[place - 1 : place] != [verdict]]
