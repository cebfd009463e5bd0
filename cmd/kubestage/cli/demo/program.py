"""Runs the demo: starts the sandbox and the operator, then plays each scene."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kubestage.cli.demo.narrator import Narrator
from kubestage.cli.sandbox import REAL, SIMULATED, instructions, local_cluster, serve

if TYPE_CHECKING:
    from controller.sandbox.cluster import Sandbox
    from controller.sandbox.datadog.server import DatadogServer
    from controller.sandbox.processes import Process

# The user's settings for a real operator, above all their Datadog account, must not reach this one.
_NOT_INHERITED = ("DD_", "KUBESTAGE_", "KUBERNETES_", "NDB_", "WATCH_NAMESPACE")


def run_demo(
    directory: Path | None, kubernetes_version: str | None, *, keep: bool, journal: Path | None
) -> None:
    narrator = Narrator()
    narrator.heading("A local Kubernetes cluster")
    narrator.fact("Real", f"the operator, {REAL}")
    narrator.fact("Simulated", SIMULATED)
    with local_cluster(directory, kubernetes_version) as (sandbox, datadog), ExitStack() as stack:
        # Imported late: these need the sandbox's dependencies, which `local_cluster` has just checked.
        from kubestage.cli.demo import backup, canary, collaset, ndb, slo
        from kubestage.cli.demo.scene import Scene

        narrator.success(f"The API server is up at {sandbox.control_plane.url}")
        narrator.action("kubestage run")
        operator = _start_operator(sandbox, datadog, journal)
        stack.callback(operator.stop, 5.0)
        scene = stack.enter_context(closing(Scene(sandbox, operator, narrator)))
        database = ndb.play(scene)
        backup.play(scene, database)
        collaset.play(scene)
        slo.play(scene, datadog)
        canary.play(scene, datadog)
        scene.check()
        narrator.heading(f"Everything converged, in {narrator.elapsed:.0f} s")
        if not keep:
            narrator.say("To try it yourself, `kubestage demo --keep` leaves all this running.")
            return
        narrator.say(
            f"It keeps running until Ctrl-C. The operator's log is {operator.log}\nIn another terminal:"
        )
        narrator.say(f"{instructions(sandbox)}\n  kubectl get ndbclusters,collasets,pods")
        with suppress(KeyboardInterrupt):
            serve(sandbox, operator)


def _start_operator(sandbox: Sandbox, datadog: DatadogServer, journal: Path | None) -> Process:
    from controller.sandbox.processes import Process

    flags = [
        f"--kubeconfig={sandbox.kubeconfig}",
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
    ]
    if journal:
        flags.append(f"--journal={journal}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    return Process(
        "kubestage run",
        # -P: a folder named `controller` in the working directory must not hide ours.
        [sys.executable, "-P", "-m", "kubestage", "run", *flags],
        log=sandbox.state / "operator.log",
        env=inherited | datadog.environment,
    )
