"""Draws docs/status.svg from a simulated rollout: `python -m tests.support.ndb.status_picture`."""

import io
import re

from rich.console import Console

from controller.ndb.explain.describe import describe
from kubestage.cli.status.render import details
from kubestage.cli.status.summary import summarize, with_tables
from tests.support.ndb.fake_cluster import NDB_CLUSTERS
from tests.support.ndb.scenarios import running
from tests.support.paths import REPOSITORY


def picture():
    cluster = running(dataNode={"nodeCount": 4}, options={"name": "shop"})
    cluster.keep_down("ndbmtd-0")
    cluster.keep_down("ndbmtd-2")
    cluster.edit(dataNode={"config": {"DataMemory": "200M"}})
    cluster.run_for(60)
    summary = summarize(cluster.controllers[0], cluster.get(NDB_CLUSTERS, "shop"))
    console = Console(record=True, width=110, highlight=False, file=io.StringIO())
    console.print("$ kubestage status ndb/shop", style="dim")
    for part in details(with_tables(summary, describe(cluster.context("shop"))), cluster.clock.now()):
        console.print(part)
    svg = console.export_svg(title="kubestage status", unique_id="status")
    # Without its web fonts, the picture loads nothing from other hosts.
    return re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)


if __name__ == "__main__":
    (REPOSITORY / "docs/status.svg").write_text(picture(), encoding="utf-8")
