"""A journal that release 0.1.0 wrote, in format 1, of the creation of a set with a variable and an argument."""

from pathlib import Path

from controller.collaset import Settings, controllers, names
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.testing import Incident

JOURNAL = Path(__file__).with_name("journal-0.1.0.jsonl")


def test_it_opens_whole_and_its_revision_keeps_its_name():
    incident = Incident(JOURNAL, controllers(Settings()))
    assert len(incident.syncs) == JOURNAL.read_text().count('"record":"sync"') == 8
    # What is written may differ where a default has changed since.
    differences = [text for texts in incident.differences().values() for text in texts]
    (revised,) = [text for text in differences if CONTROLLER_REVISIONS.kind in text]
    assert revised.endswith(f"/web-6dd55ff84c: .metadata.annotations.{names.STRICT} is now set")
    (revision,) = incident.cluster_at(8).list(CONTROLLER_REVISIONS)
    assert b'"value":"fast"' in revision.body
