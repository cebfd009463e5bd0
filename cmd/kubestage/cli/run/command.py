"""`kubestage run`: runs the manager, and builds a new one each time it gives way to another leader."""

import gc
import os
import signal
import sys
from typing import Any

import click

from kubestage.cli.connection import connection_options
from kubestage.cli.run.go_flags import GoCommand, ignored_klog_flags
from kubestage.cli.run.options import OPTIONS, RunOptions


def _run_options(command: Any) -> Any:
    for option in reversed(OPTIONS):
        option(command)
    return command


# Caches are many objects that live long. At the default threshold, the collector walks them again and again.
GC_THRESHOLD = 5000


@click.command(cls=GoCommand)
@_run_options
@connection_options
def run(**flags: Any) -> None:
    """Run the controllers, in a pod or against a kubeconfig.

    Outside a pod it stands by while another kubestage runs the same controllers in the same namespaces,
    and gives way to an installed one that comes later.

    Flags take one dash or two, and switches take =true or =false, as the Go operators' do.
    """
    # A container's first process ignores SIGTERM until it has a handler.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    options = RunOptions(**flags)

    from loguru import logger

    from controller.runtime import configure_logs
    from kubestage.cli.run.build import build_manager

    configure_logs("debug" if options.verbosity >= 2 else options.log_level, options.log_format)
    for flag in ignored_klog_flags(click.get_current_context()):
        logger.warning("{} has no effect: see --log-level and --log-format", flag)
    gc.set_threshold(GC_THRESHOLD)
    with options.connection.open(qps=options.kube_api_qps, burst=options.kube_api_burst) as cluster:
        while True:
            with build_manager(options, cluster, os.environ) as manager:
                manager.run()
            if not manager.yielded:
                return
