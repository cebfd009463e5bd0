"""Keeps the pods that survive a scale-in spread over zones or nodes, as the template asks of the scheduler."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from controller.collaset.api.fields import Json, LabelSelector
from controller.collaset.state.set_state import Instance, SetState
from informers import InvalidSelector, View

#: Its value is taken to be the node's name, so it needs no look at the node.
HOSTNAME = "kubernetes.io/hostname"


class _Term(View, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None


def topology_keys(state: SetState) -> list[str]:
    """The node labels over which the template spreads the set's own pods."""
    try:
        terms = msgspec.convert(
            [*_terms(state.content(state.history.updated).templates[0]["spec"])], list[_Term]
        )
        labels = state.checked.template_labels
        own = (
            term for term in terms if term.label_selector and term.label_selector.compiled().matches(labels)
        )
        return list(dict.fromkeys(term.topology_key for term in own))
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError, InvalidSelector):
        return []  # the dry run of such a template reports it


def _terms(spec: Json) -> Iterator[Json]:
    yield from spec.get("topologySpreadConstraints") or ()
    avoided = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    yield from avoided.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
    for weighted in avoided.get("preferredDuringSchedulingIgnoredDuringExecution") or ():
        yield weighted["podAffinityTerm"]


def most_crowded_first(state: SetState, ranked: Sequence[Instance]) -> list[Instance]:
    """Reorders instances so that each is taken from the domain that has the most left. Ties keep their order."""
    domains = [{each.id: _domain(state, each, key) for each in ranked} for key in topology_keys(state)]
    # Zones contain nodes, so the key with the fewest domains is evened out first.
    return _evened(list(ranked), sorted(domains, key=lambda by_id: len(set(by_id.values()))))


def _domain(state: SetState, instance: Instance, key: str) -> str | None:
    pod = instance.pod
    if pod is None:
        return None
    # Kubernetes 1.35 copies a node's zone and region to its pods.
    return pod.node if key == HOSTNAME else state.node_labels.get(pod.node, pod.labels).get(key)


def _evened(ranked: list[Instance], domains: Sequence[Mapping[int, str | None]]) -> list[Instance]:
    if not domains:
        return ranked
    groups: dict[str | None, list[Instance]] = defaultdict(list)
    for instance in ranked:
        groups[domains[0][instance.id]].append(instance)
    left = {
        instance.id: len(group) - taken
        for group in groups.values()
        for taken, instance in enumerate(_evened(group, domains[1:]))
    }
    return sorted(ranked, key=lambda instance: -left[instance.id])
