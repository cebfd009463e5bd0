"""Names for new claims, and for the pods that mount them.

They look random, but follow from what is stored. A write that lands late, or a second operator, therefore picks
the same name, and the API server refuses the second create.
"""

import hashlib
from collections.abc import Iterator
from itertools import count

from controller.collaset.api import names
from controller.collaset.state.claims import Claim
from controller.collaset.state.set_state import SetState
from controller.collaset.templates.revisions import ClaimTemplate

# The alphabet and the greatest length of Kubernetes' generated names.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_NAME = 63
_POD_SUFFIX = 5
# Long enough that no two IDs get one name, so that the name shows whom a claim was made for.
_CLAIM_SUFFIX = 10


def claim_names(state: SetState, set_uid: str, instance_id: int, template: ClaimTemplate) -> Iterator[str]:
    """The names for an ID's new claim. The first that no earlier claim holds is the one to use."""
    seed = f"{set_uid}/{instance_id}/{template.name}/{template.hash}"
    found = _names(f"{state.name}-{template.name}-", seed, _CLAIM_SUFFIX)
    return (name for name in found if name not in state.referenced_claims)


def pod_names(state: SetState, claim: Claim) -> Iterator[str]:
    """The names for the next pod that mounts this claim. They change with each pod that the claim records."""
    return _names(f"{state.name}-", f"{claim.uid}/{claim.last_pod}", _POD_SUFFIX)


def has_served_before(claim: Claim) -> bool:
    """Whether a claim that holds a wanted name was made for an earlier pod, and not for the next one."""
    set_aside = names.REPLACED_ID in claim.labels or names.ORPHANED in claim.labels
    return bool(claim.last_pod or claim.given_up_for or set_aside)


def unrecorded_pods(state: SetState) -> Iterator[tuple[Claim, str]]:
    """The claims that do not record the pod which mounts them, each with that pod's name.

    Pods from Kuperator or release 0.1.0 are left out: no later pod can get their names.
    """
    for instance in state.instances.values() if state.claims else ():
        if instance.pod is not None and names.LAST_POD in instance.pod.annotations:
            for claim in state.mounted(instance.pod).values():
                if claim.last_pod != instance.pod.name and claim.id == instance.id and not claim.terminating:
                    yield claim, instance.pod.name


def _names(prefix: str, seed: str, length: int) -> Iterator[str]:
    for attempt in count():
        digest = hashlib.sha256(f"{seed}/{attempt}".encode()).digest()
        suffix = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:length])
        yield prefix[: _LONGEST_NAME - length] + suffix
