"""Claims and pods outside the set: which claims it adopts, and which IDs must wait for them."""

from collections.abc import Callable, Iterable, Sequence

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.state.claims import Claim
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import per_sync
from informers import Object, Resource

# The API server cuts a generated name to this length before it adds its five characters.
_LONGEST_PREFIX = 58

Listing = Callable[[Resource], Sequence[Object]]


def is_meant_for(obj: Object, owner: Object) -> bool:
    """Whether a claim was made by a set of the owner's name, or by the set in its adopt-claims-of annotation."""
    makers = filter(None, (owner.name, owner.annotations.get(names.ADOPT_CLAIMS_OF)))
    return any(_is_from(obj, maker) for maker in makers)


def _is_from(obj: Object, set_name: str) -> bool:
    if names.CLAIM_OF in obj.annotations:
        return obj.annotations[names.CLAIM_OF] == set_name
    # Kuperator and release 0.1.0 recorded the set's name only as a prefix of the claim's name.
    prefix = f"{set_name}-{obj.derive(Claim).template(set_name)}-"[:_LONGEST_PREFIX]
    return obj.name.startswith(prefix) and "-" not in obj.name.removeprefix(prefix)


class Outside:
    """The pods and claims in the namespace that the set does not own. They are listed only on demand."""

    def __init__(self, owner: Object, *, every: Listing, ownerless: Listing) -> None:
        self._owner, self._every, self._ownerless = owner, every, ownerless

    @per_sync
    def mounts(self) -> dict[str, Object]:
        """The unfinished pods that the set does not own, by the names of the claims that they mount."""
        return _by_claim(obj for obj in self._every(PODS) if not self._is_ours(obj))

    @per_sync
    def ownerless_mounts(self) -> dict[str, Object]:
        """The same for the pods that have no controller. Finding those takes no scan of the namespace."""
        return _by_claim(self._ownerless(PODS))

    @per_sync
    def _meant_for_us(self) -> list[Object]:
        asked_of = self._owner.annotations.get(names.ADOPT_CLAIMS_OF)
        return [
            obj
            for obj in (self._every if asked_of else self._ownerless)(PERSISTENT_VOLUME_CLAIMS)
            if (obj.controller is None or (obj.controller.name == asked_of and not self._is_ours(obj)))
            and not obj.deleting
            and obj.derive(Claim).id is not None
            and obj.derive(Claim).hash
            and is_meant_for(obj, self._owner)
        ]

    def adoptable(self) -> list[Object]:
        """The claims that an earlier set retained and that no pod uses."""
        return [obj for obj in self._meant_for_us if _is_free(obj) and obj.name not in self.mounts]

    def passed_over(self, instance_id: int) -> list[str]:
        """Ownerless claims that had this ID, but were excluded with a pod that has gone since."""
        return self._excluded.get(instance_id, [])

    @per_sync
    def _excluded(self) -> dict[int | None, list[str]]:
        found: dict[int | None, list[str]] = {}
        for obj in self._meant_for_us:
            if not obj.owners and names.ORPHANED in obj.labels and obj.name not in self.mounts:
                found.setdefault(obj.derive(Claim).id, []).append(obj.name)
        return found

    def claim_conflict(self, instance_id: int, own: Sequence[Claim]) -> str:
        """Why the ID's pod must wait, or "": it would share a claim, or start without one that it will adopt."""
        for claim in own:
            if pod := self.ownerless_mounts.get(claim.name):
                return f"pod {pod.name}, which has left the set, still mounts claim {claim.name}"
        return "" if own else self._awaited.get(instance_id, "")

    @per_sync
    def _awaited(self) -> dict[int | None, str]:
        found = {}
        for obj in self._meant_for_us:
            if obj.controller is not None:
                found[obj.derive(Claim).id] = f"claim {obj.name} still belongs to set {obj.controller.name}"
            elif _is_free(obj) and (pod := self.mounts.get(obj.name)):
                found[obj.derive(Claim).id] = (
                    f"pod {pod.name}, which is not the set's, mounts claim {obj.name}"
                )
        return found

    def _is_ours(self, obj: Object) -> bool:
        return obj.controller is not None and obj.controller.uid == self._owner.uid


def _by_claim(pods: Iterable[Object]) -> dict[str, Object]:
    running = (obj for obj in pods if not obj.derive(Pod).finished)
    return {name: obj for obj in running for name in obj.derive(Pod).claims.values()}


def _is_free(obj: Object) -> bool:
    kinds = {owner.kind for owner in obj.owners}
    return kinds <= {names.RESOURCE_CONTEXTS.kind} and names.ORPHANED not in obj.labels
