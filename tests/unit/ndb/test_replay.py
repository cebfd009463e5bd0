"""A journal of the controller replays to the same decisions, and holds no password or key."""

import base64

import pytest

from controller import ndb
from controller.runtime.journal.writer import Journal
from controller.testing import Incident
from tests.unit.ndb.scenarios import CHANGES, chosen, running
from tests.unit.ndb.world import World

CONTROLLERS = ndb.controllers(ndb.Settings())


def assert_replays(path, secrets):
    assert Incident(path, CONTROLLERS).differences() == {}
    text = path.read_text()
    for secret in secrets:
        assert secret not in text
        assert base64.b64encode(secret.encode()).decode() not in text


@pytest.mark.parametrize("name", chosen(CHANGES, "another key Secret", "data nodes added", "root Secret"))
def test_creation_and_a_change_replay_alike(name, tmp_path):
    journal = Journal(tmp_path / "journal", CONTROLLERS)
    world = running(**CHANGES[name].before, options={"recorder": journal})
    CHANGES[name].make(world)
    world.settle()
    journal.close()

    generated = world.password("db-ndb-operator-password")
    assert_replays(tmp_path / "journal", ["first key", "second key", "it's", generated])


def test_a_takeover_replays_alike_without_the_password_in_the_old_pods(tmp_path):
    journal = Journal(tmp_path / "journal", CONTROLLERS)
    world = World.made_by_upstream("full", recorder=journal)
    world.site.management_fault["full-mgmd-0"] = "silent"
    world.settle()
    journal.close()

    assert world.up_to_date
    assert_replays(tmp_path / "journal", ["example-tde-password"])
