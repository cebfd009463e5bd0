"""CollaSet: pods with identity, drained before they are touched and updated in place.

Start with `definition.py`, which lists the stages. Each line imports only those below it:

explain/                    `plan`, `status` and the journal
stages/, pod_controllers/,
operation_jobs/             everything that acts
webhooks/                   the calls that transition rules make
actions/                    the writes that those share
context                     what one sync knows
decide/                     the decisions, as pure functions
state/                      the set as the caches show it
templates/                  revisions, decorations and the pods that they give
api/                        the resources' fields, names and labels
"""

from controller.collaset.api.settings import Settings
from controller.collaset.crd import crds
from controller.collaset.definition import controllers
from controller.runtime.errors import FlagError
from controller.runtime.operator import Launch, Operator, Ports

__all__ = ["OPERATOR", "Settings", "controllers", "crds"]


def _configure(launch: Launch) -> tuple[Settings, Ports]:
    try:
        return launch.with_flags(Settings.from_feature_gates(",".join(launch.flags["feature_gates"]))), {}
    except ValueError as error:
        raise FlagError(f"--feature-gates: {error}") from None


OPERATOR = Operator(controllers, crds, Settings(), _configure)
