"""A journal that release 0.1.0 wrote, in format 1, of the creation of a set with a variable and an argument."""

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.kube.resources import CONTROLLER_REVISIONS
from controller.runtime.conditions import stored_status
from controller.runtime.stopped_stages import stored_in
from controller.testing import Incident
from tests.support.paths import RELEASED

JOURNAL = RELEASED / "journal-0.1.0.jsonl"


def test_it_opens_whole_and_its_revision_keeps_its_name():
    incident = Incident(JOURNAL, controllers(Settings()))
    assert len(incident.syncs) == JOURNAL.read_text().count('"record":"sync"') == 8
    # What is written may differ where a default has changed since.
    differences = [text for texts in incident.differences().values() for text in texts]
    (revised,) = [text for text in differences if CONTROLLER_REVISIONS.kind in text]
    assert revised.endswith(f"/web-6dd55ff84c: .metadata.annotations.{names.STRICT} is now set")
    (revision,) = incident.cluster_at(8).list(CONTROLLER_REVISIONS)
    assert b'"value":"fast"' in revision.body


def test_the_stopped_stages_are_read_from_a_status_that_has_only_the_message():
    incident = Incident(JOURNAL, controllers(Settings()))
    statuses = [stored_status(sync.object) for sync in incident.syncs.values()]
    assert not any("stoppedStages" in status for status in statuses)
    stops = [stop for status in statuses for stop in stored_in(status)]
    assert {(stop.stage, stop.verb, stop.reason) for stop in stops} == {
        ("await pods", "waits", "AwaitingPods")
    }
    assert stops[0].message.endswith("it is not on a node yet")
