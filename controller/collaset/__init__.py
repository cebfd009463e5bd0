"""CollaSet: pods with identity, drained before they are touched and updated in place.

`definition.py` lists the stages. They act on decisions that are pure functions of a `World` (`world.py`).
Three small controllers go with it: the pod lifecycle, PodDecoration and PodTransitionRule.
"""

from controller.collaset.crd import crds
from controller.collaset.definition import controllers
from controller.collaset.settings import Settings

__all__ = ["Settings", "controllers", "crds"]
