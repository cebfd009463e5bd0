"""Writes stored-by-0.1.0.json. Run it as a file, with a checkout of release 0.1.0 first on PYTHONPATH."""

import json
from pathlib import Path

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import ADOPT_ANNOTATION
from tests.support.slo.fake_cluster import PERIOD, World, manifest
from tests.support.slo.scenarios import FIRST_ID, foreign_slo


def adopted():
    world = World()
    foreign_slo(world)
    world.apply(manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}))
    world.settle()
    return world


def lost_reply():
    world = World()
    world.datadog.stage(Fault("POST", lose_reply=True))
    world.apply(manifest())
    world.step()
    return world


def copies(count):
    """A taken-over SLO was copied and then deleted, and the reply to the new create was lost."""
    world = World()
    world.left_by_upstream()
    world.settle()
    for _ in range(count):
        world.copy_slo()
    world.run_for(PERIOD)
    world.datadog.remove(FIRST_ID)
    world.datadog.stage(Fault("POST", lose_reply=True))
    world.restart()
    world.settle(until=lambda: world.count("POST"))
    return world


if __name__ == "__main__":
    worlds = {
        "created": World.with_slo(),
        "adopted": adopted(),
        "lost reply": lost_reply(),
        "2 copies": copies(2),
        "60 copies": copies(60),
    }
    stored = {
        name: {"resource": world.resource.to_dict(), "slos": world.datadog.slos()}
        for name, world in worlds.items()
    }
    Path(__file__).with_name("stored-by-0.1.0.json").write_text(
        json.dumps(stored, separators=(",", ":")) + "\n"
    )
