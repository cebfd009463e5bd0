"""Names for new claims, and for the pods that mount them.

They look random, but follow from what is stored. A write that lands late, or a second operator, therefore picks
the same name, and the API server refuses the second create.
"""

import hashlib
from collections.abc import Iterator
from itertools import count, islice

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
    found = _claim_names(state.name, set_uid, instance_id, template)
    return (name for name in found if name not in state.referenced_claims)


def mislabelled_claims(state: SetState, set_uid: str) -> Iterator[tuple[Claim, str]]:
    """New claims whose label names an unknown template, each with the template that its name shows."""
    templates = state.content(state.history.updated).claim_templates
    for claim in state.claims:
        if claim.id is None or has_served_before(claim) or claim.template(state.name) in templates:
            continue
        for template in templates.values():
            # Each name that was passed over is held by another claim.
            tried = islice(
                _claim_names(state.name, set_uid, claim.id, template), len(state.claims_by_id[claim.id])
            )
            if claim.name in tried:
                yield claim, template.name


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


def _claim_names(set_name: str, set_uid: str, instance_id: int, template: ClaimTemplate) -> Iterator[str]:
    seed = f"{set_uid}/{instance_id}/{template.name}/{template.hash}"
    return _names(f"{set_name}-{template.name}-", seed, _CLAIM_SUFFIX)


def _names(prefix: str, seed: str, length: int) -> Iterator[str]:
    for attempt in count():
        digest = hashlib.sha256(f"{seed}/{attempt}".encode()).digest()
        suffix = "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:length])
        yield prefix[: _LONGEST_NAME - length] + suffix
