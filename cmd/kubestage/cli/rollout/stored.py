"""What a set and its revisions say of its rollouts."""

from dataclasses import dataclass

import click
import msgspec

from controller.collaset.api.canary import Progress
from controller.collaset.api.spec import InvalidSpec, Spec, checked, checked_or_none
from controller.collaset.templates import revisions
from controller.collaset.templates.revisions import Revision
from controller.kube.client import Client
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.runtime.conditions import stored_status
from informers import Object


def title(obj: Object) -> str:
    return f"collaset.{obj.resource.group}/{obj.name}"


def valid_spec(obj: Object) -> Spec:
    try:
        return obj.derive(checked).spec
    except InvalidSpec as error:
        raise click.ClickException(f"{title(obj)} is invalid: {error}") from None


def progress_of(obj: Object) -> Progress | None:
    stored = stored_status(obj).get("rollout")
    return msgspec.convert(stored, Progress) if stored else None


@dataclass(frozen=True)
class History:
    #: Oldest first.
    revisions: list[Revision]
    #: The revision of the spec's templates. None if those are invalid, or the operator has not seen them yet.
    present: Revision | None

    @classmethod
    def of(cls, client: Client, obj: Object) -> "History":
        stored = client.list(CONTROLLER_REVISIONS, obj.namespace)
        owned = (each for each in stored if each.controller and each.controller.uid == obj.uid)
        found = sorted(map(revisions.revision_of, owned), key=lambda revision: revision.number)
        if checked_or_none(obj) is None:
            return cls(found, None)
        status = stored_status(obj)
        observed = status.get("observedGeneration") == obj.generation
        last = status.get("updatedRevision", "")
        return cls(found, revisions.matching(found, revisions.set_content(obj), last, observed=observed))

    def numbered(self, number: int) -> Revision:
        for revision in self.revisions:
            if revision.number == number:
                return revision
        raise click.ClickException(f"there is no revision {number}; `kubestage rollout history` lists them")
